//! Snapshots that are composed from layers and patches.

mod refusals;
mod rollouts;
mod versions;

use chancery_api::snapshots::{Snapshot, SnapshotList, SnapshotWritten};
use chancery_proto::Kind;
use serde_json::{Value, json};

use crate::files::{cluster, listener};
use crate::harness::{Replica, replica};

fn uri(name: &str) -> String {
    format!("/v1/snapshots/{}", name.replace('/', "%2F"))
}

fn layer(resources: impl IntoIterator<Item = Value>) -> String {
    json!({"layer": true, "resources": Vec::from_iter(resources)}).to_string()
}

/// A listener, and the cluster `app` that it sends to.
fn base(timeout: u32) -> String {
    layer([listener("in", 10000, "app"), cluster("app", timeout)])
}

fn user(layers: &[&str], resources: impl IntoIterator<Item = Value>) -> String {
    json!({"layers": layers, "resources": Vec::from_iter(resources)}).to_string()
}

fn patching(merge: Value) -> String {
    json!({"layers": ["base"], "patches": [{"target": {"type": "cluster", "name": "app"}, "merge": merge}]}).to_string()
}

/// The route table `web`, with one virtual host.
fn table(host: &str, domain: &str, cluster: &str) -> Value {
    let routes = json!([{"match": {"prefix": "/"}, "route": {"cluster": cluster}}]);
    json!({"@type": Kind::Route.type_url(), "name": "web", "virtual_hosts": [{"name": host, "domains": [domain], "routes": routes}]})
}

fn team(name: &str, domain: &str) -> String {
    layer([cluster(name, 1), table(name, domain, name)])
}

async fn served(api: &Replica, name: &str) -> Snapshot {
    api.snapshot(&format!("{}?resolved=true", uri(name))).await
}

fn named<'a>(snapshot: &'a Snapshot, name: &str) -> &'a Value {
    snapshot.resources.iter().find(|resource| resource["name"] == name).unwrap_or(&Value::Null)
}

async fn timeout(api: &Replica, name: &str) -> Value {
    named(&served(api, name).await, "app")["connect_timeout"].clone()
}

/// `plain` inherits `app`, `patched` patches it, and `own` replaces it.
async fn fleet(api: &Replica) {
    api.write(&uri("base"), base(1)).await;
    api.write(&uri("plain"), user(&["base"], [])).await;
    api.write(&uri("patched"), patching(json!({"alt_stat_name": "x"}))).await;
    api.write(&uri("own"), user(&["base"], [cluster("app", 9)])).await;
}

#[tokio::test]
async fn one_write_of_a_base_gives_every_user_a_version() {
    let api = replica().await;
    fleet(&api).await;
    let planned = api.put(&format!("{}?dry_run=true", uri("base")), base(2)).expect(200).await;
    assert_eq!(
        planned["diff"]["changes"][0]["fields"],
        json!([{"path": "connect_timeout", "old": "1s", "new": "2s"}])
    );
    assert_eq!(planned["diff"]["changes"].as_array().unwrap().len(), 1);

    let write = || {
        api.put(&format!("{}?message=slower", uri("base")), base(2)).header("idempotency-key", "k")
    };
    let reply = write().expect(200).await;
    let users = json!([
        {"name": "own", "version": 2, "changed": false},
        {"name": "patched", "version": 2, "changed": true},
        {"name": "plain", "version": 2, "changed": true},
    ]);
    assert_eq!((&reply["snapshots"], &planned["snapshots"]), (&users, &users));
    assert_eq!(write().expect(200).await["snapshots"][2], users[2]);
    for (name, expected) in [("plain", "2s"), ("patched", "2s"), ("own", "9s")] {
        let snapshot = served(&api, name).await;
        assert_eq!(named(&snapshot, "app")["connect_timeout"], expected);
        assert_eq!(snapshot.version.revision, reply["revision"]);
        assert_eq!(snapshot.version.message, "Layer base version 2: slower");
    }
    assert_eq!(named(&served(&api, "patched").await, "app")["alt_stat_name"], "x");
    assert!(!api.write(&uri("base"), base(2)).await.changed);

    let listed: SnapshotList = api.get("/v1/snapshots").parse().await;
    let rows: Vec<_> =
        listed.snapshots.iter().map(|row| (&*row.name, row.layer, row.resources)).collect();
    assert_eq!(
        rows,
        [("base", true, 2), ("own", false, 2), ("patched", false, 2), ("plain", false, 2)]
    );
    let users: SnapshotList = api.get("/v1/snapshots/base/users?after=own").parse().await;
    assert_eq!(
        users.snapshots.iter().map(|row| &row.name).collect::<Vec<_>>(),
        ["patched", "plain"]
    );
}

