use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::json;
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;

const FILE: &str = r#"
node: {id: old, cluster: edge, locality: {region: us, zone: z1}, metadata: {appVersion: 1.10}}
admin: {address: {pipe: {path: admin.sock}}, ignore_global_conn_limit: true}
statsFlushInterval: 0.1s
stats_config: {stats_matcher: {exclusion_list: {patterns: {prefix: filesystem.}}}}
stats_sinks:
  name: statsd
  typed_config: {"@type": type.googleapis.com/envoy.config.metrics.v3.StatsdSink, tcpClusterName: statsd}
overload_manager:
  resource_monitors:
  - name: envoy.resource_monitors.fixed_heap
    typed_config:
      "@type": type.googleapis.com/envoy.extensions.resource_monitors.fixed_heap.v3.FixedHeapConfig
      max_heap_size_bytes: 5000000000
bootstrap_extensions:
- name: envoy.bootstrap.internal_listener
  typed_config: {"@type": type.googleapis.com/envoy.extensions.bootstrap.internal_listener.v3.InternalListener}
layered_runtime:
  layers:
  - {name: own, static_layer: {myKey: file, both: file}}
  - name: served
    rtds_layer:
      name: flags
      rtds_config: {api_config_source: &former {api_type: GRPC, grpc_services: [{envoy_grpc: {cluster_name: former}}]}}
dynamic_resources: {ads_config: *former, cds_config: {ads: {}}}
cluster_manager: {load_stats_config: *former}
static_resources:
  clusters:
  - {name: former}
  - {name: web}
  - name: statsd
    track_cluster_stats: {per_endpoint_stats: true}
    load_assignment:
      cluster_name: web
      endpoints: [{lb_endpoints: [{endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: PORT}}}}]}]
"#;

#[tokio::test]
async fn a_bootstrap_keeps_the_sections_of_a_file_and_fails_over() {
    let (mut cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let (statsd, admin) = (TcpListener::bind(free_addr()).await.unwrap(), free_addr());
    let file = FILE.replace("PORT", &statsd.local_addr().unwrap().port().to_string());
    cluster.scratch.write("envoy.yaml", file);
    let flags = json!({"@type": xds::RUNTIME, "name": "flags", "layer": {"both": "snapshot"}});
    cluster
        .rest()
        .apply("edge", resources(site_parts(port, "web", &a).into_iter().chain([flags])))
        .await;

    let xds = cluster.xds_addrs().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let flags = format!("--node-id new --region eu --xds {xds} --admin-port {}", admin.port());
    let printed = cluster.run(&format!("bootstrap --from envoy.yaml {flags}")).await.success();
    assert_contains(
        &printed.stderr,
        &["external_clusters: [statsd]", "runtime flags", "1 cluster"],
    );
    assert!(!printed.stdout.contains("former"));
    cluster.scratch.write("again.yaml", &printed.stdout);
    let again = cluster.run(&format!("bootstrap --from again.yaml {flags}")).await.success();
    assert_eq!(again.stdout, printed.stdout);

    let envoy = Envoy::from_bootstrap(Release::Newest, &printed.stdout, admin).await;
    wait_for_backend(port, "a").await;
    let node = envoy.admin.get("/server_info").await.json()["node"].take();
    assert_eq!(
        (&node["locality"], &node["metadata"]),
        (&json!({"region": "eu", "zone": "z1", "sub_zone": ""}), &json!({"appVersion": "1.10"}))
    );
    assert_eq!(
        [envoy.runtime("myKey").await.unwrap(), envoy.runtime("both").await.unwrap()],
        ["file", "snapshot"]
    );
    assert!(
        !envoy.stats("fixed_heap").await.is_empty() && envoy.stats("^filesystem").await.is_empty()
    );
    let first_bytes = async { statsd.accept().await.unwrap().0.read_u32().await.unwrap() };
    assert_eq!(&tokio::time::timeout(DEADLINE, first_bytes).await.unwrap().to_be_bytes(), b"envo");

    let used = cluster.replica_of("new").await;
    cluster[used].kill();
    cluster.leader().await;
    cluster.replica_of("new").await;
    cluster.scratch.write("next.json", site(port, "next", &a).to_string());
    cluster
        .run("apply -f next.json --snapshot edge --force --rollout 100% --bake 0s --wait")
        .await
        .success();
    envoy.wait_for_clusters(&["next"]).await;
}

#[tokio::test]
async fn a_file_that_is_no_bootstrap_is_refused() {
    for (file, code, message) in [
        ("node: {id: one}\noverload_manger: {}", 1, "overload_manger"),
        ("node: {id: one}\nstats_flush_interval: 5ms", 1, "<stdin>:2"),
        ("node: {id: one}\n---\nadmin: {}", 1, "several documents"),
        ("admin: {}", 2, "--node-id"),
    ] {
        Cli::new(["bootstrap", "--from", "-"]).stdin(file).run().await.fails(code, &[message]);
    }
}
