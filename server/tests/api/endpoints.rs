//! Live endpoints: a snapshot's own, and the shared ones.

use chancery_api::audit::AuditList;
use chancery_api::endpoints::EndpointsWritten;
use chancery_api::snapshots::SnapshotWritten;
use serde_json::json;

use crate::files::{BOOTSTRAP, cluster, file, hosts, variant};
use crate::harness::{column, replica};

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
async fn the_list_counts_the_hosts_that_may_take_traffic() {
    let api = replica().await;
    let host = |(port, health): (u16, &str)| {
        let address = json!({"socket_address": {"address": "127.0.0.1", "port_value": port}});
        json!({"endpoint": {"address": address}, "health_status": health})
    };
    for (service, states) in
        [("down", ["UNHEALTHY", "DRAINING", "TIMEOUT"]), ("up", ["UNKNOWN", "HEALTHY", "DEGRADED"])]
    {
        let hosts: Vec<_> = (1..).zip(states).map(host).collect();
        let body = json!({"endpoints": [{"lb_endpoints": hosts}]}).to_string();
        api.put(&format!("/v1/endpoints/{service}"), body).expect(200).await;
    }
    let list = api.get("/v1/endpoints").expect(200).await;
    let counts = ["hosts", "healthy"].map(|field| column(&list["endpoints"], field));
    assert_eq!(counts, [json!([3, 3]), json!([0, 3])]);
}

#[tokio::test]
async fn bad_endpoints_are_refused() {
    let api = replica().await;
    api.put("/v1/endpoints/a", "cluster_name: b").expect(422).await;
    api.put("/v1/endpoints/a", hosts([1]).replace(":1}", ":70000}")).expect(422).await;
    api.put("/v1/endpoints/a", "").expect(400).await;
    api.patch("/v1/endpoints/a", "add: [no-port]").expect(422).await;
    api.put("/v1/endpoints/a?dryrun=true", hosts([1])).expect(400).await;
    api.put("/v1/endpoints/a?dry_run=true", hosts([1])).expect(200).await;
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
    let first: SnapshotWritten = api.put(web, variant(1)).expect_as(201).await;
    assert!(first.warnings[0].contains("has no endpoints"), "{first:?}");
    assert_eq!(api.put(own, hosts([1])).expect(200).await["warnings"], json!([]));
    let second: SnapshotWritten = api.put(web, variant(2)).parse().await;
    assert!(second.version == 2 && second.warnings.is_empty(), "{second:?}");
    api.put(own, hosts([2])).expect(200).await;
    let live = api.get(own).expect(200).await;
    api.post(&format!("{web}/rollback"), "").expect(200).await;
    assert_eq!(api.get(own).expect(200).await, live);

    api.put(web, BOOTSTRAP).expect(200).await;
    for (call, words) in [
        (api.put(own, hosts([3])), "no cluster"),
        (api.patch("/v1/endpoints/app", "add: ['127.0.0.1:1']"), "lifted"),
    ] {
        let written: EndpointsWritten = call.parse().await;
        assert!(written.warnings[0].contains(words), "{written:?}");
    }
}

#[tokio::test]
async fn a_service_is_used_only_where_a_cluster_names_it() {
    let api = replica().await;
    let user = |name: &str, service: &str| {
        let mut cluster = cluster(name, 1);
        cluster["eds_cluster_config"]["service_name"] = service.into();
        cluster
    };
    // The service has more users than most of these have clusters.
    let snapshots = [
        ("first", vec![user("a", "db")], true),
        ("last", vec![user("z", "db")], true),
        ("same-name", vec![user("a", "other")], false),
        ("many", vec![user("a", "other"), user("m", "db"), user("z", "other")], true),
    ];
    for (name, clusters, _) in snapshots.clone() {
        api.put(&format!("/v1/snapshots/{name}"), file(clusters)).expect(201).await;
    }
    for (name, _, is_used) in snapshots {
        let path = format!("/v1/snapshots/{name}/endpoints/db");
        let written: EndpointsWritten = api.put(&path, hosts([1])).parse().await;
        assert_eq!(written.warnings.is_empty(), is_used, "{name}: {written:?}");
    }
}

const OWN: &str = "/v1/snapshots/web/endpoints/a";
const SHARED: &str = "/v1/endpoints/a";

fn forced(path: &str) -> String {
    format!("{path}?force=true")
}

