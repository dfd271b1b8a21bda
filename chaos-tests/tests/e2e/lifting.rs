//! A bootstrap file means the same when its parts are delivered by xDS.

use chancery_chaos_tests::config::envoy_yaml;
use chancery_chaos_tests::{
    Backend, Cluster, Envoy, Flavor, Load, eventually_eq, free_port, wait_for_backend,
};

in_both_modes!(a_healthy_host_that_leaves_the_file_leaves_the_cluster);

async fn a_healthy_host_that_leaves_the_file_leaves_the_cluster(flavor: Flavor) {
    let (cluster, port) = (Cluster::one().await, free_port());
    let (old, new) = (Backend::http1("old").await, Backend::http1("new").await);
    let file = |backend: &Backend| {
        let check = "timeout: 30s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1";
        let file = envoy_yaml(port, backend.addr.port());
        format!("{file}    health_checks: {{{check}, http_health_check: {{path: /healthz}}}}\n")
    };
    cluster.rest().apply("edge", file(&old)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "old").await;
    let load = Load::start(port);
    load.wait_for_backend("old").await;

    cluster.rest().apply("edge", file(&new)).await;
    load.wait_for_backend("new").await;
    eventually_eq("the cluster's hosts", 1, async || {
        envoy.stat("cluster.web.membership_total").await
    })
    .await;
    load.stop().await.assert_no_failures(&["old", "new"]);
}
