use serde_json::json;

use crate::files::{BOOTSTRAP, hosts, variant};
use crate::harness::{column, replica, says};

#[tokio::test]
async fn own_and_shared_endpoints_are_written_read_patched_and_deleted() {
    let api = replica().await;
    for base in ["/v1/snapshots/web/endpoints", "/v1/endpoints"] {
        let (a, b) = (format!("{base}/a"), format!("{base}/outbound%7C80%7C%7Cb"));
        api.get(&a).expect(404).await;
        api.delete(&a).expect(404).await;
        let written = api.put(&a, hosts([1, 2])).expect(200).await;
        assert_eq!([&written["service"], &written["changed"]], [&json!("a"), &json!(true)]);
        api.patch(&b, "add: ['127.0.0.1:7']").expect(200).await;

        let read = api.get(&a).send().await;
        let etag = read.header("etag");
        assert_eq!(
            (etag, &read.json()["cluster_name"]),
            (&*format!("\"{}\"", written["revision"]), &json!("a"))
        );
        for again in [
            api.put(&a, read.body.clone()),
            api.put(&a, read.body.clone()).header("if-match", etag),
        ] {
            let again = again.expect(200).await;
            assert_eq!(
                [&again["changed"], &again["revision"]],
                [&json!(false), &written["revision"]]
            );
        }

        let patch = "{add: ['127.0.0.1:3', '[::1]:4'], remove: ['127.0.0.1:1']}";
        assert_eq!(
            api.patch(&a, patch).header("if-match", etag).expect(200).await["changed"],
            true
        );
        assert_eq!(api.patch(&a, patch).expect(200).await["changed"], false);
        api.put(&a, hosts([5])).header("if-match", etag).expect(412).await;
        api.put(&a, hosts([5])).header("if-none-match", "*").expect(412).await;

        let page = api.get(&format!("{base}?limit=1")).expect(200).await;
        assert_eq!((column(&page["endpoints"], "hosts"), &page["next"]), (json!([3]), &json!("a")));
        let page = api.get(&format!("{base}?after=a")).expect(200).await;
        assert_eq!(
            (column(&page["endpoints"], "service"), &page["next"]),
            (json!(["outbound|80||b"]), &json!(null))
        );
        assert_eq!(api.delete(&b).expect(200).await["deleted"], true);
        api.get(&b).expect(404).await;
    }
    api.get("/v1/snapshots/other/endpoints/a").expect(404).await;
}

#[tokio::test]
async fn bad_endpoints_are_refused() {
    let api = replica().await;
    api.put("/v1/endpoints/a", "cluster_name: b").expect(422).await;
    api.put("/v1/endpoints/a", hosts([1]).replace(":1}", ":70000}")).expect(422).await;
    api.put("/v1/endpoints/a", "").expect(400).await;
    api.patch("/v1/endpoints/a", "add: [no-port]").expect(422).await;
    api.put("/v1/endpoints/a?dry_run=true", hosts([1])).expect(400).await;
    for uri in ["/v1/endpoints/@a", "/v1/endpoints/a%0A", "/v1/snapshots/@web/endpoints/a"] {
        api.put(uri, hosts([1])).expect(422).await;
    }
    // An empty snapshot name must not reach the shared scope.
    assert!(api.put("/v1/snapshots//endpoints/a", hosts([1])).send().await.status >= 400);
    assert_eq!(api.store.view().revision, 0);
}

#[tokio::test]
async fn endpoints_stay_out_of_versions_and_warn_when_they_reach_nobody() {
    let api = replica().await;
    let (web, own) = ("/v1/snapshots/web", "/v1/snapshots/web/endpoints/a");
    assert!(says(&api.put(web, variant(1)).expect(201).await["warnings"][0], "has no endpoints"));
    assert_eq!(api.put(own, hosts([1])).expect(200).await["warnings"], json!([]));
    let second = api.put(web, variant(2)).expect(200).await;
    assert_eq!([&second["version"], &second["warnings"]], [&json!(2), &json!([])]);
    api.put(own, hosts([2])).expect(200).await;
    let live = api.get(own).expect(200).await;
    api.post(&format!("{web}/rollback"), "").expect(200).await;
    assert_eq!(api.get(own).expect(200).await, live);

    api.put(web, BOOTSTRAP).expect(200).await;
    assert!(says(&api.put(own, hosts([3])).expect(200).await["warnings"][0], "no cluster"));
    assert!(says(
        &api.patch("/v1/endpoints/app", "add: ['127.0.0.1:1']").expect(200).await["warnings"][0],
        "lifted"
    ));
}
