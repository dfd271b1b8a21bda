//! What the command does without a cluster.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;

use chancery_chaos_tests::{
    Certificate, Cli, Output, Release, Scratch, config, free_addr, loopback, programs, xds,
};
use serde_json::{Value, json};

use super::{clusters, offline, words};

async fn ask_envoy(scratch: &Scratch, file: impl AsRef<Path>) -> Output {
    let command = Cli::new(["validate", "--envoy"]).arg(programs::envoy(Release::Newest));
    command.arg("-f").arg(file.as_ref()).current_dir(scratch.path()).run().await
}

#[tokio::test]
async fn usage_errors_exit_2_and_bad_input_exits_1() {
    let scratch = Scratch::new();
    scratch.write("nameless.json", clusters(&["c"]));
    scratch.write("empty.yaml", "");
    let nowhere = free_addr().to_string();
    for (line, code, said) in [
        ("aply", 2, "apply"),
        ("apply", 2, "--file"),
        ("apply -f nameless.json", 2, "--snapshot"),
        ("apply -f nameless.json --timeout 30", 2, "30s"),
        ("diff", 2, "nothing to compare"),
        ("history", 2, "name"),
        ("get --version 1", 2, "name"),
        ("delete a --snapshot b", 2, "different"),
        ("delete ..", 2, "cannot be a name"),
        ("get -o xml", 2, "yaml"),
        ("get --server ftp://127.0.0.1:1", 2, "http://"),
        ("endpoints add s localhost", 2, "IP:PORT"),
        ("bootstrap --node-id n --xds ::1:18000", 2, "[fd00::1]"),
        ("validate -f nameless.json --envoy=./none", 2, "cannot find Envoy"),
        ("serve --config none.yaml", 2, "none.yaml"),
        ("apply -f none.yaml", 1, "none.yaml"),
        ("validate -f empty.yaml", 1, "empty"),
        ("get", 3, &nowhere),
        ("delete a", 3, "nothing was written"),
    ] {
        let command =
            Cli::new(words(line)).env("CHANCERY_SERVER", &nowhere).current_dir(scratch.path());
        let output = command.run().await.expect_code(code);
        assert!(output.stdout.is_empty() && output.stderr.contains(said), "{output:?}");
    }
}

#[test]
fn a_closed_pipe_is_quiet_and_a_full_disk_is_not() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let print_to = |stdout: Stdio| {
        programs::chancery_command()
            .args(["bootstrap", "--node-id", "n"])
            .stdout(stdout)
            .output()
            .unwrap()
    };
    let closed = print_to(writer.into());
    assert_eq!((closed.status.code(), closed.stderr), (Some(0), Vec::new()));
    let full = print_to(std::fs::File::options().write(true).open("/dev/full").unwrap().into());
    assert_eq!(full.status.code(), Some(1));
}

