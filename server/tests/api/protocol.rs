//! What all routes share, and those that report status.

use serde_json::json;

use crate::files::{hosts, variant};
use crate::harness::{replica, says, until};

#[tokio::test]
async fn malformed_requests_get_problems_and_write_nothing() {
    let api = replica().await;
    assert!(says(&api.get("/v2/nothing").expect(404).await["detail"], "/v2/nothing"));
    let answer = api.post("/v1/snapshots/web", "").send().await;
    assert_eq!((answer.status, answer.header("content-type")), (405, "application/problem+json"));
    assert!(answer.header("allow").contains("PATCH"));

    for (rest, field) in [
        ("web?dryrun=true", "dryrun"),
        ("web?dry_run=maybe", "dry_run"),
        ("web?dry_run", "dry_run"),
        ("web?dry_run=", "dry_run"),
        ("web?force=", "force"),
        ("web?dry_run=true&dry_run=false", "dry_run"),
        ("web?wait=11m", "wait"),
        ("web?wait=soon", "wait"),
        ("web?format=xml", "format"),
        ("web?message=100%", "query"),
        ("web?message=%FF", "query"),
        ("w%zzb", "path"),
        ("w%FFb", "path"),
    ] {
        let problem = api.put(&format!("/v1/snapshots/{rest}"), variant(1)).expect(400).await;
        assert_eq!(problem["errors"][0]["field"], field, "{rest}: {problem}");
    }
    for rest in [
        "snapshots?limit=0",
        "snapshots/x/versions/one",
        "snapshots/x/versions?after=x",
        "proxies?state=up",
    ] {
        api.get(&format!("/v1/{rest}")).expect(400).await;
    }
    api.delete("/v1/snapshots/web?dry_run=true").expect(400).await;
    assert_eq!(api.store.view().revision, 0);
}

#[tokio::test]
async fn probes_name_blockers_and_metrics_have_bounded_labels() {
    let api = replica().await;
    assert_eq!(api.get("/").expect(200).await["name"], "chancery");
    assert_eq!(api.get("/readyz").send().await.status, 200);
    api.readiness.block("shutting down");
    assert!(says(&api.get("/readyz").expect(503).await["detail"], "shutting down"));
    assert_eq!(api.get("/livez").send().await.status, 200);
    api.readiness.clear("shutting down");
    assert_eq!(api.call("HEAD", "/readyz", ()).send().await.status, 200);

    let cluster = api.get("/v1/cluster").expect(200).await;
    assert_eq!(
        [&cluster["leader"], &cluster["members"][0]["name"], &cluster["members"][0]["role"]],
        ["a", "a", "leader"]
    );

    api.put("/v1/snapshots/made-up", variant(1)).expect(201).await;
    api.call("MADEUP", "/made-up", ()).expect(404).await;
    let metrics = api.metrics().await;
    for line in [
        r#"chancery_http_request_duration_seconds_count{method="PUT",route="/v1/snapshots/{name}",status="201"} 1"#,
        r#"chancery_http_request_duration_seconds_count{method="other",route="unmatched",status="404"} 1"#,
        r#"chancery_writes_shed_total{class="endpoints"} 0"#,
        "chancery_writes_queued 0",
    ] {
        assert!(metrics.lines().any(|sample| sample == line), "{line} is not in {metrics}");
    }
    assert!(!metrics.to_lowercase().contains("made"));
}

/// No feed runs here, so the replica's xDS side never has a revision, and a wait ends only by time or shutdown.
#[tokio::test]
async fn a_wait_holds_no_write_slot_and_ends_at_shutdown() {
    let api = replica().await;
    let behind = json!({"live": false, "synced": 0, "lacking": 1, "pending": [], "rejected": [], "unreachable": [], "behind": ["a"]});
    assert_eq!(
        api.put("/v1/endpoints/a?wait=10ms", hosts([1])).expect(200).await["delivery"],
        behind
    );
    api.get("/v1/snapshots/web/delivery").expect(404).await;
    let settled =
        json!({"live": true, "synced": 0, "pending": [], "rejected": [], "unreachable": []});
    assert_eq!(
        api.get("/v1/snapshots/web/delivery?revision=0&wait=10m&min_proxies=0").expect(200).await,
        settled
    );

    let waiting = tokio::spawn(api.put("/v1/snapshots/web?wait=10m", variant(1)).expect(201));
    until(async || api.get("/v1/snapshots/web").send().await.status == 200).await;
    api.until_metric("chancery_writes_queued 0").await;
    assert_eq!(api.get("/v1/snapshots/web/delivery").expect(200).await, behind);
    assert!(!waiting.is_finished());
    api.readiness.block("shutting down");
    assert_eq!(waiting.await.unwrap()["delivery"], behind);
    assert_eq!(
        api.get("/v1/proxies").expect(200).await,
        json!({"proxies": [], "unreachable": [], "next": null})
    );
}
