//! Writing, reading, patching and rolling back snapshots.

use chancery_api::endpoints::EndpointsWritten;
use chancery_api::snapshots::SnapshotWritten;
use chancery_catalog::Settings;
use serde_json::json;

use crate::files::{BOOTSTRAP, cluster, file, hosts, listener, variant};
use crate::harness::{Setup, column, replica, says};

const WEB: &str = "/v1/snapshots/web";

#[tokio::test]
async fn what_is_read_can_be_written_back_unchanged() {
    let api = replica().await;
    let uri =
        format!("{WEB}?author=ann&message=first%0Aof+many&external_cluster=b&external_cluster=a");
    let written = api.put(&uri, BOOTSTRAP).expect(201).await;
    assert_eq!(
        (&written["name"], &written["version"], &written["changed"]),
        (&json!("web"), &json!(1), &json!(true))
    );
    assert!(says(&written["warnings"][0], "admin"));

    let answer = api.get(WEB).send().await;
    let read = answer.json();
    assert_eq!(answer.header("etag"), "\"1\"");
    assert_eq!([&read["hash"], &read["revision"]], [&written["hash"], &written["revision"]]);
    assert_eq!([&read["author"], &read["message"]], ["ann", "first\nof many"]);
    assert_eq!(read["external_clusters"], json!(["a", "b"]));
    assert_eq!(read["resources"].as_array().unwrap().len(), 4);
    assert!(
        chrono::DateTime::parse_from_rfc3339(read["time"].as_str().unwrap()).unwrap().timestamp()
            > 1_700_000_000
    );
    assert_eq!(api.get(&format!("{WEB}/versions/1")).expect(200).await, read);
    assert_eq!(api.get(&format!("{WEB}?stale=true")).expect(200).await, read);

    let yaml = api.get(WEB).header("accept", "application/yaml").send().await;
    assert_eq!(yaml.header("content-type"), "application/yaml");
    assert_eq!(api.get(&format!("{WEB}?format=yaml")).send().await.body, yaml.body);
    for body in [answer.body, yaml.body] {
        let again = api.put(WEB, body).header("content-type", "text/plain").expect(200).await;
        assert_eq!([&again["changed"], &again["version"]], [&json!(false), &json!(1)]);
        assert_eq!(again["revision"], written["revision"]);
    }
    assert_eq!(api.store.view().revision, written["revision"]);
}

#[tokio::test]
async fn bad_input_is_located_and_stores_nothing() {
    let api = replica().await;
    let broken = BOOTSTRAP.replace("connect_timeout", "conect_timeout").replace("10000", "70000");
    let problem = api.put(WEB, broken).expect(422).await;
    assert_eq!(problem["type"], "urn:chancery:problem:invalid");
    assert_eq!(problem["errors"].as_array().unwrap().len(), 2, "{problem}");
    for error in problem["errors"].as_array().unwrap() {
        assert!(
            error["resource"].is_string() && error["field"].is_string() && error["line"].is_u64(),
            "{error}"
        );
    }
    api.put(WEB, "a: [").expect(400).await;
    api.put(WEB, "").expect(400).await;
    api.put(WEB, file([listener("in", 1, "nowhere")])).expect(422).await;
    api.get(WEB).expect(404).await;
    assert_eq!(api.store.view().revision, 0);
}

