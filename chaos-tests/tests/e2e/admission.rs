//! Admission control for pushes, streams and writes.

use std::time::Duration;

use chancery_api::endpoints::EndpointsList;
use chancery_chaos_tests::config::{assignment, eds_cluster, resources, route, route_table, site};
use chancery_chaos_tests::xds::{self, Client, ENDPOINTS, ROUTES};
use chancery_chaos_tests::{Backend, Cluster, Envoy, Flavor, Mode, Relay};
use chancery_chaos_tests::{eventually, eventually_eq, free_port, loopback, wait_for_backend};
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tonic::Code;
use tonic_health::pb::health_check_response::ServingStatus;

in_both_modes!(
    endpoints_pass_a_held_batch_and_a_burst_arrives_as_one,
    a_client_that_stops_answering_skips_to_the_latest,
    behind_one_address_a_refused_envoy_finds_another_replica,
);

const HOSTS: &str = "/v1/snapshots/web/endpoints/app";

fn routes(step: usize) -> Value {
    route_table("routes", &[route(&format!("/step-{step}-"), "app")])
}

fn hosts(count: u16) -> Value {
    assignment("app", &(1..=count).map(loopback).collect::<Vec<_>>())
}

async fn subscribed(cluster: &Cluster, mode: Mode, id: &str) -> Client {
    let mut client = Client::connect(cluster[0].xds, mode, id).await.in_cluster("web");
    client.subscribe(ENDPOINTS, &["app"]);
    client.accept(ENDPOINTS).await;
    client
}

async fn endpoints_pass_a_held_batch_and_a_burst_arrives_as_one(flavor: Flavor) {
    let cluster = Cluster::start(1, &["--push-interval=10s", "--push-max-delay=1m"]).await;
    let rest = cluster.rest();
    rest.apply("web", resources([eds_cluster("app"), routes(0)])).await;
    let mut client = subscribed(&cluster, flavor.mode, "one").await;
    client.subscribe(ROUTES, &["routes"]);
    client.accept(ROUTES).await;

    for step in 1..=10 {
        rest.upsert("web", [routes(step)]).await;
    }
    rest.put(HOSTS, hosts(3)).await.ok();
    // On a slow machine a batch may fall due meanwhile; ten of them cannot.
    let (mut batches, mut has_hosts, mut has_routes) = (0, false, false);
    while !(has_hosts && has_routes) {
        let response =
            client.next_within(chancery_chaos_tests::DEADLINE).await.expect("the rest arrives");
        client.ack(&response);
        if response.type_url == ENDPOINTS {
            assert!(!has_routes, "the endpoints waited for routes that were held back");
            has_hosts = response.hosts("app") == 3;
        } else {
            batches += 1;
            has_routes =
                String::from_utf8_lossy(&response.resources["routes"].body).contains("/step-10-");
        }
    }
    assert!(batches <= 3, "{batches} pushes for one burst");
}

async fn a_client_that_stops_answering_skips_to_the_latest(flavor: Flavor) {
    let cluster = Cluster::one().await;
    let rest = cluster.rest();
    rest.apply("web", resources([eds_cluster("app")])).await;
    let mut stuck = subscribed(&cluster, flavor.mode, "stuck").await;
    let mut healthy = subscribed(&cluster, flavor.mode, "healthy").await;

    const CHANGES: u16 = 200;
    for count in 1..=CHANGES {
        rest.put(HOSTS, hosts(count)).await.ok();
        assert_eq!(healthy.accept(ENDPOINTS).await.hosts("app"), usize::from(count));
    }
    let mut received = 1;
    while stuck.accept(ENDPOINTS).await.hosts("app") != usize::from(CHANGES) {
        received += 1;
    }
    assert!(received < CHANGES, "every change was queued for a client that answered none");
}

