//! The audit trail.

use chancery_catalog::audit::KEPT;
use futures_util::{StreamExt, stream};
use serde_json::Value;

use crate::files::{hosts, variant};
use crate::harness::{Replica, column, replica};
use crate::watch::Events;

/// Follows `next` to the end.
async fn entries(api: &Replica, query: &str) -> Vec<Value> {
    let (mut all, mut after) = (Vec::new(), String::new());
    loop {
        let page = api.get(&format!("/v1/audit?{query}&after={after}")).expect(200).await;
        all.extend(page["entries"].as_array().unwrap().iter().cloned());
        let Some(next) = page["next"].as_str() else { return all };
        after = next.to_owned();
    }
}

#[tokio::test]
async fn every_change_is_listed_once_and_nothing_else_is() {
    let open = replica().await;
    open.put("/v1/snapshots/web?author=ada&message=First", variant(1)).expect(201).await;
    let boss = open.holder("boss", "admin", &[]).await;
    let api = boss.holder("ci", "write", &[]).await;
    for _ in 0..2 {
        api.patch("/v1/snapshots/web?author=ada", variant(2)).expect(200).await;
        api.post("/v1/snapshots/web/rollback", "version: 2")
            .header("idempotency-key", "same")
            .expect(200)
            .await;
        api.put("/v1/endpoints/a", hosts([1])).expect(200).await;
        api.patch("/v1/snapshots/web/endpoints/a?force=true", "add: ['127.0.0.1:2']")
            .expect(200)
            .await;
        api.put("/v1/descriptors/acme", crate::descriptors::set(&["Filter"])).expect(200).await;
        boss.patch("/v1/cluster", "preferred_region: eu").expect(200).await;
    }
    api.put("/v1/snapshots/web?dry_run=true", variant(3)).expect(200).await;
    api.put("/v1/snapshots/web", variant(3)).header("if-match", "9").expect(412).await;
    api.post("/v1/snapshots/web/rollback", "").expect(200).await;
    for path in ["endpoints/a", "descriptors/acme", "snapshots/web"] {
        api.delete(&format!("/v1/{path}")).expect(200).await;
    }
    assert_eq!(entries(&api, "trail=administration").await, [] as [Value; 0]);
    boss.delete("/v1/tokens/ci").expect(200).await;

    let all = entries(&boss, "limit=5").await;
    let line = |entry: &Value| {
        let fields = ["identity", "author", "action", "snapshot", "name", "version", "message"];
        let given = fields
            .iter()
            .map(|field| &entry[field])
            .filter(|value| !value.is_null() && *value != "");
        given.map(|value| value.to_string().replace('"', "")).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(
        all.iter().rev().map(line).collect::<Vec<_>>(),
        [
            "ada snapshot.put web 1 First",
            "token.create boss admin",
            "boss token.create ci write",
            "ci snapshot.patch web 2",
            "ci endpoints.put a Set to 127.0.0.1:1",
            "ci endpoints.patch web a Added 127.0.0.1:2",
            "ci descriptors.put acme",
            "boss cluster.prefer-region eu",
            "ci snapshot.rollback web 3",
            "ci endpoints.delete a Removed 127.0.0.1:1",
            "ci descriptors.delete acme",
            "ci snapshot.delete web",
            "boss token.revoke ci",
        ]
    );
    let revisions: Value = (1..=boss.store.view().revision).rev().collect();
    assert_eq!(column(&all.into(), "revision"), revisions);
    assert_eq!(entries(&boss, "snapshot=web&identity=ci&trail=configuration").await.len(), 3);
    boss.get("/v1/audit?after=x").expect(400).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn endpoint_churn_is_bounded_and_pushes_out_only_its_own_kind() {
    let api = replica().await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    let put =
        |n: u32| api.put(&format!("/v1/endpoints/s{}", n % 200), hosts([n as u16])).expect(200);
    stream::iter(1..=KEPT + 50).map(put).buffer_unordered(200).for_each(async |_| {}).await;
    let all = entries(&api, "limit=1000").await;
    assert_eq!(all.len(), KEPT as usize + 1);
    assert_eq!([&all[all.len() - 2]["revision"], &all[all.len() - 1]["revision"]], [52, 1]);
    api.get("/v1/watch?after=50").expect_problem(410, "too old").await;
    let mut watcher = Events::open(api.get("/v1/watch?after=51")).await;
    for revision in 52..=api.store.view().revision {
        assert_eq!(watcher.next().await.unwrap()["revision"], revision);
    }
}
