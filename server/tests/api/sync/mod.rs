//! Syncing files: one transaction, and its plan.

mod owners;
mod tokens;

use chancery_api::audit::AuditList;
use chancery_api::sync::Synced;
use serde_json::{Value, json};

use crate::files::{cluster, listener};
use crate::harness::{Call, Replica, column, protected, replica};
use crate::watch::Events;

const GATEWAY: &str = "
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: chancery}
spec: {controllerName: chancery/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec: {gatewayClassName: chancery, listeners: [{name: http, protocol: HTTP, port: 8080}]}
";

const SLICE: &str = "
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: cart, namespace: shop, labels: {kubernetes.io/service-name: cart}}
addressType: IPv4
ports: [{port: 8000}]
endpoints: [{addresses: [127.0.0.1]}]
";

fn service(name: &str, port: u32) -> String {
    format!(
        "apiVersion: v1\nkind: Service\nmetadata: {{name: {name}, namespace: shop}}\nspec: {{ports: [{{port: {port}}}]}}\n"
    )
}

fn plain(name: &str, timeout: u32) -> String {
    json!({"name": name, "resources": [cluster("a", timeout)]}).to_string()
}

fn layer(name: &str, resources: impl IntoIterator<Item = Value>) -> String {
    json!({"name": name, "layer": true, "resources": Vec::from_iter(resources)}).to_string()
}

fn base(timeout: u32) -> String {
    layer("base", [listener("in", 10000, "app"), cluster("app", timeout)])
}

fn user(name: &str) -> String {
    json!({"name": name, "layers": ["base", "teams/*"]}).to_string()
}

/// The files are named `0.yaml`, `1.yaml` and so on. `query` starts with the owner.
fn sync(api: &Replica, query: &str, files: &[String]) -> Call {
    let file = |(index, content)| json!({"name": format!("{index}.yaml"), "content": content});
    let files: Value = files.iter().enumerate().map(file).collect();
    api.post(&format!("/v1/sync?owner={query}"), json!({"files": files}).to_string())
}

/// As `ACTION NAME`, with a `!` for drift.
async fn changes(call: Call) -> Vec<String> {
    let synced: Synced = call.parse().await;
    let lines = synced.changes.iter();
    lines
        .map(|it| format!("{} {}{}", it.action, it.name, if it.drifted { "!" } else { "" }))
        .collect()
}

fn everything(n: u32) -> Vec<String> {
    vec![
        base(n),
        user("edge"),
        plain("solo", n),
        GATEWAY.into(),
        service("cart", 80 + n),
        SLICE.into(),
    ]
}

#[tokio::test]
async fn all_kinds_are_one_transaction_and_one_audit_entry() {
    let api = replica().await;
    let before = api.store.view().revision;
    let first = sync(&api, "git", &everything(1)).expect(200).await;
    assert_eq!((&first["counts"]["created"], &first["revision"]), (&json!(7), &json!(before + 1)));
    api.get("/v1/snapshots/%40gateway%2Fshop%2Fedge").expect(200).await;
    assert_eq!(sync(&api, "git", &everything(1)).expect(200).await["changed"], false);

    let plan = sync(&api, "git&dry_run=true", &everything(2)).expect(200).await;
    assert_eq!(column(&plan["changes"], "name"), json!(["base", "solo", "service/shop/cart"]));
    let timeout = json!([{"path": "connect_timeout", "old": "1s", "new": "2s"}]);
    assert_eq!(plan["changes"][1]["diff"]["changes"][0]["fields"], timeout);
    assert_eq!(plan["indirect_diff"]["changes"][0]["fields"], timeout);
    assert_eq!(plan["changes"][2]["fields"][0]["new"], 82);

    let mut broken = everything(2);
    broken[0] = layer("base", [listener("in", 10000, "missing")]);
    let refusal = sync(&api, "git", &broken).expect_problem(422, "missing").await;
    assert_eq!(
        (refusal.errors[0].file.as_deref(), refusal.errors[0].line),
        (Some("0.yaml"), Some(1))
    );
    sync(&api, "git", &everything(2)).header("if-match", "99").expect(412).await;
    assert_eq!(api.store.view().revision, before + 1);

    let seen = plan["owner_revision"].to_string();
    sync(&api, "git&message=slower", &everything(2)).header("if-match", &seen).expect(200).await;
    let audit: AuditList = api.get("/v1/audit?action=sync").parse().await;
    assert_eq!((audit.entries.len(), audit.entries[0].changes.len()), (2, 3));
    assert_eq!(audit.entries[0].message, "3 changed, 4 unchanged: slower");
    let audit = api.get("/v1/audit?snapshot=solo").expect(200).await;
    assert_eq!(column(&audit["entries"], "version"), json!([2, 1]));
}