#[tokio::test]
async fn envoy_accepts_every_example_and_leaves_no_file() {
    let scratch = Scratch::new();
    let examples =
        std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples")).unwrap();
    let examples: Vec<PathBuf> = examples
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|extension| extension == "yaml"))
        .collect();
    assert!(examples.len() >= 4);
    for example in examples {
        let output = ask_envoy(&scratch, &example).await.success();
        assert!(
            output.stdout.contains("Envoy accepts it") && !output.stderr.contains("error"),
            "{output:?}"
        );
    }
    assert_eq!(std::fs::read_dir(scratch.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn validate_shows_envoy_what_xds_would_bring() {
    let scratch = Scratch::new();
    let (ours, other) = (Certificate::new("ours"), Certificate::new("other"));
    scratch.write("key.pem", &ours.key);
    let mut secret = config::certificate_secret("cert", &ours);
    secret["tls_certificate"]["private_key"] = json!({"filename": "key.pem"});
    let log = config::extension(
        "log",
        "envoy.extensions.access_loggers.file.v3.FileAccessLog",
        json!({"path": scratch.join("access.log")}),
    );
    let lua = "envoy.extensions.filters.http.lua.v3.Lua";
    let by_ecds = json!({"name": "lua", "config_discovery": {"config_source": config::ads(), "type_urls": [config::type_url(lua)]}});
    let manager = config::with(
        config::rds("routes"),
        json!({"access_log": [log], "http_filters": [by_ecds, config::router()]}),
    );
    let mut listener = config::listener("web", 10000, manager);
    let by_sds = json!({"tls_certificate_sds_secret_configs": [{"name": "cert", "sds_config": config::ads()}]});
    listener["filter_chains"][0]["transport_socket"] =
        config::tls("Downstream", json!({"common_tls_context": by_sds}));
    let script =
        config::extension("lua", lua, json!({"default_source_code": {"inline_string": "x = 1"}}));
    let regex_route = json!({"match": {"safe_regex": {"regex": "/a"}}, "route": {"cluster": "c"}});
    let good = config::resources([
        listener,
        config::route_table("routes", std::slice::from_ref(&regex_route)),
        config::route_table("unused", &[regex_route]),
        config::eds_cluster("c"),
        config::assignment("c", &[loopback(1)]),
        secret,
        config::with(
            script,
            json!({"@type": config::type_url("envoy.config.core.v3.TypedExtensionConfig")}),
        ),
    ]);
    ask_envoy(&scratch, scratch.write("good.json", good.to_string())).await.success();
    assert!(!scratch.join("access.log").exists());

    let faults: [(&str, Value, &str); 6] = [
        (
            "1/virtual_hosts/0/routes/0/match/safe_regex/regex",
            r"\p{Nope}".into(),
            "invalid character class",
        ),
        (
            "2/virtual_hosts/0/routes/0/match/safe_regex/regex",
            r"\p{Nope}".into(),
            "invalid character class",
        ),
        (
            "4/endpoints/0/lb_endpoints/0/endpoint/address/socket_address",
            json!({"address": "a", "port_value": 1, "resolver_name": "none"}),
            "Unknown address resolver",
        ),
        (
            "5/tls_certificate/private_key/filename",
            json!(scratch.write("other.key", other.key)),
            "KEY_VALUES_MISMATCH",
        ),
        (
            "5/tls_certificate/private_key/filename",
            "absent.pem".into(),
            "must exist on this machine",
        ),
        ("6/typed_config/default_source_code/inline_string", "x = = 1".into(), "script"),
    ];
    for (place, value, said) in faults {
        let mut bad = good.clone();
        *bad.pointer_mut(&format!("/resources/{place}")).unwrap() = value;
        scratch.write("bad.json", bad.to_string());
        offline(&scratch, "validate -f bad.json").await.success();
        ask_envoy(&scratch, "bad.json").await.fails(1, &[said]);
    }
}

#[tokio::test]
async fn validate_shows_envoy_scoped_routes_and_virtual_hosts() {
    let scratch = Scratch::new();
    let scoped = json!({"scoped_routes": {
        "name": "scopes",
        "scope_key_builder": {"fragments": [{"header_value_extractor": {"name": "x-tenant", "index": 0}}]},
        "rds_config_source": config::ads(),
        "scoped_rds": {"scoped_rds_config_source": config::ads()},
    }});
    let typed =
        |message: &str, fields| config::with(json!({"@type": config::type_url(message)}), fields);
    let scope = json!({"name": "t", "route_configuration_name": "r", "key": {"fragments": [{"string_key": "t"}]}});
    let route =
        json!({"match": {"safe_regex": {"regex": "REGEX"}}, "direct_response": {"status": 200}});
    let snapshot = config::resources([
        config::listener("web", 10000, scoped),
        typed("envoy.config.route.v3.ScopedRouteConfiguration", scope),
        json!({"@type": xds::ROUTES, "name": "r", "vhds": {"config_source": config::grpc_source("DELTA_GRPC")}}),
        typed("envoy.config.route.v3.VirtualHost", config::virtual_host("r/shop", "shop", &[route])),
        typed("envoy.service.runtime.v3.Runtime", json!({"name": "flags", "layer": {"a": 1}})),
    ])
    .to_string();
    ask_envoy(&scratch, scratch.write("good.json", &snapshot)).await.success();
    let bad = scratch.write("bad.json", snapshot.replace("REGEX", r"\\p{Nope}"));
    ask_envoy(&scratch, bad).await.fails(1, &["Envoy rejects", "invalid character class"]);
}

#[tokio::test]
async fn validate_gives_up_on_an_envoy_that_hangs() {
    let scratch = Scratch::new();
    scratch.write("s.json", clusters(&["c"]));
    let hangs = scratch.write("hangs", "#!/bin/sh\nsleep 100\n");
    std::fs::set_permissions(hangs, std::fs::Permissions::from_mode(0o755)).unwrap();
    offline(&scratch, "validate -f s.json --envoy=./hangs --timeout 200ms")
        .await
        .fails(3, &["200ms"]);
}

#[tokio::test]
async fn envoy_accepts_every_kind_of_bootstrap() {
    let scratch = Scratch::new();
    for flags in [
        "--region on",
        "--sotw --xds [::1]:1,127.0.0.1:2 --admin-port 9901",
        "--xds localhost:1,[::1]:2 --runtime admin --runtime b",
    ] {
        let bootstrap =
            offline(&scratch, &format!("bootstrap --node-id 007 {flags}")).await.success().stdout;
        for release in [Release::Oldest, Release::Newest] {
            let mut envoy = tokio::process::Command::new(programs::envoy(release));
            let output = envoy
                .args(["--mode", "validate", "--config-yaml", &bootstrap])
                .output()
                .await
                .unwrap();
            assert!(
                output.status.success(),
                "{bootstrap}\n{}",
                String::from_utf8_lossy(&output.stderr)
            );
        }
    }
}
