//! `proxies ID`: why a proxy has, or lacks, a change.

use chancery_api::diagnosis::{Cause, Diagnosis, Process};
use chancery_api::proxies::SyncState;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{self, CLUSTER, Client};
use chancery_chaos_tests::{Backend, Cluster, Envoy, Flavor, Mode, Rest, eventually, free_port};
use serde_json::{Value, json};

in_both_modes!(a_rejection_is_named_and_so_is_the_fallback_after_a_restart);

pub async fn diagnosed(rest: &Rest, id: &str, cause: Cause) -> Diagnosis {
    eventually(&format!("the cause is {cause}"), async || {
        let found: Diagnosis = rest.get(&format!("/v1/proxies/{id}/diagnosis")).await.parse();
        if found.cause == cause { Ok(found) } else { Err(format!("{found:?}")) }
    })
    .await
}

pub fn names(process: &Process, kind: &str, state: &str) -> Vec<String> {
    let groups = process.resources.iter().filter(|it| it.kind == kind && it.state == state);
    groups.flat_map(|group| group.names.clone()).collect()
}

fn layer(resources: impl IntoIterator<Item = Value>) -> Value {
    json!({"layer": true, "resources": Vec::from_iter(resources)})
}

async fn a_rejection_is_named_and_so_is_the_fallback_after_a_restart(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::one().await, free_port(), Backend::http1("a").await);
    let rest = cluster.rest();
    rest.apply("edge", site(port, "old", &a)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    rest.wait_for_version("edge", 1).await;
    let process = diagnosed(rest, "edge", Cause::Current).await.processes.remove(0);
    assert_eq!(process.verdict, r#"Proxy "edge" has the current version 1 of "edge"."#);
    assert!(process.resources.iter().all(|group| group.state == "held"), "{process:?}");

    let table = site_parts(port, "bad", &a).into_iter().filter(|it| it["virtual_hosts"].is_array());
    let bad = [rds_listener(port), unacceptable_cluster("bad", a.addr)].into_iter().chain(table);
    rest.apply("edge", resources(bad)).await;
    let process = diagnosed(rest, "edge", Cause::Rejected).await.processes.remove(0);
    assert_eq!(names(&process, "cluster", "rejected"), ["bad"]);
    assert_eq!(names(&process, "cluster", "removed"), ["old"]);
    assert_eq!(names(&process, "route", "unsent").len(), 1, "{process:?}");
    let exchange = process.exchanges.iter().find(|it| it.kind == "cluster").unwrap();
    assert_eq!((exchange.version, &*exchange.answer), (2, "rejected"));
    cluster.run("proxies edge").await.prints(&[
        r#"Proxy "edge" rejected the cluster update for version 2 of "edge"."#,
        "2 is current, 2 is meant for it, 1 was accepted in full",
        "routes that need the rejected ones are held back",
        MISSING_FILE,
    ]);

    eventually("the version is marked", async || rest.history("edge").await.remove(0).rejected)
        .await;
    drop(envoy);
    assert!(diagnosed(rest, "edge", Cause::Absent).await.last_seen.is_some());
    let _envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    rest.wait_for_proxy_where("edge", "is on version 1", |proxy| proxy.version == Some(1)).await;
    let verdict = diagnosed(rest, "edge", Cause::Rejected).await.verdict;
    assert!(verdict.ends_with("when it started, and fell back to version 1."), "{verdict}");
}

#[tokio::test]
async fn a_layers_rollout_holds_back_one_process_of_an_id_and_is_undone() {
    let (mut cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let (home, asked) = (cluster.follower().await, cluster.leader().await);
    let rest = &Rest::new(cluster[asked].admin);
    rest.apply("base", layer([static_cluster("one", a.addr)])).await;
    rest.apply("shop", json!({"layers": ["base"], "resources": []})).await;
    let start =
        |mode| Envoy::builder(mode, "edge", &[cluster[home].xds]).node_cluster("shop").start();
    let _envoys = (start(Mode::Sotw).await, start(Mode::Delta).await);
    eventually("both are in sync", async || {
        rest.proxies().await.iter().filter(|it| it.state == SyncState::Synced).count() == 2
    })
    .await;

    let both = layer(["one", "two"].map(|name| static_cluster(name, a.addr)));
    rest.put("/v1/snapshots/base?rollout=1,100%25&bake=10m", both).await.ok();
    let held = eventually("one process has the version", async || {
        let mut found = diagnosed(rest, "edge", Cause::HeldBack).await.processes;
        (found.last()?.cause == Cause::Current).then(|| found.remove(0))
    })
    .await;
    assert_eq!((held.target_version, held.current_version), (Some(1), Some(2)));
    assert_eq!(held.proxy.replica, cluster[home].name);
    assert_eq!(names(&held, "cluster", "held"), ["one"]);
    assert_eq!(names(&held, "cluster", "unsent"), ["two"]);
    cluster.run("proxies edge").await.prints(&[
        r#"the running rollout of layer "base" has not reached it with version 2 of "shop""#,
        r#""shop" is named by its node.cluster"#,
        "chancery rollout status base",
        "Other processes with this id",
    ]);

    rest.post("/v1/snapshots/base/rollout/abort", "").await.ok();
    diagnosed(rest, "edge", Cause::Undone).await;
    cluster[home].kill();
    let lost = diagnosed(rest, "edge", Cause::Unknown).await;
    assert_eq!(lost.last_seen.unwrap().replica, cluster[home].name);
    cluster.run("proxies edge").await.expect_code(3);
}

#[tokio::test]
async fn a_wrong_cluster_name_is_explained_to_those_who_may_know() {
    let (cluster, a) = (Cluster::one().await, Backend::http1("a").await);
    let rest = cluster.rest();
    let secret = json!({"@type": xds::SECRET, "name": "key", "generic_secret": {"secret": {"inline_string": "hunter22"}}});
    rest.apply("shop", resources([static_cluster("one", a.addr), secret])).await;
    rest.apply("base", layer([static_cluster("one", a.addr)])).await;
    let start = |id, name| Envoy::builder(Mode::Delta, id, &cluster.xds_addrs()).node_cluster(name);
    let _envoys = (start("typo", "shpo").start().await, start("layered", "base").start().await);
    diagnosed(rest, "typo", Cause::NoSnapshot).await;
    let why = r#"no snapshot is named by its node.id "typo" or its node.cluster "shpo""#;
    cluster.run("proxies typo").await.prints(&[why]);
    let verdict = diagnosed(rest, "layered", Cause::NoSnapshot).await.verdict;
    assert!(verdict.contains(r#""base" is a layer"#), "{verdict}");

    let mut silent = Client::aggregated(&xds::connect(cluster[0].xds).await, Mode::Delta, "shop");
    silent.subscribe_to_all(CLUSTER);
    eventually("the response is unanswered", async || {
        names(&diagnosed(rest, "shop", Cause::Pending).await.processes[0], "cluster", "unanswered")
            == ["one"]
    })
    .await;

    let response = silent.expect(CLUSTER).await;
    silent.nack(&response, "cannot use hunter22 here");
    let process = diagnosed(rest, "shop", Cause::Rejected).await.processes.remove(0);
    assert_eq!(names(&process, "secret", "unrequested"), ["key"]);
    let text = json!(process).to_string();
    assert!(text.contains("cannot use") && !text.contains("hunter22"), "{text}");

    let create = async |line: &str| cluster.run(line).await.success().json()["token"].take();
    let admin = create("token create boss --role admin -o json").await;
    let admin = admin.as_str().unwrap();
    let limited =
        create(&format!("token create shop --role read --prefix shop -o json --token {admin}"))
            .await;
    let ask = async |id| {
        cluster.run(&format!("proxies {id} -o json --token {}", limited.as_str().unwrap())).await
    };
    assert_eq!(ask("shop").await.success().json()["cause"], "rejected");
    let [hidden, unknown] =
        [ask("typo").await, ask("none").await].map(|it| it.expect_code(1).stdout);
    assert_eq!(hidden.replace("typo", "none"), unknown);
}
