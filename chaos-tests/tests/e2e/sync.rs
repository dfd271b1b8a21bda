//! `sync` of the example repository, and the reasons that `-o json` gives for negative answers.

use std::path::Path;

use chancery_chaos_tests::{
    Backend, Cluster, Envoy, Mode, Output, Scratch, answered_by, eventually, eventually_eq,
    free_port, get,
};

const FILES: [&str; 7] = [
    "base.yaml",
    "regions/eu.yaml",
    "regions/us.yaml",
    "teams/shop.yaml",
    "teams/search.yaml",
    "proxies/edge-eu.yaml",
    "proxies/edge-us.yaml",
];

/// The example on free ports, with a proxy of `edge-eu`.
struct Fleet {
    cluster: Cluster,
    folder: Scratch,
    port: u16,
    _envoy: Envoy,
    _backends: [Backend; 2],
}

impl Fleet {
    async fn start() -> Fleet {
        let (cluster, folder, port) = (Cluster::one().await, Scratch::new(), free_port());
        let backends = [Backend::http1("shop").await, Backend::http1("search").await];
        let ports =
            [("10080", port), ("8081", backends[0].addr.port()), ("8082", backends[1].addr.port())];
        let example = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/fleet");
        for name in FILES {
            let text = std::fs::read_to_string(example.join(name)).unwrap();
            let moved = |text: String, (from, to): &(&str, u16)| {
                text.replace(&format!("port_value: {from} "), &format!("port_value: {to} "))
            };
            folder.write(&format!("fleet/{name}"), ports.iter().fold(text, moved));
        }
        let envoy = Envoy::start(Mode::Delta, "edge-eu", &cluster.xds_addrs()).await;
        let fleet = Fleet { cluster, folder, port, _envoy: envoy, _backends: backends };
        fleet.sync("--wait").await.prints(&["7 created", "Accepted by 1 of 1 proxy"]);
        fleet
    }

    async fn run(&self, line: &str) -> Output {
        self.cluster.cli(line.split_whitespace()).current_dir(self.folder.path()).run().await
    }

    async fn sync(&self, flags: &str) -> Output {
        self.run(&format!("sync -f fleet --owner platform {flags}")).await
    }

    fn edit(&self, name: &str, from: &str, to: &str) {
        let text = self.folder.read(name);
        assert!(text.contains(from), "{from:?} is not in {name}");
        self.folder.write(name, text.replace(from, to));
    }

    async fn reaches(&self, team: &str) {
        let host = format!("{team}.example.com");
        eventually_eq(&host, team, async || answered_by(self.port, "/", &[("host", &host)]).await)
            .await;
    }
}

#[track_caller]
fn answers(output: Output, code: i32, reason: &str) -> serde_json::Value {
    let json = output.expect_code(code).json();
    assert_eq!(json["failure"]["reason"], reason, "{json}");
    json
}

#[tokio::test]
async fn the_example_is_synced_checked_mended_and_pruned() {
    let fleet = Fleet::start().await;
    fleet.reaches("shop").await;
    fleet.reaches("search").await;
    let answer = get(fleet.port, "/", &[("host", "shop.example.com")]).await.unwrap();
    assert_eq!(answer.header("x-region"), Some("eu"));
    fleet.sync("--check --prune").await.prints(&["7 unchanged"]);

    let windows = format!("\u{feff}{}", fleet.folder.read("fleet/base.yaml").replace('\n', "\r\n"));
    fleet.folder.write(
        "fleet/base.yaml",
        Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes)),
    );
    fleet.sync("--check").await.success();

    fleet.folder.write("hand.yaml", fleet.folder.read("fleet/teams/shop.yaml").replace("5s", "9s"));
    answers(fleet.run("diff -f hand.yaml -o json").await, 1, "differs");
    fleet.run("apply -f hand.yaml").await.success();
    let plan = answers(fleet.sync("--check -o json").await, 5, "drift");
    assert_eq!(plan["changes"][0]["name"], "teams/shop");
    fleet.sync("--dry-run").await.prints(&["layer teams/shop: changed", "drifted", "- \"9s\""]);
    fleet.sync("--wait").await.prints(&["1 changed, 6 unchanged"]);
    fleet.sync("--check").await.success();

    fleet.edit("fleet/teams/search.yaml", "connect_timeout", "conect_timeout");
    let refusal = answers(fleet.sync("-o json").await, 1, "invalid");
    let error = &refusal["failure"]["errors"][0];
    assert_eq!((&error["file"], &error["line"]), (&"fleet/teams/search.yaml".into(), &18.into()));

    std::fs::remove_file(fleet.folder.join("fleet/teams/search.yaml")).unwrap();
    fleet.sync("").await.prints(&["layer teams/search: stale"]);
    answers(fleet.sync("--check --prune -o json").await, 5, "differs");
    fleet.reaches("search").await;
    fleet.sync("--prune --wait").await.prints(&["layer teams/search: deleted"]);
    let status =
        async || get(fleet.port, "/", &[("host", "search.example.com")]).await.unwrap().status;
    eventually_eq("the pruned site is gone", 404, status).await;
    fleet.reaches("shop").await;

    std::fs::remove_file(fleet.folder.join("fleet/proxies/edge-eu.yaml")).unwrap();
    answers(fleet.sync("--prune -o json").await, 1, "guard");
    answers(fleet.sync("--prune --check -o json").await, 5, "differs");
    fleet.sync("--prune --force").await.prints(&["snapshot edge-eu: deleted"]);
    answers(fleet.run("get edge-eu -o json").await, 1, "not-found");
    fleet.run("undelete edge-eu").await.success();
    answers(fleet.run("sync -f nowhere --owner platform --prune -o json").await, 1, "unreadable");
}

#[tokio::test]
async fn a_second_run_does_not_pass_for_what_is_not_live() {
    let fleet = Fleet::start().await;
    let (good, logs) = (
        "stat_prefix: web",
        "type.googleapis.com/envoy.extensions.access_loggers.file.v3.FileAccessLog",
    );
    let bad = format!(
        "{good}\n              access_log: [{{name: file, typed_config: {{'@type': {logs}, path: /no/such/folder/log}}}}]"
    );
    fleet.edit("fleet/base.yaml", good, &bad);
    fleet.edit("fleet/teams/shop.yaml", "5s", "6s");
    answers(fleet.sync("--rollout 1,100% --bake 1s --wait -o json").await, 1, "rollout-undone");
    fleet.run("get edge-us --resolved").await.prints(&["timeout: 5s"]);
    answers(fleet.sync("-o json").await, 1, "rollout-undone");

    answers(fleet.sync("--force --wait -o json").await, 1, "rejected");
    answers(fleet.sync("-o json").await, 1, "rejected");
    answers(fleet.sync("--wait -o json").await, 1, "rejected");
    fleet.edit("fleet/base.yaml", &bad, good);
    fleet.sync("--wait").await.success();

    fleet.edit("fleet/teams/shop.yaml", "6s", "7s");
    fleet.sync("--rollout 1 --bake 10m").await.prints(&["teams/shop goes out in waves"]);
    answers(fleet.sync("-o json").await, 1, "rolling-out");
    answers(fleet.sync("--wait --timeout 100ms -o json").await, 3, "rolling-out");
    fleet.run("rollout promote teams/shop").await.success();
    eventually("the repeat passes", async || fleet.sync("--wait").await.code == Some(0)).await;
    fleet.reaches("shop").await;
}
