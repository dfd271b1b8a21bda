//! Deleted snapshots, and bringing them back.

use chancery_api::rollouts::{Rollout, RolloutState};
use chancery_api::snapshots::SnapshotWritten;
use chancery_catalog::deleted::Deletion;
use chancery_catalog::{Conditions, Error};
use serde_json::json;

use crate::files::{hosts, variant};
use crate::harness::{Replica, column, protected, replica};

const WEB: &str = "/v1/snapshots/web";
const UNDELETE: &str = "/v1/snapshots/web/undelete";
const DAY_MS: u64 = 24 * 3600 * 1000;

async fn deleted_names(api: &Replica) -> serde_json::Value {
    column(&api.get("/v1/deleted-snapshots").expect(200).await["snapshots"], "name")
}

#[tokio::test]
async fn a_snapshot_comes_back_whole() {
    let api = replica().await;
    for n in 1..=3 {
        assert_eq!(api.write(WEB, variant(n)).await.version, u64::from(n));
    }
    api.put(&format!("{WEB}/endpoints/a"), hosts([1])).expect(200).await;
    api.put(&format!("{WEB}/rollout/policy"), r#"{"waves": ["1", "100%"]}"#).expect(200).await;
    api.put(WEB, variant(4)).expect(200).await;
    let parts = ["", "/versions", "/versions/2", "/endpoints/a", "/rollout/policy"];
    let mut before = Vec::new();
    for part in parts {
        before.push(api.get(&format!("{WEB}{part}")).expect(200).await);
    }

    assert!(api.delete(WEB).expect(200).await["kept_until"].is_string());
    for part in parts {
        api.get(&format!("{WEB}{part}")).expect(404).await;
    }
    assert_eq!(deleted_names(&api).await, json!(["web"]));
    let dry = api.post(&format!("{UNDELETE}?dry_run=true"), ()).expect(200).await;
    assert_eq!(column(&dry["diff"]["changes"], "action"), json!(["added"]));
    api.post(UNDELETE, ()).header("if-match", "3").expect(412).await;
    api.put("/v1/freeze", ()).expect(200).await;

    for _ in 0..2 {
        let reply = api.post(UNDELETE, ()).header("idempotency-key", "k");
        assert_eq!(reply.parse::<SnapshotWritten>().await.version, 4);
    }
    for (part, before) in parts.into_iter().zip(before) {
        assert_eq!(api.get(&format!("{WEB}{part}")).expect(200).await, before, "{part}");
    }
    // A version that was on trial does not come back as released.
    assert_eq!(
        api.get(&format!("{WEB}/rollout")).parse::<Rollout>().await.state,
        RolloutState::Running
    );
    assert_eq!(deleted_names(&api).await, json!([]));
    let audit = api.get("/v1/audit?snapshot=web&limit=2").expect(200).await;
    assert_eq!(
        column(&audit["entries"], "action"),
        json!(["snapshot.undelete", "snapshot.delete"])
    );
}

#[tokio::test]
async fn the_last_deletion_of_a_name_is_kept_and_replaces_nothing() {
    let api = replica().await;
    api.put(WEB, variant(1)).expect(201).await;
    api.put(&format!("{WEB}/endpoints/a"), hosts([1])).expect(200).await;
    api.delete(WEB).expect(200).await;
    let second: SnapshotWritten = api.put(WEB, variant(2)).expect_as(201).await;
    api.post(UNDELETE, ()).expect_problem(409, "exists already").await;
    api.delete(WEB).expect(200).await;
    assert_eq!(api.post(UNDELETE, ()).parse::<SnapshotWritten>().await.hash, second.hash);
    api.get(&format!("{WEB}/endpoints/a")).expect(404).await;

    api.delete(WEB).expect(200).await;
    api.delete(WEB).expect(404).await;
    api.delete(&format!("{WEB}?purge=true")).expect(200).await;
    api.post(UNDELETE, ()).expect(404).await;
    assert!(api.store.view().records.keys().all(|key| key.kind == "audit"));
}

#[tokio::test]
async fn a_deleted_snapshot_is_kept_for_a_week() {
    let api = replica().await;
    let catalog = api.catalog();
    api.put(WEB, variant(1)).expect(201).await;
    let in_use = Deletion { force: false, proxies: 1, purge: false };
    let refused = catalog.deletions().delete("web", Conditions::default(), in_use).await;
    assert!(matches!(refused, Err(Error::Guard(_))));
    api.delete(WEB).expect(200).await;
    catalog.deletions().purge_expired(catalog.runner().steady_ms() + 6 * DAY_MS).await.unwrap();
    assert_eq!(deleted_names(&api).await, json!(["web"]));
    catalog.deletions().purge_expired(catalog.runner().steady_ms() + 7 * DAY_MS).await.unwrap();
    assert!(api.store.view().records.keys().all(|key| key.kind == "audit"));
}

#[tokio::test]
async fn a_limited_token_sees_only_its_own() {
    let root = protected(&["a"]).await.remove(0);
    for name in ["bank", "shop"] {
        root.put(&format!("/v1/snapshots/{name}"), variant(1)).expect(201).await;
        root.delete(&format!("/v1/snapshots/{name}")).expect(200).await;
    }
    assert_eq!(deleted_names(&root.holder("t", "read", &["shop"]).await).await, json!(["shop"]));
}
