//! The freeze: what it stops, what passes, and that no write slips in behind it.

use chancery_api::endpoints::EndpointsWritten;
use chancery_api::freeze::FreezeWritten;
use chancery_api::snapshots::SnapshotWritten;
use futures_util::future::join_all;
use serde_json::json;

use crate::files::{cluster, file, hosts, variant};
use crate::harness::{Setup, column, protected, replica};

#[tokio::test]
async fn a_freeze_stops_configuration_at_every_replica_and_says_who_and_why() {
    let replicas = protected(&["a", "b", "c"]).await;
    let (ops, other) = (replicas[0].holder("ops", "admin", &[]).await, &replicas[1]);
    let ci = other.with_token(&ops.token("ci", "write", &[]).await);
    ci.put("/v1/snapshots/web", variant(1)).expect(201).await;
    ci.put("/v1/freeze", ()).expect(403).await;

    let frozen = ops.put("/v1/freeze?message=incident%20in%20eu&author=x", ()).expect(200).await;
    assert_eq!((&frozen["changed"], &frozen["freeze"]["author"]), (&json!(true), &json!("ops")));
    for call in [
        ci.put("/v1/snapshots/web?force=true", variant(2)),
        ci.put("/v1/snapshots/new", variant(1)),
        ci.patch("/v1/snapshots/web", file([cluster("b", 1)])),
        ci.delete("/v1/snapshots/web"),
        ci.put("/v1/descriptors/own", crate::descriptors::set(&["Filter"])),
        ops.put("/v1/snapshots/web", variant(2)),
    ] {
        let problem = call.expect_problem(409, r#"by "ops""#).await;
        assert_eq!(problem.kind, "urn:chancery:problem:frozen");
        assert!(problem.detail.contains("incident in eu"), "{problem:?}");
    }
    assert_eq!(ci.get("/v1/freeze").expect(200).await["freeze"], frozen["freeze"]);
    assert_eq!(ci.get("/v1/cluster").expect(200).await["freeze"], frozen["freeze"]);
    other.until_metric("chancery_frozen 1").await;

    let again = ops.put("/v1/freeze?message=other", ()).expect(200).await;
    assert_eq!((&again["changed"], &again["freeze"]), (&json!(false), &frozen["freeze"]));
    assert_eq!(ops.delete("/v1/freeze?message=over").expect(200).await["changed"], true);
    assert_eq!(ops.delete("/v1/freeze").expect(200).await["changed"], false);
    assert_eq!(ci.put("/v1/snapshots/web", variant(2)).parse::<SnapshotWritten>().await.version, 2);
    other.until_metric("chancery_frozen 0").await;

    let trail = ops.get("/v1/audit?identity=ops&limit=2").expect(200).await;
    assert_eq!(column(&trail["entries"], "action"), json!(["freeze.lift", "freeze.set"]));
    assert_eq!(column(&trail["entries"], "message"), json!(["over", "incident in eu"]));
}

#[tokio::test]
async fn a_lift_can_be_held_to_the_freeze_that_was_read() {
    let api = replica().await;
    let freeze = |why: &str| api.put(&format!("/v1/freeze?message={why}"), ());
    let lift = |tag: &str| api.delete("/v1/freeze").header("if-match", tag);
    assert_eq!(api.get("/v1/freeze").send().await.header("etag"), "");
    let first = freeze("first").header("if-none-match", "*").expect(200).await;
    let seen = api.get("/v1/freeze").send().await.header("etag").to_owned();
    assert_eq!(seen, format!("\"{}\"", first["freeze"]["revision"]));
    freeze("again").header("if-none-match", "*").expect(412).await;

    lift(&seen).expect(200).await;
    lift(&seen).expect(412).await;
    let second = freeze("second").expect(200).await["freeze"].clone();
    lift(&seen).expect(412).await;
    assert_eq!(api.get("/v1/cluster").expect(200).await["freeze"], second);
    assert_eq!(lift(&second["revision"].to_string()).expect(200).await["frozen"], false);
}

#[tokio::test]
async fn every_reader_sees_freezes_in_the_audit_trail_and_nothing_else_of_administration() {
    let root = protected(&["a"]).await.remove(0);
    root.put("/v1/freeze?message=incident", ()).expect(200).await;
    let readers =
        [root.holder("all", "read", &[]).await, root.holder("team", "read", &["web"]).await];
    root.delete("/v1/freeze").expect(200).await;
    let asked =
        [(&root, "?action=freeze"), (&readers[0], ""), (&readers[1], "?trail=administration")];
    for (api, query) in asked {
        let trail = api.get(&format!("/v1/audit{query}")).expect(200).await;
        assert_eq!(column(&trail["entries"], "action"), json!(["freeze.lift", "freeze.set"]));
    }
}

#[tokio::test]
async fn what_an_incident_calls_for_passes_a_freeze() {
    let api = protected(&["a"]).await.remove(0);
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    api.put("/v1/snapshots/web", variant(2)).expect(200).await;
    api.put("/v1/freeze", ()).expect(200).await;

    for path in ["/v1/endpoints/a", "/v1/snapshots/web/endpoints/a"] {
        assert!(api.put(path, hosts([1])).parse::<EndpointsWritten>().await.changed);
        let keyed = api.put(path, hosts([2])).header("idempotency-key", path);
        assert!(keyed.parse::<EndpointsWritten>().await.changed);
        api.delete(&format!("{path}?force=true")).expect(200).await;
    }
    assert_eq!(
        api.post("/v1/snapshots/web/rollback", ()).parse::<SnapshotWritten>().await.version,
        3
    );
    api.token("leaked", "write", &[]).await;
    api.delete("/v1/tokens/leaked").expect(200).await;
    api.patch("/v1/cluster", r#"{"preferred_region": null}"#).expect(200).await;

    let same = api.put("/v1/snapshots/web", variant(1)).header("idempotency-key", "sync");
    assert!(!same.parse::<SnapshotWritten>().await.changed);
    let dry: SnapshotWritten = api.put("/v1/snapshots/web?dry_run=true", variant(5)).parse().await;
    assert!(dry.warnings.concat().contains("frozen"), "{dry:?}");
}

#[tokio::test]
async fn a_write_that_was_applied_before_a_freeze_is_still_replayed() {
    let api = replica().await;
    let write = || api.put("/v1/snapshots/web", variant(1)).header("idempotency-key", "k");
    let first = write().expect(201).await;
    api.put("/v1/freeze", r#"{"message": "lost"}"#).expect(422).await;
    api.put("/v1/freeze", ()).expect(200).await;
    assert_eq!(write().expect(201).await, first);
}

#[tokio::test(flavor = "multi_thread")]
async fn no_write_in_flight_is_applied_after_the_freeze() {
    let replicas = Setup::default().cluster(&["a", "b", "c"]).await;
    for round in 0..3 {
        let writer = async |n: usize| {
            let (api, path) = (&replicas[n % 3], format!("/v1/snapshots/s{round}-{n}"));
            let mut last = 0;
            for version in 1..10_000 {
                let answer = api.put(&path, variant(version)).send().await;
                match answer.status {
                    200 | 201 => last = answer.json()["revision"].as_u64().unwrap(),
                    409 => return last,
                    status => panic!("{status}: {}", answer.text()),
                }
            }
            panic!("the freeze never stopped {path}");
        };
        let freezer = async {
            let (api, start) = (&replicas[round], replicas[round].store.view().revision);
            crate::harness::until(async || api.store.view().revision > start + 12).await;
            api.put("/v1/freeze", ()).parse::<FreezeWritten>().await.revision
        };
        let (written, frozen_at) = tokio::join!(join_all((0..12).map(writer)), freezer);
        assert!(
            written.iter().all(|revision| *revision < frozen_at),
            "{written:?} against {frozen_at}"
        );
        replicas[round].delete("/v1/freeze").expect(200).await;
    }
}
