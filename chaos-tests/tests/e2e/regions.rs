//! Proxies prefer the hosts, and the replicas, of their own region.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};
use tonic_health::pb::health_check_response::ServingStatus::Serving;

in_both_modes!(
    a_proxy_gets_the_hosts_of_its_region_first,
    a_proxy_prefers_its_replicas_and_returns_to_them
);

const SHARED_PATH: &str = "/v1/endpoints/web";

fn hosts(backends: &[&Backend]) -> Value {
    let group = |backend: &&Backend| json!({"locality": {"region": backend.name}, "lb_endpoints": [{"endpoint": {"address": address(backend.addr)}}]});
    json!({"endpoints": backends.iter().map(group).collect::<Value>()})
}

fn snapshot(port: u16, prefers: bool) -> Value {
    let settings = json!({
        "metadata": {"filter_metadata": {"chancery": {"prefer_own_region": prefers}}},
        "health_checks": [{
            "timeout": "30s", "interval": "0.1s", "no_traffic_interval": "0.1s",
            "healthy_threshold": 1, "unhealthy_threshold": 1, "http_health_check": {"path": "/healthz"},
        }],
    });
    resources([rds_listener(port), routes("routes", "web"), with(eds_cluster("web"), settings)])
}

async fn wait_until_only(port: u16, expected: &[&str]) {
    eventually_eq("the backends that answer", expected.to_vec(), async || {
        let mut names = std::collections::BTreeSet::new();
        for _ in 0..12 {
            names.insert(served_by(port).await);
        }
        Vec::from_iter(names)
    })
    .await;
}

async fn a_proxy_gets_the_hosts_of_its_region_first(flavor: Flavor) {
    let cluster = Cluster::one().await;
    let (eu, us) = (Backend::http1("eu").await, Backend::http1("us").await);
    cluster.rest().put(SHARED_PATH, hosts(&[&eu, &us])).await.ok();
    let (mut envoys, [in_eu, in_us, in_asia]) = (Vec::new(), [(); 3].map(|()| free_port()));
    for (region, port) in [("eu", in_eu), ("us", in_us), ("asia", in_asia)] {
        cluster.rest().apply(region, snapshot(port, true)).await;
        envoys.push(
            Envoy::builder(flavor, region, &cluster.xds_addrs()).region(region).start().await,
        );
    }
    wait_until_only(in_eu, &["eu"]).await;
    wait_until_only(in_us, &["us"]).await;
    wait_until_only(in_asia, &["eu", "us"]).await;

    // The other region takes over from hosts that are unhealthy or gone, and gives way when they are back.
    let load = Load::start(in_eu);
    eu.set_healthy(false);
    wait_until_only(in_eu, &["us"]).await;
    eu.set_healthy(true);
    wait_until_only(in_eu, &["eu"]).await;

    cluster.rest().apply("eu", snapshot(in_eu, false)).await;
    wait_until_only(in_eu, &["eu", "us"]).await;
    cluster.rest().apply("eu", snapshot(in_eu, true)).await;
    wait_until_only(in_eu, &["eu"]).await;
    load.stop().await.assert_no_failures(&["eu", "us"]);

    cluster.rest().put(SHARED_PATH, hosts(&[&us])).await.ok();
    eu.set_healthy(false);
    wait_until_only(in_eu, &["us"]).await;
    for envoy in &envoys {
        assert_eq!(envoy.rejections().await, 0);
    }
}

async fn a_proxy_prefers_its_replicas_and_returns_to_them(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    // A replica reports itself healthy up to a quarter of a second after it has a leader.
    eventually_eq("its health", Serving, async || xds::health(cluster[2].xds).await).await;
    let admin = free_addr();
    let bootstrap = Cli::new(["bootstrap", "--node-id=edge", "--region=region-c"])
        .args([format!("--xds={}", cluster[2].xds), format!("--admin-port={}", admin.port())])
        .arg(format!("--fallback-xds={},{}", cluster[0].xds, cluster[1].xds))
        .args((flavor.mode == Mode::Sotw).then_some("--sotw"));
    let bootstrap = bootstrap.run().await.success().stdout;
    let _envoy = Envoy::from_bootstrap(flavor.release, &bootstrap, admin).await;
    wait_for_backend(port, "a").await;
    assert_eq!(cluster.replica_of("edge").await, 2);

    let load = Load::start(port);
    load.wait_for_backend("a").await;
    cluster[2].kill();
    cluster.rest().apply("edge", site(port, "two", &b)).await;
    load.wait_for_backend("b").await;

    cluster[2].restart().await;
    eventually_eq("the proxy's replica", 2, async || cluster.replica_of("edge").await).await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}