#[tokio::test]
async fn a_full_replica_sheds_before_sending_and_serves_those_it_has() {
    let cluster = Cluster::start(1, &["--max-streams=2"]).await;
    let rest = cluster.rest();
    rest.apply("web", resources([eds_cluster("app")])).await;
    let mut first = subscribed(&cluster, Mode::Delta, "first").await;
    let second = subscribed(&cluster, Mode::Sotw, "second").await;

    let attempt = async || {
        let mut client = Client::connect(cluster[0].xds, Mode::Delta, "web").await;
        client.subscribe(ENDPOINTS, &["app"]);
        client
            .call
            .receive(chancery_chaos_tests::DEADLINE)
            .await
            .expect("an answer")
            .map_err(|status| status.code())
    };
    eventually_eq("the health of a replica that sheds", ServingStatus::NotServing, async || {
        assert_eq!(attempt().await, Err(Code::ResourceExhausted));
        xds::health(cluster[0].xds).await
    })
    .await;
    assert!(rest.metric(r#"chancery_xds_streams_shed_total{reason="full"}"#).await > 0);
    rest.put(HOSTS, hosts(2)).await.ok();
    assert_eq!(first.accept(ENDPOINTS).await.hosts("app"), 2);

    drop(second);
    eventually("a newcomer gets the free place", attempt).await;
    eventually_eq("the health afterwards", ServingStatus::Serving, async || {
        xds::health(cluster[0].xds).await
    })
    .await;
}

/// Envoy retries a refused stream on the same connection, so only closing that lets a load balancer choose again.
async fn behind_one_address_a_refused_envoy_finds_another_replica(flavor: Flavor) {
    let cluster = Cluster::start(3, &["--max-streams=1"]).await;
    let (backend, port) = (Backend::http1("a").await, free_port());
    cluster.rest().apply("web", site(port, "app", &backend)).await;
    let _occupant = subscribed(&cluster, flavor.mode, "occupant").await;

    let balancer = Relay::to(cluster[0].xds).await;
    let envoy = Envoy::builder(flavor, "web", &[balancer.addr]).without_timeouts().start().await;
    let refusals = async || cluster.rest().metric("chancery_xds_streams_shed_total").await;
    eventually("Envoy is refused", async || (refusals().await >= 2).then_some(())).await;
    assert_eq!(
        envoy.admin.get("/ready").await.status,
        503,
        "it has no listeners, and must not say otherwise"
    );

    balancer.redirect_new(cluster[1].xds);
    wait_for_backend(port, "a").await;
    assert_eq!(cluster.replica_of("web").await, 1);
}

#[tokio::test]
async fn a_storm_is_queued_and_what_is_shed_gets_in_on_retrying() {
    let cluster = Cluster::start(1, &["--stream-rate=10", "--stream-max-wait=1s"]).await;
    cluster.rest().apply("web", resources([eds_cluster("app")])).await;
    let join = async |number: usize| {
        let id = format!("proxy-{number}");
        eventually(&format!("{id} is served"), async || {
            let mut client =
                Client::connect(cluster[0].xds, Mode::Delta, &id).await.in_cluster("web");
            client.subscribe(ENDPOINTS, &["app"]);
            let answer = client.call.receive(Duration::from_secs(30)).await.expect("an answer");
            answer.map(|_| client)
        })
        .await
    };
    let _clients = futures_util::future::join_all((0..60).map(join)).await;
    assert!(cluster.rest().metric(r#"chancery_xds_streams_shed_total{reason="queue"}"#).await > 0);
    assert_eq!(cluster.rest().metric("chancery_xds_streams{").await, 60);
}

#[tokio::test]
async fn writes_beyond_the_queue_get_429_and_endpoint_writes_last() {
    let cluster = Cluster::start(1, &["--max-writes=1", "--max-endpoint-writes=1"]).await;
    let rest = cluster.rest();
    let snapshot = resources([eds_cluster("app")]);
    // A write whose body never ends holds its place in the queue.
    let hold = async |path: &str, queued: u64| {
        let mut socket = TcpStream::connect(cluster[0].admin).await.unwrap();
        let start =
            format!("PUT {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{{");
        socket.write_all(start.as_bytes()).await.unwrap();
        eventually_eq("the queued writes", queued, async || {
            rest.metric("chancery_writes_queued").await
        })
        .await;
        socket
    };

    let first = hold("/v1/snapshots/slow", 1).await;
    let refused = rest.put("/v1/snapshots/web", snapshot.clone()).await;
    assert_eq!((refused.status, refused.header("retry-after").is_some()), (429, true));
    rest.put(HOSTS, hosts(1)).await.ok();
    let second = hold("/v1/endpoints/slow", 2).await;
    rest.put(HOSTS, hosts(2)).await.expect_status(429);

    drop((first, second));
    eventually_eq("the queued writes", 0, async || rest.metric("chancery_writes_queued").await)
        .await;
    rest.get("/v1/snapshots/web").await.expect_status(404);
    let list: EndpointsList = rest.get("/v1/snapshots/web/endpoints").await.parse();
    assert_eq!(list.endpoints[0].hosts, 1);
    rest.put("/v1/snapshots/web", snapshot).await.expect_status(201);
}
