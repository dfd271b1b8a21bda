//! Discovery without the aggregated stream: a gRPC service for each type, and REST-JSON polling.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

on_both_envoys!(a_grpc_service_for_each_type);

/// Polling has only the state-of-the-world mode.
mod rest_polling {
    flavor!(rest_polling, sotw, Sotw, Newest);
    flavor!(rest_polling, sotw_oldest, Sotw, Oldest);
}

async fn a_grpc_service_for_each_type(flavor: Flavor) {
    let source = grpc_source(if flavor.mode == Mode::Delta { "DELTA_GRPC" } else { "GRPC" });
    follow_changes(flavor, source, |_| {}).await;
}

async fn rest_polling(flavor: Flavor) {
    let source = json!({"resource_api_version": "V3", "api_config_source": {
        "api_type": "REST",
        "transport_api_version": "V3",
        "cluster_names": [XDS_CLUSTER],
        "refresh_delay": "0.2s",
        "request_timeout": "60s",
    }});
    let over_http1 = |bootstrap: &mut Value| {
        bootstrap["static_resources"]["clusters"][0]["typed_extension_protocol_options"] =
            json!({});
    };
    follow_changes(flavor, source, over_http1).await;
}

/// Runs an Envoy that takes clusters, endpoints, listeners, routes, secrets and runtime from `source`.
async fn follow_changes(flavor: Flavor, source: Value, edit: fn(&mut Value)) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let certificate = Certificate::new("test");
    let snapshot = |name: &str, backend: &Backend| {
        let secret = json!({"tls_certificate_sds_secret_configs": [{"name": "identity", "sds_config": source}]});
        let unused =
            json!({"transport_socket": tls("Upstream", json!({"common_tls_context": secret}))});
        resources([
            listener(
                "web",
                port,
                json!({"rds": {"route_config_name": "routes", "config_source": source}}),
            ),
            routes("routes", name),
            with(eds_cluster(name), json!({"eds_cluster_config": {"eds_config": source}})),
            assignment(name, &[backend.addr]),
            with(static_cluster("secure", backend.addr), unused),
            certificate_secret("identity", &certificate),
            json!({"@type": xds::RUNTIME, "name": "flags", "layer": {"cluster": name}}),
        ])
    };
    cluster.rest().apply("edge", snapshot("one", &a)).await;
    let dynamic = json!({"cds_config": source, "lds_config": source});
    let runtime = json!({"layers": [{"name": "xds", "rtds_layer": {"name": "flags", "rtds_config": source}}]});
    let without_ads = move |bootstrap: &mut Value| {
        bootstrap["dynamic_resources"] = dynamic;
        bootstrap["layered_runtime"] = runtime;
    };
    let envoy = Envoy::builder(flavor, "edge", &cluster.xds_addrs())
        .edit(without_ads)
        .edit(edit)
        .start()
        .await;
    wait_for_backend(port, "a").await;
    assert_eq!(envoy.runtime("cluster").await.as_deref(), Some("one"));
    assert_eq!(envoy.config_dump("dynamic_active_secrets").await[0]["name"], "identity");

    cluster.rest().apply("edge", snapshot("one", &b)).await;
    wait_for_backend(port, "b").await;
    cluster.rest().apply("edge", snapshot("two", &a)).await;
    wait_for_backend(port, "a").await;
    eventually("the runtime follows", async || {
        envoy.runtime("cluster").await.as_deref() == Some("two")
    })
    .await;
    envoy.wait_for_clusters(&["secure", "two"]).await;
    // A proxy that polls holds no stream, and so has no status.
    if source["api_config_source"]["api_type"] != "REST" {
        cluster.rest().wait_until_synced("edge").await;
    }
    assert_eq!(envoy.rejections().await, 0);
    assert_eq!(envoy.stat_sum("init_fetch_timeout").await, 0);
}

#[tokio::test]
async fn an_unchanged_poll_gets_304_from_any_replica() {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let poll = async |replica: usize, version: &Value| {
        let request = json!({"node": {"id": "edge"}, "version_info": version});
        Rest::new(cluster[replica].xds).post("/v3/discovery:clusters", request).await
    };
    let version_of =
        |reply: &Value| reply.get("versionInfo").unwrap_or(&reply["version_info"]).clone();

    let first = poll(0, &json!("")).await.json();
    assert_eq!(
        (&first["resources"][0]["@type"], &first["resources"][0]["name"]),
        (&json!(xds::CLUSTER), &json!("one"))
    );
    let version = version_of(&first);
    for replica in 0..3 {
        poll(replica, &version).await.expect_status(304);
    }
    cluster.rest().upsert("edge", [static_cluster("two", a.addr)]).await;
    let second = poll(1, &version).await.expect_status(200).json();
    assert_eq!(second["resources"].as_array().unwrap().len(), 2, "{second}");
    assert_ne!(version_of(&second), version);

    let server = Rest::new(cluster[0].xds);
    server.post("/v3/discovery:clusters", "{not json").await.expect_status(400);
    server.post("/v3/discovery:clusters", json!({})).await.expect_status(400);
    let unknown = server.post("/v3/discovery:clusters", json!({"node": {"id": "nobody"}})).await;
    assert_ne!(unknown.status, 200, "an empty list would wipe the proxy: {unknown:?}");
}