#[tokio::test]
async fn a_change_of_a_base_writes_nothing_for_those_that_inherit_it() {
    let api = replica().await;
    api.write(&uri("base"), base(1)).await;
    for n in 0..30 {
        api.write(&uri(&format!("node-{n}")), user(&["base"], [cluster("local", n + 1)])).await;
    }
    let before = api.store.view();
    api.write(&uri("base"), base(2)).await;
    let after = api.store.view();
    let written = chancery_catalog::layout::changes(&before.records, &after.records);
    assert!(written.map(|(key, ..)| key).all(|key| !key.name.starts_with("node-")));
    assert_eq!(timeout(&api, "node-7").await, "2s");
}

#[tokio::test]
async fn teams_add_hosts_to_whichever_table_is_served() {
    let api = replica().await;
    api.write(&uri("base"), layer([cluster("app", 1), table("default", "*", "app")])).await;
    api.write(&uri("teams/a"), team("a", "a.example")).await;
    api.write(&uri("edge"), user(&["base", "teams/*"], [])).await;
    api.write(&uri("other"), user(&["base", "teams/*"], [table("mine", "mine.example", "app")]))
        .await;
    let hosts = async |name| {
        let snapshot = served(&api, name).await;
        crate::harness::column(&named(&snapshot, "web")["virtual_hosts"], "name")
    };
    let added = api.write(&uri("teams/b"), team("b", "b.example")).await;
    assert!(added.snapshots.unwrap().iter().all(|user| user.changed));
    assert_eq!(
        (hosts("edge").await, hosts("other").await),
        (json!(["default", "a", "b"]), json!(["mine", "a", "b"]))
    );
    let origins = api.get("/v1/snapshots/other?resolved=true").expect(200).await["origins"].take();
    assert_eq!(origins[0], json!({"type": "cluster", "name": "a", "from": "teams/a"}));
    assert_eq!(
        origins[3],
        json!({"type": "route", "name": "web", "from": "other", "hosts_from": ["teams/a", "teams/b"]})
    );

    api.delete(&uri("teams/a")).expect_problem(409, "in use").await;
    api.delete(&format!("{}?force=true", uri("teams/a"))).expect(200).await;
    assert_eq!(
        (hosts("edge").await, hosts("other").await),
        (json!(["default", "b"]), json!(["mine", "b"]))
    );
    api.post(&format!("{}/undelete", uri("teams/a")), "").expect(200).await;
    assert_eq!(
        (hosts("edge").await, hosts("other").await),
        (json!(["default", "a", "b"]), json!(["mine", "a", "b"]))
    );
}

#[tokio::test]
async fn what_was_written_reads_back_without_its_secrets_and_can_be_written_again() {
    let api = replica().await;
    let secret = |text| json!({"@type": Kind::Secret.type_url(), "name": "s", "generic_secret": {"secret": {"inline_string": text}}});
    api.write(&uri("base"), layer([secret("hunter1")])).await;
    let patch = json!({"target": {"type": "secret"}, "merge": {"generic_secret": {"secret": {"inline_string": "hunter2"}}}});
    let file = json!({"layers": ["base"], "resources": [cluster("a", 1)], "patches": [patch]});
    let planned =
        api.put(&format!("{}?dry_run=true", uri("web")), file.to_string()).expect(200).await;
    api.write(&uri("web"), file.to_string()).await;
    for name in ["base", "web"] {
        let read = api.get(&uri(name)).send().await.text();
        assert!(read.contains("[redacted]") && !read.contains("hunter"), "{read}");
        assert!(!api.write(&uri(name), read).await.changed);
    }
    let others = [
        planned.to_string(),
        api.get("/v1/snapshots/web/diff").send().await.text(),
        json!(served(&api, "web").await).to_string(),
    ];
    assert!(others.iter().all(|reply| !reply.contains("hunter")), "{others:?}");
    let revealed = api.snapshot("/v1/snapshots/web?resolved=true&reveal=true").await;
    assert_eq!(*named(&revealed, "s"), secret("hunter2"));

    let patched: SnapshotWritten =
        api.patch(&uri("web"), crate::files::file([cluster("b", 1)])).parse().await;
    let written = api.snapshot(&uri("web")).await;
    assert_eq!((patched.version, written.resources.len(), written.patches.len()), (2, 2, 1));
    api.patch(&uri("web"), "layers: []").expect_problem(422, "PUT").await;
}

#[tokio::test]
async fn inherited_clusters_count_as_users_of_live_endpoints() {
    let api = replica().await;
    fleet(&api).await;
    let reply =
        api.put("/v1/snapshots/plain/endpoints/app", crate::files::hosts([80])).send().await.json();
    assert_eq!(reply["warnings"], json!([]));
    api.delete("/v1/snapshots/plain/endpoints/app").expect_problem(409, "without hosts").await;
    api.put("/v1/snapshots/base/endpoints/app", crate::files::hosts([80]))
        .expect_problem(422, "layer")
        .await;
}
