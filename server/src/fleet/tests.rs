//! The fleet over replicas whose proxies the tests set, with real questions and answers between them.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

use chancery_xds::{Delivery, ProxyStatus, Rejected, SyncState};
use parking_lot::Mutex;

use super::questions::Local;
use super::*;

const FOR_EVER: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Replica {
    proxies: Mutex<BTreeMap<String, ProxyStatus>>,
    down: AtomicBool,
    behind: AtomicBool,
    looks: AtomicUsize,
}

impl Replica {
    fn set(&self, id: &str, state: SyncState, connected_ms: u64) {
        let status = serde_json::json!({
            "id": id, "cluster": "", "snapshot": "web", "version": 1, "region": "eu", "user_agent": "envoy",
            "envoy_version": "", "protocol": "delta", "address": "", "connected_ms": connected_ms, "state": state,
            "error": null, "types": {},
        });
        self.proxies.lock().insert(id.to_owned(), serde_json::from_value(status).unwrap());
    }

    async fn looked_at_again(&self) {
        let looks = self.looks.load(SeqCst);
        while self.looks.load(SeqCst) < looks + 3 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    }
}

impl Local for Replica {
    fn proxies(&self, snapshot: Option<&str>) -> Vec<ProxyStatus> {
        self.proxies
            .lock()
            .values()
            .filter(|it| snapshot.is_none() || it.snapshot.as_deref() == snapshot)
            .cloned()
            .collect()
    }

    fn proxy_count(&self, snapshot: &str) -> usize {
        self.proxies(Some(snapshot)).len()
    }

    fn delivery(&self, snapshot: Option<&str>, _: u64) -> Delivery {
        self.looks.fetch_add(1, SeqCst);
        let mut delivery = Delivery { seen: !self.behind.load(SeqCst), ..Delivery::default() };
        for ProxyStatus { id, state, .. } in self.proxies(snapshot) {
            match state {
                SyncState::Synced => delivery.synced.push(id),
                SyncState::Rejected => {
                    delivery.rejected.push(Rejected { id, error: "bad".to_owned() })
                }
                _ => delivery.pending.push(id),
            }
        }
        delivery
    }
}

impl Members for BTreeMap<String, Arc<Replica>> {
    fn names(&self) -> Vec<String> {
        self.keys().cloned().collect()
    }

    fn ask<'a>(
        &'a self,
        member: &'a str,
        topic: &'static str,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, String>> {
        if self[member].down.load(SeqCst) {
            return Box::pin(async { Err("down".to_owned()) });
        }
        Box::pin(Responder::new(self[member].clone()).answer(topic, body))
    }
}

fn cluster() -> (Fleet, [Arc<Replica>; 3]) {
    let replicas: [Arc<Replica>; 3] = Default::default();
    let members: BTreeMap<_, _> =
        ["a", "b", "c"].map(str::to_owned).into_iter().zip(replicas.clone()).collect();
    (Fleet::over(Arc::new(members)), replicas)
}

fn places(listing: &Listing) -> Vec<String> {
    listing.proxies.iter().map(|it| format!("{}@{}", it.status.id, it.replica)).collect()
}

#[tokio::test]
async fn pages_hold_every_proxy_once_and_in_order() {
    let (fleet, replicas) = cluster();
    let ids: Vec<String> = (0..50).map(|n| format!("p{n:02}")).collect();
    for (n, id) in ids.iter().enumerate() {
        replicas[n * n % 3].set(id, SyncState::Synced, 1);
        if n % 4 == 0 {
            replicas[2].set(id, SyncState::Synced, 2);
        }
    }
    for limit in [1, 7, 25, 50, 51] {
        let (mut seen, mut after) = (Vec::new(), None);
        loop {
            let page = fleet.proxies(Filter::default(), after, limit).await;
            assert!(!page.proxies.is_empty() && page.proxies.len() <= limit);
            seen.extend(page.proxies.into_iter().map(|it| it.status.id));
            after = page.next;
            if after.is_none() {
                break;
            }
        }
        assert_eq!(seen, ids, "pages of {limit}");
    }
    assert_eq!(fleet.count("web").await, 50);
    assert_eq!(fleet.count("other").await, 0);
}

#[tokio::test]
async fn filters_see_only_a_proxys_newest_connection() {
    let (fleet, [a, b, c]) = cluster();
    a.set("moved", SyncState::Pending, 1);
    b.set("moved", SyncState::Synced, 2);
    a.set("slow", SyncState::Pending, 1);
    c.down.store(true, SeqCst);
    let list = async |filter| places(&fleet.proxies(filter, None, 10).await);

    assert_eq!(list(Filter::default()).await, ["moved@b", "slow@a"]);
    assert_eq!(
        list(Filter { state: Some(SyncState::Pending), ..Filter::default() }).await,
        ["slow@a"]
    );
    assert_eq!(list(Filter { replica: Some("a".into()), ..Filter::default() }).await, ["slow@a"]);
    assert_eq!(
        list(Filter { id_prefix: Some("mo".into()), ..Filter::default() }).await,
        ["moved@b"]
    );
    assert_eq!(list(Filter { region: Some("eu".into()), ..Filter::default() }).await.len(), 2);
    assert!(list(Filter { region: Some("us".into()), ..Filter::default() }).await.is_empty());
    assert_eq!(fleet.proxies(Filter::default(), None, 10).await.unreachable, ["c"]);
}

