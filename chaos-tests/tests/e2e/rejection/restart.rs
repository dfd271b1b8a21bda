//! A proxy that starts while the current version is one that it rejects.

use chancery_api::proxies::{Proxy, SyncState};
use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::json;

in_both_modes!(
    a_starting_proxy_gets_the_last_accepted_version,
    a_starting_proxy_takes_a_rejected_version_once_it_can
);

async fn wait_for_marks(cluster: &Cluster, expected: &[u64]) {
    eventually_eq("the marked versions", expected, async || {
        let mut history = cluster.rest().history("edge").await;
        history.retain(|listed| listed.rejected.as_ref().is_some_and(|mark| mark.proxy == "edge"));
        history.iter().map(|listed| listed.version.version).collect::<Vec<_>>()
    })
    .await;
}

async fn assert_fell_back(cluster: &Cluster, port: u16, words: &str) {
    wait_for_backend(port, "a").await;
    let has_fallen_back = |proxy: &Proxy| {
        let error = proxy.error.as_deref().unwrap_or_default();
        proxy.state == SyncState::Rejected && proxy.version == Some(1) && error.contains(words)
    };
    cluster.rest().wait_for_proxy_where("edge", "holds version 1", has_fallen_back).await;
    let delivery = cluster.rest().delivery("edge").await;
    assert_eq!((delivery.synced, delivery.rejected[0].id.as_str()), (0, "edge"));
}

async fn a_starting_proxy_gets_the_last_accepted_version(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::one().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let xds = cluster.xds_addrs();
    cluster.rest().apply("edge", site(port, "old", &a)).await;
    let mut envoy = Envoy::start(flavor, "edge", &xds).await;
    cluster.rest().wait_until_synced("edge").await;

    let [mut bad_listener, mut bad_route] = [(); 2].map(|()| site_parts(port, "new", &b));
    bad_listener[0] = unacceptable_listener(port);
    bad_route[1]["response_headers_to_add"] =
        json!([{"header": {"key": "x-bad", "value": "%NO_SUCH_COMMAND%"}}]);
    let bad_cluster =
        [rds_listener(port), routes("routes", "bad"), unacceptable_cluster("bad", b.addr)];
    let versions = [
        (resources(bad_listener), MISSING_FILE, &[2][..]),
        (resources(bad_route), "NO_SUCH_COMMAND", &[3, 2]),
        (resources(bad_cluster), MISSING_FILE, &[4, 3, 2]),
    ];
    for (version, words, marked) in versions {
        // The proxy is away for the second, so only its own start shows that version to be bad.
        if marked.len() == 2 {
            drop(envoy);
            cluster.rest().apply("edge", version).await;
        } else {
            cluster.rest().apply("edge", version).await;
            wait_for_marks(&cluster, marked).await;
            drop(envoy);
        }
        envoy = Envoy::start(flavor, "edge", &xds).await;
        assert_fell_back(&cluster, port, words).await;
        wait_for_marks(&cluster, marked).await;
    }

    // A replica still knows the last accepted version after its own restart.
    drop(envoy);
    cluster[0].kill();
    cluster[0].restart().await;
    let _envoy = Envoy::start(flavor, "edge", &xds).await;
    assert_fell_back(&cluster, port, MISSING_FILE).await;
    let load = Load::start(port);
    let history = cluster.cli(["history", "edge"]).run().await.success().stdout;
    assert_eq!(history.matches("[rejected by edge]").count(), 3, "{history}");
    let diff = cluster.cli(["diff", "edge"]).run().await.expect_code(1).stdout;
    assert!(diff.contains("Version 4 was rejected by edge: "), "{diff}");
    let rollback = cluster.cli(["rollback", "edge", "--wait", "-o", "json"]).run().await;
    assert_eq!(rollback.success().parse::<SnapshotWritten>().restored_version, Some(1));
    cluster.rest().apply("edge", site(port, "new", &b)).await;
    load.wait_for_backend("b").await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

async fn a_starting_proxy_takes_a_rejected_version_once_it_can(flavor: Flavor) {
    let (cluster, port) = (Cluster::one().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "old", &a)).await;
    let mut parts = site_parts(port, "new", &b);
    let page = json!({"status": 200, "body": {"filename": cluster.scratch.join("page")}});
    let route = json!({"match": {"path": "/page"}, "direct_response": page});
    parts[1]["virtual_hosts"][0]["routes"].as_array_mut().unwrap().insert(0, route);
    cluster.rest().apply("edge", resources(parts)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    assert_fell_back(&cluster, port, "page").await;

    drop(envoy);
    cluster.scratch.write("page", "hello");
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "b").await;
    assert_eq!(envoy.clusters().await, ["new"]);
    wait_for_marks(&cluster, &[]).await;
}
