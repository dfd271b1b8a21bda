//! What is written changes what Envoy does.

use std::time::Duration;

use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::json;

on_both_envoys!(
    a_file_written_through_a_follower_is_served_by_every_replica,
    every_kind_of_change_reaches_traffic
);
in_both_modes!(
    live_endpoints_change_traffic_without_a_version,
    equal_content_makes_no_version_and_no_push,
    an_access_log_records_requests,
    a_rate_limit_is_switched_on_and_off,
);

async fn a_file_written_through_a_follower_is_served_by_every_replica(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let follower = &cluster[cluster.follower().await];
    let reply = follower
        .rest
        .put("/v1/snapshots/edge", envoy_yaml(port, a.addr.port()))
        .await
        .expect_status(201);
    let written: SnapshotWritten = reply.parse();
    assert_eq!((written.version, written.changed), (1, true));

    for replica in &cluster.replicas {
        assert_eq!(replica.rest.current("edge").await.hash, written.hash);
        assert!(get(port, "/", &[]).await.is_err(), "the previous Envoy still listens");
        let envoy = Envoy::start(flavor, "edge", &[replica.xds]).await;
        wait_for_backend(port, "a").await;
        assert_eq!(envoy.rejections().await, 0);
    }
}

async fn every_kind_of_change_reaches_traffic(flavor: Flavor) {
    let (cluster, port, new_port) = (Cluster::three().await, free_port(), free_port());
    let (a, b, c) =
        (Backend::http1("a").await, Backend::http1("b").await, Backend::http1("c").await);
    let rest = &cluster[cluster.follower().await].rest;
    rest.apply("edge", envoy_yaml(port, a.addr.port())).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;

    // Endpoints.
    let mut file = envoy_yaml(port, b.addr.port());
    rest.apply("edge", &file).await;
    wait_for_backend(port, "b").await;

    // Routes, to a new cluster.
    file += &format!("  - {}\n", untyped(static_cluster("api", c.addr)));
    file =
        file.replace("routes:\n", &format!("routes:\n              - {}\n", route("/api", "api")));
    rest.apply("edge", &file).await;
    eventually_eq("the backend of /api", "c", async || answered_by(port, "/api", &[]).await).await;
    assert_eq!(served_by(port).await, "b");
    assert_eq!(
        envoy.stat("listener_manager.listener_modified").await,
        0,
        "the edits so far need no new listener"
    );

    // A cluster: no request may wait for a connection any more, and a new cluster has none.
    let limited = "type: STATIC\n    circuit_breakers: {thresholds: [{max_pending_requests: 0}]}";
    rest.apply("edge", file.replace("type: STATIC", limited)).await;
    eventually("the circuit breaker trips", async || served_by(port).await.starts_with("503"))
        .await;
    rest.apply("edge", &file).await;
    wait_for_backend(port, "b").await;

    // A listener.
    rest.apply(
        "edge",
        file.replace(&format!("port_value: {port}"), &format!("port_value: {new_port}")),
    )
    .await;
    wait_for_backend(new_port, "b").await;
    eventually("the old port is closed", async || Connection::open(port).await.is_err()).await;
    assert_eq!(envoy.rejections().await, 0);
}

async fn live_endpoints_change_traffic_without_a_version(flavor: Flavor) {
    let (cluster, port) = (Cluster::three().await, free_port());
    let (a, b, c) =
        (Backend::http1("a").await, Backend::http1("b").await, Backend::http1("c").await);
    let rest = cluster.rest();
    let reply = rest
        .apply("edge", resources([rds_listener(port), routes("routes", "web"), eds_cluster("web")]))
        .await;
    assert!(
        reply.warnings.concat().contains("web"),
        "a cluster without hosts deserves a warning: {reply:?}"
    );
    let _envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "503 no healthy upstream").await;

    rest.put("/v1/endpoints/web", assignment("web", &[a.addr])).await.ok();
    wait_for_backend(port, "a").await;
    let own = "/v1/snapshots/edge/endpoints/web";
    rest.put(&format!("{own}?force=true"), assignment("web", &[b.addr])).await.ok();
    wait_for_backend(port, "b").await;
    rest.patch(own, json!({"add": [c.addr.to_string()], "remove": [b.addr.to_string()]}))
        .await
        .ok();
    wait_for_backend(port, "c").await;
    rest.delete(own).await.ok();
    wait_for_backend(port, "a").await;
    assert_eq!(rest.current("edge").await.version, 1);
}

