//! The limits on queued writes, request bodies, unread replies and the store's size.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::Body;
use chancery_api::snapshots::VersionList;
use chancery_server::api::Limits;
use futures_util::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;

use crate::files::{hosts, variant};
use crate::harness::Setup;

/// A body that arrives when the test sends it.
fn held_body() -> (oneshot::Sender<String>, Body) {
    let (sender, receiver) = oneshot::channel::<String>();
    (sender, Body::from_stream(stream::once(receiver)))
}

fn endless_body() -> Body {
    Body::from_stream(stream::repeat(Ok::<_, Infallible>("# padding\n")))
}

#[tokio::test]
async fn beyond_the_bound_writes_are_refused_and_endpoint_writes_last() {
    let limits = Limits { writes: 1, endpoint_writes: 1, ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let (finish, body) = held_body();
    let first = tokio::spawn(api.put("/v1/snapshots/first", body).expect(201));
    api.until_metric("chancery_writes_queued 1").await;

    let refused = api.put("/v1/snapshots/refused", variant(1)).send().await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, "1"));
    api.delete("/v1/snapshots/refused").expect(429).await;
    api.put("/v1/endpoints/a", hosts([1])).expect(200).await;

    let (_never, body) = held_body();
    let abandoned = tokio::spawn(api.put("/v1/endpoints/b", body).send());
    api.until_metric("chancery_writes_queued 2").await;
    api.put("/v1/endpoints/refused", hosts([1])).expect(429).await;
    api.get("/v1/snapshots/refused").expect(404).await;
    api.get("/v1/endpoints/refused").expect(404).await;
    api.until_metric(r#"chancery_writes_shed_total{class="configuration"} 2"#).await;
    api.until_metric(r#"chancery_writes_shed_total{class="endpoints"} 1"#).await;

    finish.send(variant(1)).unwrap();
    first.await.unwrap();
    api.put("/v1/snapshots/refused", variant(1)).expect(201).await;
    abandoned.abort();
    api.until_metric("chancery_writes_queued 0").await;
}

#[tokio::test]
async fn bodies_are_bounded_alone_and_together() {
    let limits = Limits {
        body_bytes: 1000,
        bytes: 1100,
        endpoint_bytes: 1000,
        small_bytes: 0,
        ..Limits::default()
    };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let (_never, body) = held_body();
    api.put("/v1/snapshots/web", body).header("content-length", "1001").expect(413).await;
    api.put("/v1/snapshots/web", endless_body()).expect(413).await;
    api.put("/v1/endpoints/a", endless_body()).expect(413).await;

    let (cut, rest) = held_body();
    let start = stream::once(async { Ok(" ".repeat(999).into()) });
    let body = Body::from_stream(start.chain(rest.into_data_stream()));
    let large = tokio::spawn(api.put("/v1/snapshots/web", body).expect(400));
    api.until_metric("chancery_writes_queued 1").await;
    api.put("/v1/snapshots/web", variant(1)).expect_problem(429, "bytes").await;
    api.put("/v1/snapshots/web", endless_body()).expect(429).await;
    api.put("/v1/endpoints/a", hosts([1, 2, 3])).expect(200).await;
    drop(cut);
    large.await.unwrap();
    api.put("/v1/snapshots/web", format!("{:1000}", variant(1))).expect(201).await;
}

#[tokio::test]
async fn uploads_that_stall_hold_only_what_has_arrived() {
    let limits = Limits { stall_timeout: Duration::from_secs(3600), ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let mut stalled = Vec::new();
    for _ in 0..8 {
        let (never, body) = held_body();
        let put = api.put("/v1/snapshots/web", body).header("content-length", "67108864");
        stalled.push((never, tokio::spawn(put.send())));
    }
    api.until_metric("chancery_writes_queued 8").await;
    api.put("/v1/snapshots/web", variant(1) + &" ".repeat(1 << 20)).expect(201).await;
    api.put("/v1/endpoints/a", hosts([1])).expect(200).await;

    let limits = Limits { stall_timeout: Duration::from_millis(20), ..Limits::default() };
    let (api, (_never, body)) = (Setup { limits, ..Setup::default() }.one().await, held_body());
    api.put("/v1/snapshots/web", body).expect_problem(408, "no more of the body").await;
}

#[tokio::test]
async fn too_many_resources_are_refused_before_they_are_read() {
    let api = Setup::default().one().await;
    let body = format!("{{\"resources\": [{}0]}}", "0,".repeat(100_000));
    api.put("/v1/snapshots/web", body).expect_problem(413, "100000 resources").await;
}

#[tokio::test]
async fn a_body_that_never_arrives_gives_its_slot_back() {
    let limits = Limits { writes: 1, body_timeout: Duration::from_millis(20), ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let (_never, body) = held_body();
    api.put("/v1/snapshots/web", body).expect(408).await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
}

#[tokio::test]
async fn a_client_that_sends_everything_before_it_reads_still_gets_the_refusal() {
    let limits = Limits { body_bytes: 1000, ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(axum::serve(listener, api.router.clone()).into_future());

    // More than the sockets' buffers hold.
    let body = vec![b' '; 24 << 20];
    let head = format!(
        "PUT /v1/snapshots/web HTTP/1.1\r\nhost: a\r\ncontent-length: {}\r\n\r\n",
        body.len()
    );
    client.write_all(head.as_bytes()).await.unwrap();
    client.write_all(&body).await.unwrap();
    let mut status = [0; 12];
    client.read_exact(&mut status).await.unwrap();
    assert_eq!(&status, b"HTTP/1.1 413");
}

/// A snapshot of about so many bytes, which differ for each seed.
fn padded(seed: usize, bytes: usize) -> String {
    let (kind, text) = ("type.googleapis.com/envoy.service.runtime.v3.Runtime", "x".repeat(bytes));
    format!("resources: [{{'@type': {kind}, name: n{seed}, layer: {{text: {text}}}}}]")
}

#[tokio::test]
async fn unread_replies_stop_large_reads_and_nothing_else() {
    let limits = Limits { reply_bytes: 3 << 20, ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    api.put("/v1/snapshots/web", padded(0, 2 << 20)).expect(201).await;
    let unread = api.get("/v1/snapshots/web").expect_unread().await;
    api.get("/v1/snapshots/web").expect(429).await;
    api.get("/v1/snapshots").expect(200).await;
    api.put("/v1/endpoints/a", hosts([1])).expect(200).await;
    drop(unread);
    api.get("/v1/snapshots/web").expect(200).await;
}

#[tokio::test]
async fn at_the_quota_others_keep_their_history_and_an_incident_can_be_handled() {
    let api = Setup { quota_bytes: Some(200_000), ..Setup::default() }.one().await;
    api.put("/v1/snapshots/quiet", variant(1)).expect(201).await;
    for version in 2..=3 {
        api.put("/v1/snapshots/quiet", variant(version)).expect(200).await;
    }
    for seed in 0..30 {
        assert!(api.put("/v1/snapshots/busy", padded(seed, 20_000)).send().await.status < 300);
    }
    let history: VersionList = api.get("/v1/snapshots/quiet/versions").parse().await;
    assert_eq!(history.versions.len(), 3);

    let mut warnings = String::new();
    for seed in 100.. {
        let reply = api.put(&format!("/v1/snapshots/s{seed}"), padded(seed, 2000)).send().await;
        if reply.status != 201 {
            assert_eq!(reply.status, 507, "{}", reply.text());
            break;
        }
        warnings = reply.json()["warnings"].to_string();
    }
    assert!(warnings.contains("--quota-bytes"), "{warnings}");
    api.put("/v1/endpoints/a", hosts(1..=100)).expect(200).await;
    api.put("/v1/freeze", ()).expect(200).await;
    api.post("/v1/snapshots/quiet/rollback", "{}").expect(200).await;
}
