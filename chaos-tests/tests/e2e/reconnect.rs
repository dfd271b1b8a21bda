//! What a proxy is sent, and is not sent, when it comes back or when little has changed.

mod config_sources;

use std::collections::BTreeMap;
use std::time::Duration;

use chancery_api::proxies::{Proxy, SyncState};
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS, LISTENER, ROUTES};
use chancery_chaos_tests::*;
use serde_json::json;

on_both_envoys!(
    an_up_to_date_envoy_is_sent_no_clusters_listeners_or_routes,
    a_changed_cluster_is_not_left_warming
);
in_both_modes!(
    an_up_to_date_client_is_sent_only_endpoints,
    a_cluster_that_warms_across_a_reconnect_gets_its_endpoints,
    only_what_changed_is_pushed,
);

/// Subscribes as Envoy does, and accepts the usual snapshot.
async fn synced_client(replica: &Replica, mode: Mode) -> (Client, Vec<xds::Response>) {
    let mut client = Client::connect(replica.xds, mode, "edge").await;
    let mut responses = Vec::new();
    for (type_url, names) in SUBSCRIPTIONS {
        client.subscribe(type_url, names);
        responses.push(client.accept(type_url).await);
    }
    (client, responses)
}

const SUBSCRIPTIONS: [(&str, &[&str]); 4] =
    [(CLUSTER, &[]), (ENDPOINTS, &["web"]), (LISTENER, &[]), (ROUTES, &["routes"])];

async fn an_up_to_date_envoy_is_sent_no_clusters_listeners_or_routes(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let relay = Relay::to(cluster[0].xds).await;
    let envoy = Envoy::builder(flavor, "edge", &[relay.addr]).without_timeouts().start().await;
    wait_for_backend(port, "a").await;
    cluster.rest().apply("edge", site(port, "two", &b)).await;
    envoy.wait_for_clusters(&["two"]).await;
    cluster.rest().apply("other", site(free_port(), "web", &a)).await;

    let updates = async || -> BTreeMap<_, _> {
        let all = envoy.stats("update_success").await.into_iter();
        all.filter(|(name, _)| [".cds.", ".lds.", ".rds."].iter().any(|part| name.contains(part)))
            .collect()
    };
    let before = updates().await;
    assert_eq!(before.len(), 3, "{before:?}");
    for replica in &cluster.replicas[1..] {
        relay.redirect(replica.xds);
        let arrived =
            |proxy: &Proxy| proxy.replica == replica.name && proxy.state == SyncState::Synced;
        cluster.rest().wait_for_proxy_where("edge", "is synced on the next replica", arrived).await;
        stays_eq("Envoy's updates", before.clone(), Duration::from_millis(500), async || {
            updates().await
        })
        .await;
    }
    assert_eq!(served_by(port).await, "b");
}

async fn an_up_to_date_client_is_sent_only_endpoints(flavor: Flavor) {
    let (cluster, a) = (Cluster::three().await, Backend::http1("a").await);
    cluster.rest().apply("edge", site(free_port(), "web", &a)).await;
    let (earlier, here) = synced_client(&cluster[0], flavor.mode).await;
    let (_, there) = synced_client(&cluster[1], flavor.mode).await;
    for (here, there) in here.iter().zip(&there) {
        assert_eq!(
            (&here.version, &here.resources),
            (&there.version, &there.resources),
            "replicas differ"
        );
    }

    let mut client = Client::connect(cluster[2].xds, flavor.mode, "edge").await.resuming(earlier);
    for (type_url, names) in SUBSCRIPTIONS {
        client.subscribe(type_url, names);
    }
    // Assignments do come again: a proxy may be warming a cluster with one that it claims to hold.
    assert_eq!(client.accept(ENDPOINTS).await.names(), ["web"]);
    client.expect_silence().await;
}

async fn only_what_changed_is_pushed(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let rest = cluster.rest();
    rest.apply("edge", site(port, "web", &a)).await;
    let (mut client, _) = synced_client(&cluster[1], flavor.mode).await;

    rest.upsert("edge", [assignment("web", &[a.addr, b.addr])]).await;
    assert_eq!(client.accept(ENDPOINTS).await.hosts("web"), 2);
    rest.upsert("edge", [route_table("routes", &[route("/new", "web")])]).await;
    client.accept(ROUTES).await;
    rest.upsert("edge", [static_cluster("extra", b.addr)]).await;
    let expected: &[&str] = if flavor.mode == Mode::Delta { &["extra"] } else { &["extra", "web"] };
    assert_eq!(client.accept(CLUSTER).await.names(), expected);
    client.expect_silence().await;
}

/// An EDS cluster that waits for ever for its assignment, where by default Envoy would give up after a while.
fn cluster_without_fetch_timeout(name: &str, connect_timeout: &str) -> serde_json::Value {
    let source = with(ads(), json!({"initial_fetch_timeout": "0s"}));
    with(
        eds_cluster(name),
        json!({"connect_timeout": connect_timeout, "eds_cluster_config": {"eds_config": source}}),
    )
}

async fn a_changed_cluster_is_not_left_warming(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);
    for timeout in ["31s", "32s", "33s"] {
        cluster.rest().upsert("edge", [cluster_without_fetch_timeout("web", timeout)]).await;
        let active = async || {
            envoy.config_dump("dynamic_active_clusters").await[0]["cluster"]["connect_timeout"]
                .take()
        };
        eventually_eq("the active cluster's timeout", timeout, active).await;
    }
    load.wait_for_backend("a").await;
    load.stop().await.assert_no_failures(&["a"]);
}

/// A cluster also warms until its first health check ends, so a host that stays silent holds it there.
async fn a_cluster_that_warms_across_a_reconnect_gets_its_endpoints(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let relay = Relay::to(cluster[0].xds).await;
    let envoy = Envoy::start(flavor, "edge", &[relay.addr]).await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);

    let slow_host = Relay::to(b.addr).await;
    slow_host.cut();
    let two = with(
        cluster_without_fetch_timeout("two", "30s"),
        json!({"health_checks": health_checks("60s")}),
    );
    let hosts = assignment("two", &[slow_host.addr]);
    cluster
        .rest()
        .apply("edge", resources([rds_listener(port), routes("routes", "two"), two, hosts]))
        .await;
    eventually_eq("warming clusters", 1, async || {
        envoy.stat("cluster_manager.warming_clusters").await
    })
    .await;

    relay.redirect(cluster[1].xds);
    cluster
        .rest()
        .wait_for_proxy_where("edge", "is on replica b", |proxy| proxy.replica == "b")
        .await;
    load.wait_for_backend("a").await;
    slow_host.redirect(b.addr);
    load.wait_for_backend("b").await;
    envoy.wait_for_clusters(&["two"]).await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}