async fn equal_content_makes_no_version_and_no_push(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let file = envoy_yaml(port, a.addr.port());
    let first = cluster.rest().apply("edge", &file).await;
    let envoy =
        Envoy::builder(flavor, "edge", &cluster.xds_addrs()).without_timeouts().start().await;
    wait_for_backend(port, "a").await;
    cluster.rest().wait_until_synced("edge").await;
    let updates = envoy.stats("update_attempt").await;
    assert!(updates.len() >= 4, "{updates:?}");

    let read_back = cluster.rest().get("/v1/snapshots/edge").await.text;
    for (replica, body) in
        cluster.replicas.iter().zip([file.clone(), format!("# Again.\n{file}"), read_back])
    {
        let again: SnapshotWritten =
            replica.rest.put("/v1/snapshots/edge", body).await.expect_status(200).parse();
        assert!(!again.changed, "{again:?}");
        assert_eq!((again.version, again.revision), (first.version, first.revision));
        assert_eq!(again.hash, first.hash);
    }
    // Nor is somebody else's snapshot a reason for a push.
    cluster.rest().apply("other", site(free_port(), "web", &a)).await;
    stays_eq("Envoy's updates", updates, Duration::from_secs(1), async || {
        envoy.stats("update_attempt").await
    })
    .await;
    assert_eq!(cluster.rest().history("edge").await.len(), 1);
}

async fn an_access_log_records_requests(flavor: Flavor) {
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let mut parts = site_parts(port, "web", &a);
    cluster.rest().apply("edge", resources(parts.clone())).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;

    let log = extension(
        "envoy.access_loggers.file",
        "envoy.extensions.access_loggers.file.v3.FileAccessLog",
        json!({
            "path": envoy.scratch.join("access.txt"),
            "log_format": {"text_format_source": {"inline_string": "%REQ(:PATH)% %RESPONSE_CODE%\n"}},
        }),
    );
    parts[0] = listener("web", port, with(rds("routes"), json!({"access_log": [log]})));
    cluster.rest().apply("edge", resources(parts)).await;
    eventually("the request is in the access log", async || {
        assert_eq!(answered_by(port, "/logged", &[]).await, "a");
        envoy.scratch.read("access.txt").contains("/logged 200\n")
    })
    .await;
}

async fn a_rate_limit_is_switched_on_and_off(flavor: Flavor) {
    const FILTER: &str = "envoy.filters.http.local_ratelimit";
    const MESSAGE: &str = "envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit";
    let always = json!({"default_value": {"numerator": 100, "denominator": "HUNDRED"}});
    let off = extension(FILTER, MESSAGE, json!({"stat_prefix": "limit"}));
    let on = extension(
        FILTER,
        MESSAGE,
        json!({
            "stat_prefix": "limit",
            "token_bucket": {"max_tokens": 1, "fill_interval": "3600s"},
            "filter_enabled": always,
            "filter_enforced": always,
        }),
    );
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    let snapshot = |in_listener: bool, in_routes: bool| {
        let mut parts = site_parts(port, "web", &a);
        let filters = json!({"http_filters": [if in_listener { &on } else { &off }, router()]});
        parts[0] = listener("web", port, with(rds("routes"), filters));
        if in_routes {
            parts[1]["virtual_hosts"][0]["typed_per_filter_config"] =
                json!({FILTER: on["typed_config"]});
        }
        resources(parts)
    };
    cluster.rest().apply("edge", snapshot(false, false)).await;
    let _envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;

    // Through the routes it acts on connections that are open already.
    let mut connection = Connection::open(port).await.unwrap();
    for limited in [true, false].repeat(3) {
        cluster.rest().apply("edge", snapshot(false, limited)).await;
        let expected = if limited { 429 } else { 200 };
        eventually_eq("the status", expected, async || {
            connection.get("/", &[]).await.unwrap().status
        })
        .await;
        connection.get("/", &[]).await.unwrap();
        assert_eq!(connection.get("/", &[]).await.unwrap().status, expected);
    }
    for limited in [true, false].repeat(3) {
        cluster.rest().apply("edge", snapshot(limited, false)).await;
        let expected = if limited { "429 local_rate_limited" } else { "a" };
        wait_for_backend(port, expected).await;
        assert_eq!(served_by(port).await, expected);
    }
}

#[tokio::test]
async fn a_host_gets_traffic_until_it_is_removed_and_no_longer() {
    let (mut cluster, port) = (Cluster::one().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let checked = with(eds_cluster("web"), json!({"health_checks": health_checks("1s")}));
    let snapshot = resources([rds_listener(port), routes("routes", "web"), checked]);
    cluster.rest().apply("edge", snapshot).await;
    let expiry = json!({"policy": {"endpoint_stale_after": "0.2s"}});
    let hosts = with(assignment("web", &[a.addr, b.addr]), expiry);
    cluster.rest().put("/v1/endpoints/web", hosts).await.ok();
    let envoy = Envoy::start(Mode::Delta, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;

    cluster.run(&format!("endpoints remove web {}", a.addr)).await.success();
    eventually_eq("the hosts", 1, async || envoy.stat("cluster.web.membership_total").await).await;
    cluster.run(&format!("endpoints remove web {}", b.addr)).await.fails(1, &["--force"]);

    cluster[0].kill();
    let period = Duration::from_secs(1);
    stays_eq("the backend", "b", period, async || served_by(port).await).await;
}