#[tokio::test]
async fn every_bad_file_is_named_at_once() {
    let api = replica().await;
    let two = format!("{}\n---\n{}", plain("a", 1), plain("b", 1));
    let files = [
        "resources: []",
        "# nothing",
        "a: [",
        &two,
        "\nname: '@x'",
        "name: x\nresorces: []",
        "apiVersion: v1",
    ];
    let refusal: Value = sync(&api, "git", &files.map(String::from)).send().await.json();
    let names: Value = (0..files.len()).map(|n| format!("{n}.yaml")).collect();
    assert_eq!(column(&refusal["errors"], "file"), names);
    assert_eq!(column(&refusal["errors"], "line").as_array().unwrap()[3..6], [3, 2, 2]);
    api.post("/v1/sync?owner=git", "{}").expect_problem(422, "files").await;
    sync(&api, "", &[plain("a", 1)]).expect_problem(422, "owner").await;
    sync(&api, "git&check=true", &[plain("a", 1)]).expect_problem(400, "dry_run").await;
}

#[tokio::test]
async fn a_repeat_gets_a_short_reply_and_a_freeze_stops_only_changes() {
    let api = replica().await;
    let fleet =
        |n| Vec::from_iter((0..150).map(|index| user(&format!("node-{index}"))).chain([base(n)]));
    let keyed = || sync(&api, "git", &fleet(1)).header("idempotency-key", "k").parse::<Synced>();
    let (first, again) = (keyed().await, keyed().await);
    assert_eq!((first.changes.len(), again.changes.len()), (151, 100));
    assert_eq!((first.counts, first.revision), (again.counts, again.revision));

    let before = api.store.view();
    assert_eq!(sync(&api, "git", &fleet(2)).parse::<Synced>().await.indirect, 150);
    let after = api.store.view();
    let mut written = chancery_catalog::layout::changes(&before.records, &after.records);
    assert!(written.all(|(key, ..)| !key.name.starts_with("node-")));

    api.put("/v1/freeze", "").expect(200).await;
    sync(&api, "git", &fleet(2)).expect(200).await;
    sync(&api, "git", &fleet(3)).expect_problem(409, "frozen").await;
    let plan: Synced = sync(&api, "git&dry_run=true", &fleet(3)).parse().await;
    assert!(plan.warnings[0].contains("frozen"));
}

#[tokio::test]
async fn one_layer_leads_and_what_was_undone_is_not_released_by_a_repeat() {
    let api = replica().await;
    let files = |n, m| [base(n), layer("teams/a", [cluster("a", m)]), user("edge")];
    sync(&api, "git", &files(1, 1)).expect(200).await;
    for _ in 0..2 {
        let staged = sync(&api, "git&rollout=1&wait=0", &files(2, 2)).expect(200).await;
        assert_eq!(staged["rollouts"], json!([{"name": "base", "version": 2}]));
        assert_eq!(staged["delivery"]["live"], false);
    }
    let delivery = || api.get("/v1/sync/delivery?owner=git&min_proxies=0").expect(200);
    assert_eq!(delivery().await["live"], false);
    api.post("/v1/snapshots/base/rollout/abort", "").expect(200).await;
    assert_eq!(delivery().await["rejected"].as_array().unwrap().len(), 2);
    sync(&api, "git", &files(2, 2)).expect_problem(409, "was undone").await;
    let mended = sync(&api, "git", &files(2, 3)).expect(200).await;
    assert_eq!(mended["rollouts"], json!([{"name": "base", "version": 4}]));

    api.post("/v1/snapshots/base/rollout/abort", "").expect(200).await;
    let reverted = sync(&api, "git", &[base(1), user("edge")]).expect(200).await;
    assert_eq!((&reverted["changed"], &reverted["undone"]), (&json!(false), &json!([])));
}

#[tokio::test]
async fn files_may_name_a_live_secret() {
    let api = replica().await;
    let files = [
        json!({"name": "plain", "resources": [crate::secrets::user("tls")]}).to_string(),
        layer("base", [crate::secrets::user("tls")]),
        user("composed"),
    ];
    sync(&api, "ci", &files).expect_problem(422, "no live secret").await;
    crate::secrets::share(&api, "").await;
    assert_eq!(changes(sync(&api, "ci", &files)).await.len(), 3);
}

#[tokio::test]
async fn a_watcher_gets_one_event_with_the_names_that_its_token_covers() {
    let root = protected(&["a"]).await.remove(0);
    let shop = root.holder("shop", "read", &["shop"]).await;
    let (mut all, mut own) =
        (Events::open(root.get("/v1/watch")).await, Events::open(shop.get("/v1/watch")).await);
    for (timeout, other) in [(1, 1), (1, 2), (2, 2)] {
        sync(&root, "ci", &[base(timeout), user("shop-eu"), plain("other", other)])
            .expect(200)
            .await;
    }
    let first = all.next().await.unwrap();
    assert_eq!(
        (&first["action"], first["names"].as_array().map(Vec::len)),
        (&json!("sync"), Some(3))
    );
    assert_eq!(own.next().await.unwrap()["names"], json!(["shop-eu"]));
    // The second sync is none of its business, and the third changes its base.
    let inherited = own.next().await.unwrap();
    assert_eq!(
        (inherited["revision"].as_u64(), &inherited["names"]),
        (Some(root.store.view().revision), &Value::Null)
    );
}
