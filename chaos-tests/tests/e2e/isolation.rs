//! Which snapshot a node gets, and that it gets nothing else.

use std::time::Duration;

use chancery_api::proxies::SyncState;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS, LISTENER, ROUTES, SECRET};
use chancery_chaos_tests::*;
use serde_json::json;

in_both_modes!(
    equal_names_in_two_snapshots_stay_apart,
    asking_by_name_gets_nothing_of_another_snapshot,
    an_unknown_node_is_sent_nothing_until_its_snapshot_is_written,
    a_node_moves_between_its_id_and_its_cluster_without_reconnecting,
);

async fn equal_names_in_two_snapshots_stay_apart(flavor: Flavor) {
    let (cluster, left_port, right_port) = (Cluster::three().await, free_port(), free_port());
    let (a, b, c) =
        (Backend::http1("a").await, Backend::http1("b").await, Backend::http1("c").await);
    let rest = cluster.rest();
    for (name, port, backend) in [("left", left_port, &a), ("right", right_port, &b)] {
        let own = static_cluster(&format!("only-{name}"), backend.addr);
        rest.apply(
            name,
            resources([rds_listener(port), routes("routes", "web"), eds_cluster("web"), own]),
        )
        .await;
        rest.put(
            &format!("/v1/snapshots/{name}/endpoints/web"),
            assignment("web", &[backend.addr]),
        )
        .await
        .ok();
    }
    // On one replica, where they could come to share a response.
    let left = Envoy::start(flavor, "left", &[cluster[0].xds]).await;
    let right = Envoy::start(flavor, "right", &[cluster[0].xds]).await;
    wait_for_backend(left_port, "a").await;
    wait_for_backend(right_port, "b").await;
    let load = Load::start(right_port);

    rest.put("/v1/snapshots/left/endpoints/web", assignment("web", &[c.addr])).await.ok();
    wait_for_backend(left_port, "c").await;
    rest.delete("/v1/snapshots/left/endpoints/web?force=true").await.ok();
    wait_for_backend(left_port, "503 no healthy upstream").await;

    load.wait_for_backend("b").await;
    load.stop().await.assert_no_failures(&["b"]);
    assert_eq!(left.clusters().await, ["only-left", "web"]);
    assert_eq!(right.clusters().await, ["only-right", "web"]);
}

async fn asking_by_name_gets_nothing_of_another_snapshot(flavor: Flavor) {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    let secret = json!({"@type": SECRET, "name": "theirs", "generic_secret": {"secret": {"inline_string": "hush"}}});
    cluster
        .rest()
        .apply("other", resources([eds_cluster("theirs"), routes("theirs", "theirs"), secret]))
        .await;
    cluster
        .rest()
        .put("/v1/snapshots/other/endpoints/theirs", assignment("theirs", &[a.addr]))
        .await
        .ok();
    cluster.rest().apply("edge", site(free_port(), "web", &a)).await;

    let mut client = Client::connect(cluster[0].xds, flavor.mode, "edge").await.in_cluster("other");
    client.subscribe(CLUSTER, &["theirs", "web"]);
    let mut responses = vec![client.accept(CLUSTER).await];
    assert_eq!(responses[0].names(), ["web"]);
    for type_url in [ENDPOINTS, ROUTES, SECRET] {
        client.subscribe(type_url, &["theirs"]);
    }
    while let Some(response) = client.next_within(Duration::from_secs(1)).await {
        client.ack(&response);
        responses.push(response);
    }
    for response in responses.iter().filter(|response| response.resources.contains_key("theirs")) {
        let empty = response.resources["theirs"].body.is_empty();
        assert!(
            empty || (response.type_url == ENDPOINTS && response.hosts("theirs") == 0),
            "{response:?}"
        );
    }
}

async fn an_unknown_node_is_sent_nothing_until_its_snapshot_is_written(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("other", site(free_port(), "theirs", &a)).await;
    let envoy = Envoy::start(flavor, "late", &cluster.xds_addrs()).await;
    let mut client =
        Client::connect(cluster[1].xds, flavor.mode, "scripted").await.in_cluster("late");
    client.subscribe_to_all(CLUSTER);
    client.subscribe_to_all(LISTENER);

    assert!(cluster.rest().wait_for_proxy("late", SyncState::Waiting).await.snapshot.is_none());
    cluster.rest().wait_for_proxy("scripted", SyncState::Waiting).await;
    client.expect_silence().await;
    assert_eq!(envoy.stat("cluster_manager.cds.update_success").await, 0);
    assert_eq!(envoy.admin.get("/ready").await.status, 503);

    cluster.rest().apply("late", site(port, "web", &a)).await;
    wait_for_backend(port, "a").await;
    assert_eq!(client.accept(CLUSTER).await.names(), ["web"]);
}

async fn a_node_moves_between_its_id_and_its_cluster_without_reconnecting(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let rest = cluster.rest();
    rest.apply("fleet", site(port, "common", &a)).await;
    let envoy = Envoy::builder(flavor, "canary", &cluster.xds_addrs())
        .node_cluster("fleet")
        .without_timeouts()
        .start()
        .await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);
    load.wait_for_backend("a").await;

    rest.apply("canary", site(port, "special", &b)).await;
    load.wait_for_backend("b").await;
    rest.wait_for_proxy_where("canary", "has its own snapshot", |proxy| {
        proxy.snapshot.as_deref() == Some("canary")
    })
    .await;
    envoy.wait_for_clusters(&["special"]).await;

    cluster.run("delete canary").await.fails(1, &["which 1 proxy gets", "--force"]);
    cluster.cli(["delete", "canary", "--force"]).run().await.success();
    wait_for_backend(port, "a").await;
    cluster.cli(["undelete", "canary", "--wait"]).run().await.success();
    wait_for_backend(port, "b").await;
    rest.delete("/v1/snapshots/canary?force=true").await.ok();
    wait_for_backend(port, "a").await;
    envoy.wait_for_clusters(&["common"]).await;

    // With no snapshot left, it keeps what it holds.
    rest.delete("/v1/snapshots/fleet?force=true").await.ok();
    rest.wait_for_proxy("canary", SyncState::Waiting).await;
    stays_eq("Envoy's clusters", ["common"], Duration::from_millis(1500), async || {
        envoy.clusters().await
    })
    .await;
    load.stop().await.assert_no_failures(&["a", "b"]);
    assert_eq!(envoy.stat("cluster.chancery_xds.upstream_rq_total").await, 2, "ADS and LRS");
}
