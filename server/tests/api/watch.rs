//! The stream of changes.

use std::collections::VecDeque;
use std::time::Duration;

use axum::body::BodyDataStream;
use chancery_server::api::Limits;
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use crate::files::{cluster, hosts, variant};
use crate::harness::{Call, Setup, protected, replica, until};

pub struct Events {
    body: BodyDataStream,
    lines: VecDeque<String>,
    id: String,
    comment: String,
}

impl Events {
    pub async fn open(call: Call) -> Events {
        let (lines, id, comment) = Default::default();
        Events { body: call.expect_unread().await.into_data_stream(), lines, id, comment }
    }

    /// `None` once the stream has ended.
    pub async fn next(&mut self) -> Option<Value> {
        let reading = async {
            loop {
                while let Some(line) = self.lines.pop_front() {
                    match line.split_once(": ") {
                        Some(("data", data)) => return Some(serde_json::from_str(data).unwrap()),
                        Some(("id", id)) => self.id = id.to_owned(),
                        Some((_, comment)) => self.comment = comment.to_owned(),
                        None => assert_eq!(line, ""),
                    }
                }
                let batch = self.body.next().await?.unwrap();
                self.lines.extend(str::from_utf8(&batch).unwrap().lines().map(str::to_owned));
            }
        };
        tokio::time::timeout(Duration::from_secs(120), reading).await.expect("no event came")
    }

    async fn expect(&mut self, events: &[&str]) {
        for expected in events {
            let event = self.next().await.expect(expected);
            let [action, name] = ["action", "name"].map(|it| event[it].as_str().unwrap_or("-"));
            assert_eq!(format!("{action} {name}"), *expected);
        }
    }

    /// Reads to the end, and returns the reason for it.
    async fn end(mut self) -> String {
        while self.next().await.is_some() {}
        self.comment
    }
}

#[tokio::test]
async fn a_stream_starts_now_or_after_a_revision_or_an_id() {
    let api = replica().await;
    api.write("/v1/snapshots/web", variant(1)).await;
    let mut live = Events::open(api.get("/v1/watch")).await;
    api.put("/v1/snapshots/web?dry_run=true", variant(3)).expect(200).await;
    api.write("/v1/snapshots/web", variant(2)).await;
    api.put("/v1/snapshots/web/endpoints/a", hosts([1])).expect(200).await;

    let first = live.next().await.unwrap();
    let expected = json!({
        "revision": 2, "action": "snapshot.put", "name": "web", "snapshot": "web", "version": 2, "time": first["time"],
    });
    assert_eq!(first, expected);
    let resumed = api.get("/v1/watch?after=0").header("last-event-id", &live.id);
    Events::open(resumed).await.expect(&["endpoints.put a"]).await;
    live.expect(&["endpoints.put a"]).await;
    let all = ["snapshot.put web", "snapshot.put web", "endpoints.put a"];
    Events::open(api.get("/v1/watch?after=0")).await.expect(&all).await;

    for after in ["4", "1-2", "18446744073709551615"] {
        api.get(&format!("/v1/watch?after={after}")).expect_problem(410, "watch after 3").await;
    }
    for after in ["x", "-1", "1-", "1-2-3"] {
        api.get(&format!("/v1/watch?after={after}")).expect_problem(400, "a revision").await;
        api.get("/v1/watch").header("last-event-id", after).expect_problem(400, "Last-Event").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_start_gives_every_later_change_once_and_in_order() {
    let (api, mut rng) = (replica().await, fastrand::Rng::with_seed(7));
    let put = |n: u16| match n % 40 {
        0 => api.put(&format!("/v1/snapshots/s{n}"), variant(1)).expect(201),
        _ => api.put(&format!("/v1/endpoints/s{n}"), hosts([n])).expect(200),
    };
    let live = Events::open(api.get("/v1/watch")).await;
    stream::iter(1..=600).map(put).buffer_unordered(50).for_each(async |_| {}).await;
    let mut watchers = vec![(0, live)];
    for after in (0..12).map(|_| rng.u64(..600)) {
        watchers.push((after, Events::open(api.get(&format!("/v1/watch?after={after}"))).await));
    }
    for (after, mut events) in watchers {
        for revision in after + 1..=600 {
            assert_eq!(events.next().await.unwrap()["revision"], revision, "after {after}");
        }
    }
}

#[tokio::test]
async fn a_limited_token_sees_its_snapshots_and_their_layers_until_it_is_revoked() {
    let root = protected(&["a"]).await.remove(0);
    let layer =
        |timeout| json!({"layer": true, "resources": [cluster("app", timeout)]}).to_string();
    root.write("/v1/snapshots/base", layer(1)).await;
    let shop = root.holder("shop", "read", &["shop"]).await;
    let reader = root.holder("reader", "read", &[]).await;
    let mut limited = Events::open(shop.get("/v1/watch")).await;
    let mut unlimited = Events::open(reader.get("/v1/watch")).await;

    root.token("other", "read", &[]).await;
    root.write("/v1/snapshots/bank", variant(1)).await;
    root.write("/v1/snapshots/unused", layer(1)).await;
    root.write("/v1/snapshots/shop", "layers: [base]\nresources: []").await;
    root.write("/v1/snapshots/base", layer(2)).await;
    root.delete("/v1/snapshots/bank").expect(200).await;
    root.put("/v1/freeze", ()).expect(200).await;
    limited.expect(&["snapshot.put shop", "snapshot.put base", "freeze.set -"]).await;
    unlimited.expect(&["snapshot.put bank", "snapshot.put unused"]).await;

    root.delete("/v1/tokens/shop").expect(200).await;
    root.delete("/v1/freeze").expect(200).await;
    assert_eq!(limited.next().await, None);
    assert!(limited.comment.contains("was revoked"), "{}", limited.comment);
}

#[tokio::test]
async fn a_stream_ends_when_its_token_expires_or_the_api_begins_to_need_one() {
    let open = replica().await;
    let anonymous = Events::open(open.get("/v1/watch")).await;
    let root = open.holder("boss", "admin", &[]).await;
    assert!(anonymous.end().await.contains("needs a token"));

    let grant = json!({"name": "brief", "role": "read", "ttl": "3s"}).to_string();
    let token = root.post("/v1/tokens", grant).expect(201).await;
    let brief = root.with_token(token["token"].as_str().unwrap());
    assert!(Events::open(brief.get("/v1/watch")).await.end().await.contains("has expired"));
}

#[tokio::test]
async fn a_stream_ends_when_its_replica_stops_or_loses_the_quorum() {
    let replicas = Setup::default().cluster(&["a", "b"]).await;
    let cut_off = Events::open(replicas[0].get("/v1/watch")).await;
    let stopping = Events::open(replicas[1].get("/v1/watch")).await;
    replicas[1].readiness.block("shutting down");
    stopping.end().await;
    replicas[1].get("/v1/watch").expect_problem(503, "shutting down").await;
    replicas[1].store.halt().await;
    assert!(cut_off.end().await.contains("lost touch"));
}

#[tokio::test]
async fn watchers_are_bounded_and_an_idle_one_is_kept_alive() {
    let limits = Limits { watchers: 1, ..Limits::default() };
    let api = Setup { limits, ..Setup::default() }.one().await;
    let mut only = Events::open(api.get("/v1/watch")).await;
    api.get("/v1/watch").expect_problem(429, "too many watchers").await;
    for _ in 0..2 {
        assert!(only.body.next().await.unwrap().unwrap().starts_with(b": keep-alive\nid: "));
    }
    drop(only);
    until(async || api.get("/v1/watch").send().await.status == 200).await;
}
