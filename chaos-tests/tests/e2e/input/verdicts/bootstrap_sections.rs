//! A file that needs more of a bootstrap than its listeners and clusters is served by the printed one.

use chancery_chaos_tests::*;
use serde_json::json;

#[tokio::test]
async fn internal_listeners_large_expressions_and_bare_file_names_are_served() {
    let (cluster, backend, port) = (Cluster::one().await, Backend::http1("a").await, free_port());
    let envoy = Envoy::start(Mode::Delta, "edge", &cluster.xds_addrs()).await;
    envoy.scratch.write("ca.pem", Certificate::new("a.test").chain);

    let route = json!({"match": {"safe_regex": {"regex": "/([0-9a-f]{64})?"}}, "route": {"cluster": "inner"}});
    let table = config::untyped(config::route_table("routes", &[route]));
    let outer = config::untyped(config::listener("outer", port, json!({"route_config": table})));
    let proxy = "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy";
    let proxy = config::extension("tcp", proxy, json!({"stat_prefix": "tcp", "cluster": "app"}));
    let inner =
        json!({"name": "inner", "internal_listener": {}, "filter_chains": [{"filters": [proxy]}]});
    let host = json!({"endpoint": {"address": {"envoy_internal_address": {"server_listener_name": "inner"}}}});
    let trust =
        json!({"common_tls_context": {"validation_context_sds_secret_config": {"name": "ca"}}});
    let file = json!({"static_resources": {
        "listeners": [outer, inner],
        "clusters": [
            config::untyped(config::static_cluster("app", backend.addr)),
            {"name": "inner", "load_assignment": {"cluster_name": "inner", "endpoints": [{"lb_endpoints": [host]}]}},
            {"name": "secure", "transport_socket": config::tls("Upstream", trust)},
        ],
        "secrets": [{"name": "ca", "validation_context": {"trusted_ca": {"filename": "ca.pem"}}}],
    }});
    cluster.rest().apply("edge", file).await;
    wait_for_backend(port, "a").await;
    cluster.rest().wait_until_synced("edge").await;
    assert_eq!(
        (envoy.stat("sds.ca.update_success").await > 0, envoy.rejections().await),
        (true, 0)
    );
}