#[tokio::test]
async fn hiding_shared_hosts_needs_force() {
    let api = replica().await;
    // With nothing to remove it leaves nothing, which would hide the hosts that come next.
    assert!(!api.patch(OWN, "remove: '127.0.0.1:1'").parse::<EndpointsWritten>().await.changed);
    api.put(SHARED, hosts([1, 2])).expect(200).await;
    api.patch(OWN, "add: '127.0.0.1:3'").expect(409).await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    for (request, hidden) in [
        (api.patch(OWN, "add: '127.0.0.1:3'"), "(127.0.0.1:1, 127.0.0.1:2)"),
        (api.patch(OWN, "remove: '127.0.0.1:1'"), "(127.0.0.1:1, 127.0.0.1:2)"),
        (api.put(OWN, hosts([1, 3])), "(127.0.0.1:2)"),
        (api.put(OWN, hosts([3])).header("idempotency-key", "k"), "(127.0.0.1:1, 127.0.0.1:2)"),
    ] {
        assert_eq!(request.expect_problem(409, hidden).await.kind, "urn:chancery:problem:guard");
    }
    api.get(OWN).expect(404).await;

    api.put(OWN, hosts([1, 2, 3])).expect(200).await;
    api.delete(OWN).expect(200).await;
    api.patch(&forced(OWN), "add: '127.0.0.1:3'").expect(200).await;
    // What is hidden already needs no second decision.
    api.patch(OWN, "add: '127.0.0.1:4'").expect(200).await;
    api.put(OWN, hosts([5])).expect(200).await;
}

#[tokio::test]
async fn the_guard_holds_and_the_warnings_return_after_a_huge_write() {
    let api = replica().await;
    api.put(OWN, hosts([1])).expect(200).await;
    let names = (0..10_000).map(|n| format!("c{n}")).chain(["a".to_owned()]);
    api.put("/v1/snapshots/web", file(names.map(|name| cluster(&name, 1)))).expect(201).await;
    tokio::join!(
        api.put("/v1/endpoints/other", hosts([1])).expect(200),
        api.put(OWN, hosts([])).expect_problem(409, "without hosts in snapshot \"web\""),
    );
    let written: EndpointsWritten = api.put("/v1/endpoints/other", hosts([2])).parse().await;
    assert!(written.warnings[0].contains("no cluster"), "{written:?}");
}

#[tokio::test]
async fn emptying_a_service_in_use_needs_force() {
    let api = replica().await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    for path in [OWN, SHARED] {
        let emptying = |path: &str| {
            [api.put(path, hosts([])), api.patch(path, "remove: '127.0.0.1:1'"), api.delete(path)]
        };
        for (plain, with_force) in emptying(path).into_iter().zip(emptying(&forced(path))) {
            api.put(path, hosts([1])).expect(200).await;
            plain.expect_problem(409, "without hosts in snapshot \"web\"").await;
            assert!(with_force.parse::<EndpointsWritten>().await.changed);
        }
    }

    // Shared hosts that no snapshot gets may go, and so may a snapshot's own while shared ones take over.
    api.put(OWN, hosts([1])).expect(200).await;
    for emptying in [api.put(SHARED, hosts([])), api.delete(SHARED)] {
        api.put(SHARED, hosts([2])).expect(200).await;
        emptying.expect(200).await;
        api.delete(OWN).expect(409).await;
    }
    api.put(SHARED, hosts([2])).expect(200).await;
    api.delete(OWN).expect(200).await;
    api.put("/v1/snapshots/web", BOOTSTRAP).expect(200).await;
    api.put("/v1/snapshots/b?external_cluster=a", BOOTSTRAP).expect(201).await;
    api.delete(SHARED).expect(409).await;
    api.delete("/v1/snapshots/b").expect(200).await;
    api.delete(SHARED).expect(200).await;
}

#[tokio::test]
async fn the_audit_trail_names_the_hosts() {
    let api = replica().await;
    let many = |from: u16| -> Vec<String> {
        (from..from + 50)
            .map(|port| format!("[fd00:1111:2222:3333:4444:5555:6666:7777]:{port}"))
            .collect()
    };
    let heavier = |port: u16| json!({"address": "127.0.0.1", "port": port, "weight": 2});
    let mixed = json!({"add": ["127.0.0.1:3", heavier(2)], "remove": "127.0.0.1:1"});
    let mut all_three = json!({"add": many(20000), "remove": many(10000)});
    all_three["add"].as_array_mut().unwrap().push(heavier(3));
    for (request, message) in [
        (api.put(SHARED, hosts([1, 2])), "Set to 127.0.0.1:1, 127.0.0.1:2"),
        (
            api.patch(SHARED, mixed.to_string()),
            "Added 127.0.0.1:3. Removed 127.0.0.1:1. Changed 127.0.0.1:2",
        ),
        (api.patch(SHARED, json!({"add": many(10000)}).to_string()), ":10002 and 47 more"),
        (api.patch(SHARED, all_three.to_string()), ":10000 and 49 more. Changed 127.0.0.1:3"),
        (api.put(SHARED, hosts([9])).header("idempotency-key", "k"), "Set to 127.0.0.1:9"),
        (api.delete(SHARED), "Removed 127.0.0.1:9"),
    ] {
        request.expect(200).await;
        let audit: AuditList = api.get("/v1/audit?limit=1").parse().await;
        assert!(audit.entries[0].message.ends_with(message), "{audit:?}");
    }
}

#[tokio::test]
async fn an_expiry_that_proxies_do_not_get_is_pointed_out() {
    let api = replica().await;
    api.put("/v1/snapshots/web", variant(1)).expect(201).await;
    let written: EndpointsWritten =
        api.put(SHARED, "policy: {endpoint_stale_after: 5s}").parse().await;
    assert!(written.warnings[0].contains("endpoint_stale_after is not sent"), "{written:?}");
}