#[tokio::test]
async fn history_is_paged_compared_bounded_and_rolled_back() {
    let api = Setup {
        settings: Settings { history_limit: 4, ..Settings::default() },
        ..Setup::default()
    }
    .one()
    .await;
    let (rollback, diff) = (format!("{WEB}/rollback"), format!("{WEB}/diff"));
    api.post(&rollback, "").expect(404).await;
    api.put(WEB, variant(1)).expect(201).await;
    api.post(&rollback, "").expect(422).await;
    assert_eq!(api.get(&diff).expect(200).await["changes"][0]["action"], "added");
    let second = api.put(WEB, variant(2)).expect(200).await;
    api.put(WEB, variant(3)).expect(200).await;

    let latest = api.get(&diff).expect(200).await;
    assert_eq!([&latest["from"], &latest["to"], &latest["proxies"]], [2, 3, 0]);
    assert_eq!(
        latest["changes"][0]["fields"],
        json!([{"path": "connect_timeout", "old": "2s", "new": "3s"}])
    );
    assert_eq!(
        api.get(&format!("{diff}?from=3&to=1")).expect(200).await["changes"][0]["fields"][0]["new"],
        "1s"
    );
    api.get(&format!("{diff}?to=9")).expect(404).await;

    let back = api.post(&rollback, "").expect(200).await;
    assert_eq!([&back["version"], &back["hash"]], [&json!(4), &second["hash"]]);
    assert_eq!(api.post(&rollback, "version: 2").expect(200).await["changed"], false);
    assert_eq!(
        api.post(&format!("{rollback}?message=undo"), r#"{"version": 1}"#).expect(200).await["version"],
        5
    );
    for body in [r#"{"verison": 1}"#, r#"{"version": -1}"#, "[2]", "2"] {
        api.post(&rollback, body).expect(422).await;
    }
    api.post(&rollback, "version: 1").expect(404).await;
    api.get(&format!("{WEB}/versions/1")).expect(404).await;

    let page = api.get(&format!("{WEB}/versions?limit=3")).expect(200).await;
    assert_eq!(column(&page["versions"], "version"), json!([5, 4, 3]));
    assert_eq!(column(&page["versions"], "message"), json!(["undo", "Roll back to version 2", ""]));
    let page = api
        .get(&format!("{WEB}/versions?limit=1&after={}", page["next"].as_str().unwrap()))
        .expect(200)
        .await;
    assert_eq!((column(&page["versions"], "version"), &page["next"]), (json!([2]), &json!(null)));
}

#[tokio::test]
async fn a_patch_is_atomic_and_checked_as_a_whole() {
    let api = replica().await;
    api.patch(WEB, variant(1)).expect(404).await;
    api.put(WEB, file([cluster("a", 1), listener("in", 1, "a")])).expect(201).await;
    let remove_a = json!([{"type": "cluster", "name": "a"}]);
    api.patch(WEB, json!({"remove": remove_a}).to_string()).expect(422).await;
    api.patch(WEB, file([listener("same-port", 1, "a")])).expect(422).await;

    let switch =
        json!({"resources": [cluster("b", 1), listener("in", 1, "b")], "remove": remove_a})
            .to_string();
    assert_eq!(api.patch(WEB, switch.clone()).parse::<SnapshotWritten>().await.version, 2);
    assert_eq!(column(&api.get(WEB).expect(200).await["resources"], "name"), json!(["b", "in"]));
    let again: SnapshotWritten = api.patch(WEB, switch).parse().await;
    assert!(
        !again.changed && again.warnings[0].contains("no cluster \"a\" to remove"),
        "{again:?}"
    );
}

#[tokio::test]
async fn guards_preconditions_and_dry_runs_change_nothing() {
    let api = replica().await;
    let first = file([cluster("a", 1), listener("in", 1, "a")]);
    api.put(WEB, first.clone()).header("if-match", "*").expect(412).await;
    let dry = api.put(&format!("{WEB}?dry_run=true"), first.clone()).expect(200).await;
    let real = api.put(WEB, first.clone()).header("if-none-match", "*").expect(201).await;
    assert_eq!(
        [&dry["version"], &dry["hash"], &dry["warnings"]],
        [&real["version"], &real["hash"], &real["warnings"]]
    );

    api.put(WEB, first).header("if-none-match", "*").expect(412).await;
    api.put(WEB, variant(1)).expect_problem(409, "force=true").await;
    let forced = format!("{WEB}?force=true");
    api.put(&forced, variant(1)).header("if-match", "\"2\"").expect_problem(412, "version 1").await;
    api.put(&forced, variant(1)).header("if-match", "one").expect(400).await;
    api.delete(WEB).header("if-match", "2").expect(412).await;
    let dry = api
        .patch(&format!("{forced}&dry_run=true&wait=10m"), "remove: [{type: listener, name: in}]")
        .expect(200)
        .await;
    assert_eq!(
        [&dry["dry_run"], &dry["version"], &dry["proxies"]],
        [&json!(true), &json!(2), &json!(0)]
    );
    assert_eq!(dry["diff"]["draining_listeners"], json!(["in"]));
    assert_eq!(api.store.view().revision, real["revision"]);

    let conditional = api.put(&forced, variant(1)).header("if-match", "1");
    assert_eq!(conditional.parse::<SnapshotWritten>().await.version, 2);
    let revision = api.store.view().revision;
    let dry: SnapshotWritten = api.post(&format!("{WEB}/rollback?dry_run=true"), "").parse().await;
    assert_eq!(dry.version, 3);
    assert_eq!(api.store.view().revision, revision);
}

#[tokio::test]
async fn a_repeated_request_gets_the_first_reply_whatever_happened_since() {
    let api = replica().await;
    let service = "/v1/endpoints/a";
    let requests = [
        ("PUT", WEB, variant(1)),
        ("PUT", WEB, variant(1)),
        ("PATCH", WEB, file([cluster("b", 1)])),
        ("POST", "/v1/snapshots/web/rollback", String::new()),
        ("PUT", service, hosts([1])),
        ("PUT", service, hosts([1])),
        ("PATCH", service, "add: ['127.0.0.1:2']".to_owned()),
        ("DELETE", "/v1/endpoints/a?force=true", String::new()),
        ("DELETE", WEB, String::new()),
    ];
    let send = async |n: usize| {
        let (method, uri, body) = &requests[n];
        api.call(method, uri, body.clone())
            .header("idempotency-key", &format!("key {n}"))
            .send()
            .await
    };
    let mut first = Vec::new();
    for n in 0..requests.len() {
        first.push(send(n).await);
        assert_eq!(
            (first[n].status, first[n].header("idempotent-replayed")),
            (if n == 0 { 201 } else { 200 }, "")
        );
    }
    api.delete(&format!("{WEB}?purge=true")).expect(200).await;
    api.put(WEB, variant(9)).expect(201).await;
    let revision = api.put(service, hosts([9])).parse::<EndpointsWritten>().await.revision;
    for (n, first) in first.iter().enumerate() {
        let again = send(n).await;
        assert_eq!((again.status, again.text()), (first.status, first.text()));
        assert_eq!(
            (again.header("etag"), again.header("idempotent-replayed")),
            (first.header("etag"), "true")
        );
    }

    for (method, uri, body) in [
        ("PUT", WEB, variant(2)),
        ("PATCH", WEB, variant(1)),
        ("PUT", "/v1/snapshots/other", variant(1)),
        ("PUT", "/v1/snapshots/web?force=true", variant(1)),
    ] {
        let problem =
            api.call(method, uri, body).header("idempotency-key", "key 0").expect(422).await;
        assert_eq!(problem["type"], "urn:chancery:problem:key-reused");
    }
    assert_eq!(api.store.view().revision, revision);
}

#[tokio::test]
async fn purging_takes_history_and_own_endpoints_along() {
    let api = replica().await;
    api.delete(WEB).expect(404).await;
    api.put(WEB, variant(1)).expect(201).await;
    api.put(WEB, variant(2)).expect(200).await;
    api.put(&format!("{WEB}/endpoints/a"), hosts([1])).expect(200).await;
    assert_eq!(
        api.delete(&format!("{WEB}?purge=true")).expect(200).await,
        json!({"name": "web", "revision": 4, "deleted": true, "kept_until": null})
    );
    assert!(api.store.view().records.keys().all(|key| key.kind == "audit"));
    api.get(&format!("{WEB}/versions")).expect(404).await;
    assert_eq!(api.put(WEB, variant(2)).expect(201).await["version"], 1);
}

#[tokio::test]
async fn any_node_id_names_a_snapshot_and_lists_are_paged() {
    let api = replica().await;
    let longest = "n".repeat(253);
    for name in ["sidecar~10.0.0.1~a%2Fb", "100%25%20caf%C3%A9+", &longest] {
        api.put(&format!("/v1/snapshots/{name}"), variant(1)).expect(201).await;
        api.get(&format!("/v1/snapshots/{name}/versions/1")).expect(200).await;
    }
    api.put("/v1/endpoints/a", hosts([1])).expect(200).await;
    let page = api.get("/v1/snapshots?limit=2").expect(200).await;
    assert_eq!(column(&page["snapshots"], "name"), json!(["100% café+", longest]));
    assert_eq!([&page["next"], &page["snapshots"][0]["resources"]], [&json!(longest), &json!(1)]);
    let page = api.get(&format!("/v1/snapshots?limit=99999&after={longest}")).expect(200).await;
    assert_eq!(
        (column(&page["snapshots"], "name"), &page["next"]),
        (json!(["sidecar~10.0.0.1~a/b"]), &json!(null))
    );

    let long = "m".repeat(4097);
    for rest in [
        &format!("{longest}n"),
        "a%00b",
        "a%1B",
        "@compiled",
        "x?author=a%0Ab",
        &format!("x?message={long}"),
    ] {
        api.put(&format!("/v1/snapshots/{rest}"), variant(1)).expect(422).await;
    }
    api.put(WEB, variant(1)).header("idempotency-key", &long).expect(422).await;
    api.get("/v1/snapshots/@compiled").expect(404).await;
}

#[tokio::test]
async fn a_full_store_refuses_growth_and_says_why() {
    let api = Setup { quota_bytes: Some(20_000), ..Setup::default() }.one().await;
    api.put(WEB, variant(1)).expect(201).await;
    api.put("/v1/endpoints/a", hosts(1..=20_000)).expect_problem(507, "--quota-bytes").await;
    api.delete(WEB).expect(200).await;
}