#[tokio::test]
async fn a_wait_ends_when_the_last_proxy_and_the_last_replica_have_the_revision() {
    let (fleet, [a, b, c]) = cluster();
    a.set("one", SyncState::Synced, 1);
    b.set("two", SyncState::Pending, 1);
    c.behind.store(true, SeqCst);
    let events = async {
        b.looked_at_again().await;
        b.set("two", SyncState::Rejected, 1);
        c.looked_at_again().await;
        c.set("three", SyncState::Synced, 1);
        c.behind.store(false, SeqCst);
    };
    let (report, ()) = tokio::join!(fleet.delivery(Some("web"), 5, FOR_EVER, pending()), events);
    let rejected = vec![Rejected { id: "two".into(), error: "bad".into() }];
    assert_eq!(report, Report { synced: 2, rejected, ..Report::default() });
}

#[tokio::test]
async fn neither_a_dead_replica_nor_an_abandoned_connection_holds_a_wait_up() {
    let (fleet, [a, b, c]) = cluster();
    a.set("moved", SyncState::Pending, 1);
    b.set("moved", SyncState::Synced, 2);
    c.down.store(true, SeqCst);
    let report = fleet.delivery(Some("web"), 5, FOR_EVER, pending()).await;
    assert_eq!(report, Report { synced: 1, unreachable: vec!["c".into()], ..Report::default() });
}

#[tokio::test]
async fn a_wait_that_runs_out_or_is_stopped_names_what_is_missing() {
    let (fleet, [a, b, c]) = cluster();
    a.set("moved", SyncState::Synced, 1);
    b.set("moved", SyncState::Pending, 2);
    c.behind.store(true, SeqCst);
    let expected =
        Report { pending: vec!["moved".into()], behind: vec!["c".into()], ..Report::default() };
    assert_eq!(fleet.delivery(None, 5, Duration::from_millis(20), pending()).await, expected);
    assert_eq!(fleet.delivery(None, 5, FOR_EVER, b.looked_at_again()).await, expected);

    let _all = fleet.waiting.try_acquire_many(MAX_WAITING as u32).unwrap();
    assert_eq!(fleet.delivery(None, 5, FOR_EVER, pending()).await, expected);
}

#[test]
fn a_limited_token_sees_the_proxies_that_get_or_await_its_snapshots() {
    let replica = Replica::default();
    replica.set("p", SyncState::Synced, 1);
    let filter = Filter { scope: crate::catalog::Scope(vec!["shop".into()]), ..Filter::default() };
    let filter: Filter = serde_json::from_value(serde_json::json!(filter)).unwrap();
    for (id, cluster, snapshot, is_seen) in [
        ("p", "c", Some("shop-eu"), true),
        ("shop-1", "bank", Some("bank"), false),
        ("shop-1", "c", None, true),
        ("p", "shop", None, true),
        ("p", "shopping", None, false),
    ] {
        let (id, cluster, snapshot) = (id.into(), cluster.into(), snapshot.map(Into::into));
        let proxy = ProxyStatus { id, cluster, snapshot, ..replica.proxies(None).remove(0) };
        assert_eq!(filter.passes(&proxy), is_seen, "{proxy:?}");
    }
}

#[tokio::test]
async fn a_census_counts_each_proxy_once_by_its_newest_connection() {
    let (fleet, [a, b, c]) = cluster();
    a.set("moved", SyncState::Synced, 2);
    b.set("moved", SyncState::Pending, 1);
    b.set("bad", SyncState::Rejected, 1);
    c.set("unseen", SyncState::Synced, 1);
    c.down.store(true, SeqCst);

    let census = fleet.census(Filter { snapshot: Some("web".into()), ..Filter::default() }).await;
    assert_eq!(census.all, [1, 0, 1, 0]);
    assert_eq!(
        [census.snapshots["web"], census.versions[&1], census.regions["eu"]],
        [census.all; 3]
    );
    assert_eq!([census.replicas["a"], census.replicas["b"]], [[1, 0, 0, 0], [0, 0, 1, 0]]);
    assert_eq!(census.unreachable, ["c"]);

    let scope = crate::catalog::Scope(vec!["shop".into()]);
    assert_eq!(fleet.census(Filter { scope, ..Filter::default() }).await.all, [0; 4]);
}

#[tokio::test]
async fn a_search_needs_every_word_in_some_field_and_never_looks_at_errors() {
    let (fleet, [a, b, _]) = cluster();
    a.set("Edge-1", SyncState::Synced, 1);
    b.set("edge-12", SyncState::Rejected, 1);
    b.proxies.lock().get_mut("edge-12").unwrap().error = Some("hunter2".into());
    for (words, found) in [
        (" ", &["Edge-1@a", "edge-12@b"][..]),
        ("EDGE eu web", &["Edge-1@a", "edge-12@b"]),
        ("ge-12", &["edge-12@b"]),
        ("edge us", &[]),
        ("webeu", &[]),
        ("hunter", &[]),
    ] {
        let filter = Filter { search: words.to_owned().try_into().unwrap(), ..Filter::default() };
        assert_eq!(places(&fleet.proxies(filter.clone(), None, 10).await), found, "{words}");
        assert_eq!(fleet.census(filter).await.all.iter().sum::<usize>(), found.len(), "{words}");
    }
}
