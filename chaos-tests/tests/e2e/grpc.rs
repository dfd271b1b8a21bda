//! grpcio as a proxyless client, and as a tool that knows the server only through reflection.

use chancery_api::diagnosis::Cause;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

use crate::diagnosis::{diagnosed, names};

pub fn service(cluster: &str, backend: &Backend) -> Value {
    let manager = connection_manager("greeter", rds("routes"))["typed_config"].take();
    resources([
        json!({"@type": xds::LISTENER, "name": "greeter", "api_listener": {"api_listener": manager}}),
        routes("routes", cluster),
        eds_cluster(cluster),
        assignment(cluster, &[backend.addr]),
    ])
}

#[tokio::test]
async fn a_proxyless_client_follows_routes_a_failover_and_any_assignment() {
    let mut cluster = Cluster::three().await;
    let (a, b, c) =
        (Backend::http2("a").await, Backend::http2("b").await, Backend::http2("c").await);
    cluster.rest().apply("app", service("one", &a)).await;
    let replicas =
        cluster.xds_addrs().iter().map(ToString::to_string).collect::<Vec<_>>().join(",");
    let bootstrap = Cli::new(["bootstrap", "--grpc", "--node-id", "app", "--xds", &replicas])
        .run()
        .await
        .success();
    let mut command = programs::python("proxyless_client.py");
    command
        .arg("xds:///greeter")
        .env("GRPC_XDS_BOOTSTRAP", cluster.scratch.write("grpc.json", bootstrap.stdout));
    let client = Process::spawn(&mut command, &cluster.scratch.join("client.log"));
    let answers = || -> Vec<String> {
        let log = client.log();
        let complete = log.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
        complete.filter_map(|line| line.strip_prefix("answer: ")).map(str::to_owned).collect()
    };
    let wait_for = async |name: &str| {
        eventually_eq("the last answer", Some(name.to_owned()), async || answers().pop()).await
    };
    wait_for("a").await;

    cluster.rest().apply("app", service("two", &b)).await;
    wait_for("b").await;
    let process = diagnosed(cluster.rest(), "app", Cause::Current).await.processes.remove(0);
    assert_eq!(names(&process, "listener", "held"), ["greeter"]);

    let used = cluster.replica_of("app").await;
    cluster[used].kill();
    cluster.rest().apply("app", service("three", &c)).await;
    wait_for("c").await;
    assert_ne!(cluster.replica_of("app").await, used);
    assert_eq!(answers(), ["a", "b", "c"], "a call failed, or went back");

    // As written, gRPC would reject each of these, or find no host in it.
    let group = |backend: &Backend, fields: Value| {
        with(json!({"lb_endpoints": [{"endpoint": {"address": address(backend.addr)}}]}), fields)
    };
    let weighted = json!({"locality": {}, "load_balancing_weight": 1});
    let third = with(weighted.clone(), json!({"priority": 2}));
    for (groups, answer) in [
        (vec![group(&a, weighted.clone()), group(&c, third.clone())], "a"),
        (vec![group(&b, json!({})), group(&c, third)], "b"),
        (vec![group(&c, weighted), group(&c, json!({"load_balancing_weight": 1}))], "c"),
    ] {
        let hosts = with(assignment("three", &[]), json!({"endpoints": groups}));
        cluster.rest().upsert("app", [hosts]).await;
        wait_for(answer).await;
    }
}

#[tokio::test]
async fn reflection_is_enough_to_call_the_status_service() {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let _envoy =
        Envoy::builder(Mode::Delta, "edge", &[cluster[0].xds]).without_timeouts().start().await;
    cluster.rest().wait_until_synced("edge").await;

    let mut command = programs::python("reflection_client.py");
    command.arg(cluster[0].xds.to_string()).arg(cluster.scratch.join("found.json"));
    assert!(
        Process::spawn(&mut command, &cluster.scratch.join("client.log")).wait().await.success()
    );
    let found: Value = serde_json::from_str(&cluster.scratch.read("found.json")).unwrap();
    for (service, method) in [
        ("envoy.service.discovery.v3.AggregatedDiscoveryService", "DeltaAggregatedResources"),
        ("envoy.service.cluster.v3.ClusterDiscoveryService", "StreamClusters"),
        ("envoy.service.endpoint.v3.EndpointDiscoveryService", "StreamEndpoints"),
        ("envoy.service.listener.v3.ListenerDiscoveryService", "StreamListeners"),
        ("envoy.service.route.v3.RouteDiscoveryService", "StreamRoutes"),
        ("envoy.service.secret.v3.SecretDiscoveryService", "StreamSecrets"),
        ("envoy.service.status.v3.ClientStatusDiscoveryService", "FetchClientStatus"),
        ("grpc.health.v1.Health", "Check"),
    ] {
        let methods = found["services"][service].as_array();
        assert!(
            methods.is_some_and(|methods| methods.contains(&json!(method))),
            "no {service}/{method} in {found}"
        );
    }
    assert_eq!(found["nodes"], json!(["edge"]));
}
