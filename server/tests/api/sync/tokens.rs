//! What `read` tokens and limited ones may do.

use chancery_api::tokens::TokenCreated;
use chancery_proto::Kind;
use serde_json::json;

use super::{base, changes, everything, layer, plain, service, sync, user};
use crate::files::cluster;
use crate::harness::{column, protected};

#[tokio::test]
async fn a_read_token_plans_and_neither_writes_nor_sees_secrets() {
    let root = protected(&["a"]).await.remove(0);
    let reader = root.holder("ci", "read", &[]).await;
    let keys = |text| {
        let secret = json!({"@type": Kind::Secret.type_url(), "name": "s", "generic_secret": {"secret": {"inline_string": text}}});
        let object = format!(
            "apiVersion: v1\nkind: Secret\nmetadata: {{name: s}}\nstringData: {{key: {text}}}"
        );
        [layer("keys", [secret]), object]
    };
    sync(&root, "git", &keys("hunter2")).expect(200).await;
    let revision = root.store.view().revision;

    let [snapshot, object] = keys("guess");
    let patching = |step| {
        json!({"layers": ["keys"], "patches": [{"target": {"type": "secret"}, "json": [step]}]})
            .to_string()
    };
    let copy =
        json!({"op": "copy", "from": "/generic_secret/secret/inline_string", "path": "/name"});
    let retype = json!({"op": "replace", "path": "/@type", "value": Kind::Cluster.type_url()});
    for (call, status) in [
        (sync(&reader, "git&dry_run=true", &keys("guess")), 200),
        (sync(&reader, "git&dry_run=true&check=true&prune=true", &everything(1)), 200),
        (
            reader
                .put("/v1/snapshots/keys?dry_run=true", snapshot.clone())
                .header("idempotency-key", "k"),
            200,
        ),
        (reader.post("/v1/manifests?dry_run=true", object.clone()), 200),
        (reader.put("/v1/snapshots/x?dry_run=true", patching(copy)), 422),
        (reader.put("/v1/snapshots/x?dry_run=true", patching(retype)), 422),
        (sync(&reader, "git&dry_run=true&reveal=true", &keys("guess")), 403),
        (sync(&reader, "git", &keys("guess")), 403),
        (reader.delete("/v1/snapshots/keys?dry_run=true"), 403),
    ] {
        let reply = call.expect(status).await.to_string();
        assert!(!reply.contains("hunter2") && !reply.contains("aHVudGVyMg"), "{reply}");
    }
    for query in
        ["dry_run=true&dry_run=false", "dry_run=false&dry_run=true", "message=dry_run=true"]
    {
        reader.put(&format!("/v1/snapshots/keys?{query}"), snapshot.clone()).send().await;
        reader.post(&format!("/v1/manifests?{query}"), object.clone()).send().await;
        sync(&reader, &format!("git&{query}"), &keys("guess")).send().await;
    }
    assert_eq!(root.store.view().revision, revision);
}

#[tokio::test]
async fn a_limited_token_keeps_its_limits() {
    let root = protected(&["a"]).await.remove(0);
    let grant = json!({"name": "shop", "role": "write", "prefixes": ["teams/shop"], "namespaces": ["shop"]});
    let token: TokenCreated = root.post("/v1/tokens", grant.to_string()).expect_as(201).await;
    let team = root.with_token(&token.token.unwrap());
    sync(&root, "platform", &[base(1), user("edge")]).expect(200).await;

    let own = |n| [layer("teams/shop", [cluster("shop", n)]), service("cart", 80)];
    sync(&team, "platform", &own(1)).expect_problem(403, "the owner").await;
    sync(&team, "shop", &[plain("bank", 1)]).expect_problem(403, "bank").await;
    sync(&team, "shop", &[service("cart", 80).replace("shop", "bank")])
        .expect_problem(403, "bank")
        .await;
    team.get("/v1/sync/delivery?owner=platform").expect(403).await;
    assert_eq!(changes(sync(&team, "shop", &own(1))).await.len(), 2);
    let reader = root.holder("reader", "read", &["teams/shop"]).await;
    for plan in [
        sync(&team, "shop&dry_run=true", &own(2)),
        reader.put("/v1/snapshots/teams%2Fshop?dry_run=true", own(2)[0].clone()),
    ] {
        let plan = plan.expect(200).await.to_string();
        assert!(plan.contains("2s") && !plan.contains("edge"), "{plan}");
    }

    sync(&root, "shop", &[own(2)[0].clone(), plain("bank", 1)]).expect(200).await;
    let refusal =
        sync(&team, "shop&prune=true", &own(2)).expect_problem(403, "all that the owner").await;
    assert!(!refusal.detail.contains("bank"));
    let audit = team.get("/v1/audit").expect(200).await;
    assert_eq!(column(&audit["entries"], "snapshot"), json!(["teams/shop", "teams/shop"]));
    assert!(!audit.to_string().contains("bank"));
}
