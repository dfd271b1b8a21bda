//! Tokens: their life, what they keep apart, and how the API stays protected.

use axum::body::Body;
use chancery_api::snapshots::{SnapshotList, VersionList};
use chancery_api::tokens::TokenCreated;
use chancery_catalog::tokens::{hash_secret, new_secret};
use chancery_server::api::{Access, RootToken};
use futures_util::stream;
use serde_json::json;

use crate::files::{hosts, variant};
use crate::harness::{Replica, Setup, column, protected, replica, until};

#[tokio::test]
async fn the_first_token_protects_the_api_for_good() {
    let open = replica().await;
    open.put("/v1/snapshots/web?author=ada", variant(1)).expect(201).await;
    let reader = r#"{"name": "r", "role": "read"}"#;
    open.post("/v1/tokens", reader).expect_problem(409, "no admin token").await;

    let secret = open.token("boss", "admin", &[]).await;
    let answer = open.get("/v1/snapshots?stale=true").send().await;
    assert!(answer.status == 401 && answer.header("www-authenticate").starts_with("Bearer"));
    let boss = open.with_token(&secret);
    boss.put("/v1/snapshots/web?author=ada", variant(2)).expect(200).await;
    let history: VersionList = boss.get("/v1/snapshots/web/versions").parse().await;
    assert_eq!(
        Vec::from_iter(history.versions.iter().map(|listed| &listed.version.author)),
        ["boss", "ada"]
    );
    let stored = format!("{:?}{}", boss.store.view(), boss.get("/v1/tokens").expect(200).await);
    assert!(stored.contains("boss") && !stored.contains(&secret[9..]));

    boss.delete("/v1/tokens/boss").expect_problem(409, "last admin").await;
    boss.delete("/v1/tokens/boss?force=true").expect(200).await;
    for api in [&open, &boss, &open.with_access(Access::default())] {
        api.get("/v1/snapshots").expect(401).await;
        api.post("/v1/tokens", reader).expect(401).await;
    }

    assert!(RootToken::new("short").is_err() && RootToken::new("two words, long enough").is_err());
    let root_token = RootToken::new("the-way-back-into-it\n").ok();
    let root = open
        .with_access(Access { root_token, ..Access::default() })
        .with_token("the-way-back-into-it");
    root.holder("boss", "admin", &[]).await.get("/v1/snapshots").expect(200).await;
    boss.get("/v1/snapshots").expect(401).await;
}

#[tokio::test]
async fn a_replica_that_must_not_be_open_is_closed_before_it_knows_of_a_token() {
    let api = replica().await.with_access(Access { required: true, ..Access::default() });
    api.get("/v1/cluster").expect(401).await;
    api.post("/v1/tokens", r#"{"name": "me", "role": "admin"}"#).expect(401).await;
    assert_eq!(api.get("/readyz").send().await.status, 200);
}

#[tokio::test]
async fn tokens_expire_and_bad_ones_are_not_made() {
    let root = protected(&["a"]).await.remove(0);
    for (grant, status, words) in [
        (json!({"name": "x", "role": "owner"}), 422, "unknown variant"),
        (json!({"name": "x", "role": "read", "prefix": "shop"}), 422, "unknown field"),
        (json!({"name": "x", "role": "read", "prefixes": [""]}), 422, "must not be empty"),
        (json!({"name": "x", "role": "read", "prefixes": ["shop*"]}), 422, "no pattern"),
        (json!({"name": "x", "role": "read", "ttl": "0s"}), 422, "more than none"),
        (json!({"name": "x", "role": "read", "ttl": "soon"}), 422, "duration"),
        (json!({"name": "x", "role": "read", "sha256": "abc"}), 422, "hexadecimal"),
        (json!({"name": "root", "role": "read"}), 422, "choose another"),
        (json!({"name": "x\n", "role": "read"}), 422, "control character"),
    ] {
        root.post("/v1/tokens", grant.to_string()).expect_problem(status, words).await;
    }

    let brief: TokenCreated =
        root.post("/v1/tokens", "{name: brief, role: read, ttl: 1ms}").expect_as(201).await;
    let brief = root.with_token(&brief.token.unwrap());
    until(async || brief.get("/v1/snapshots").send().await.text().contains("has expired")).await;
    root.post("/v1/tokens", "{name: long, role: read, ttl: 500000000000y}").expect(201).await;
    root.post("/v1/tokens", "{name: long, role: admin}").expect(409).await;
    let first = root.get("/v1/tokens?limit=1").expect(200).await;
    assert_eq!((&first["tokens"][0]["expired"], &first["next"]), (&json!(true), &json!("brief")));
    let rest = root.get("/v1/tokens?after=brief").expect(200).await;
    assert_eq!(column(&rest["tokens"], "expired"), json!([false]));

    root.holder("brief", "read", &[]).await.get("/v1/snapshots").expect(200).await;
    brief.get("/v1/snapshots").expect(401).await;
}

#[tokio::test]
async fn a_repeated_creation_makes_one_token_and_stores_no_secret() {
    let root = protected(&["a"]).await.remove(0);
    let create = |key, grant: String| {
        root.post("/v1/tokens", grant).header("idempotency-key", key).expect(201)
    };
    let first = create("1", "{name: a, role: read}".into()).await;
    assert!(first["token"].is_string());
    assert_eq!(create("1", "{name: a, role: read}".into()).await["token"], json!(null));
    root.with_token(first["token"].as_str().unwrap()).get("/v1/snapshots").expect(200).await;

    let secret = new_secret().unwrap();
    let grant = json!({"name": "b", "role": "read", "sha256": hash_secret(&secret)}).to_string();
    assert_eq!(create("2", grant.clone()).await, create("2", grant.clone()).await);
    root.with_token(&secret).get("/v1/snapshots").expect(200).await;
    root.with_token(&hash_secret(&secret)).get("/v1/snapshots").expect(401).await;
    root.post("/v1/tokens", grant.replace("\"b\"", "\"c\"")).expect(409).await;
}

#[tokio::test]
async fn products_see_only_their_own_snapshots_keys_and_changes() {
    let root = protected(&["a"]).await.remove(0);
    let shop = root.holder("shop-ci", "write", &["shop"]).await;
    let bank = root.holder("bank-ci", "write", &["bank", "shopping"]).await;
    for (api, name) in [(&shop, "shop"), (&bank, "bank"), (&bank, "shopping"), (&shop, "shop~z")] {
        let key = if name.len() == 4 { "same" } else { "other" };
        api.put(&format!("/v1/snapshots/{name}"), variant(1))
            .header("idempotency-key", key)
            .expect(201)
            .await;
    }
    let again = |api: &Replica| {
        api.put("/v1/snapshots/shop", variant(1)).header("idempotency-key", "same").send()
    };
    assert_eq!(again(&shop).await.header("idempotent-replayed"), "true");
    assert_eq!(again(&root).await.header("idempotent-replayed"), "");
    root.put("/v1/endpoints/a", hosts([1])).expect(200).await;

    for (query, name, next) in [("", "shop", Some("shop")), ("&after=shop", "shop~z", None)] {
        let page: SnapshotList = shop.get(&format!("/v1/snapshots?limit=1{query}")).parse().await;
        assert_eq!(Vec::from_iter(page.snapshots.iter().map(|snapshot| &snapshot.name)), [name]);
        assert_eq!(page.next.as_deref(), next);
    }
    let changes = bank.get("/v1/audit").expect(200).await;
    assert_eq!(column(&changes["entries"], "snapshot"), json!(["shopping", "bank"]));
}

/// The request is let in, and its body arrives only after `meanwhile`.
async fn put_late(
    api: &Replica,
    path: &str,
    body: String,
    meanwhile: impl Future<Output = ()>,
) -> u16 {
    let (send, receive) = tokio::sync::oneshot::channel::<String>();
    let put = tokio::spawn(api.put(path, Body::from_stream(stream::once(receive))).send());
    api.until_metric("chancery_writes_queued 1").await;
    meanwhile.await;
    send.send(body).unwrap();
    put.await.unwrap().status
}

/// What a replica with an out-of-date view does: it admits a caller who has been shut out.
#[tokio::test]
async fn a_request_that_was_let_in_fails_once_its_caller_is_shut_out() {
    for (path, body) in [("/v1/snapshots/web", variant(1)), ("/v1/endpoints/a", hosts([1]))] {
        let (open, mut secret) = (replica().await, String::new());
        let protect = async { secret = open.token("boss", "admin", &[]).await };
        assert_eq!(put_late(&open, path, body.clone(), protect).await, 401);

        let boss = open.with_token(&secret);
        let holder = boss.holder("ci", "write", &[]).await;
        let revoke = async { drop(boss.delete("/v1/tokens/ci").expect(200).await) };
        assert_eq!(put_late(&holder, path, body, revoke).await, 401);
        boss.get(path).expect(404).await;
    }

    let open = replica().await;
    let waiting = tokio::spawn(open.get("/v1/snapshots/web/delivery?revision=9&wait=10m").send());
    open.get("/v1/cluster").expect(200).await;
    open.token("boss", "admin", &[]).await;
    open.readiness.block("shutting down");
    assert_eq!(waiting.await.unwrap().status, 401);
}

#[tokio::test]
async fn tokens_hold_at_every_replica_at_once_and_are_checked_without_a_quorum() {
    let replicas = protected(&["a", "b", "c"]).await;
    let root = &replicas[0];
    replicas[1].without_token().get("/v1/cluster").expect(401).await;
    for round in 0..10 {
        let secret = root.token(&format!("t{round}"), "write", &[]).await;
        let other = replicas[1 + round % 2].with_token(&secret);
        other.get("/v1/snapshots?stale=true").expect(200).await;
        root.delete(&format!("/v1/tokens/t{round}")).expect(200).await;
        match round % 3 {
            0 => other.get("/v1/snapshots").expect(401).await,
            1 => other.put("/v1/endpoints/a", hosts([1])).expect(401).await,
            _ => other.put("/v1/snapshots/web?dry_run=true", variant(1)).expect(401).await,
        };
    }

    let reader = root.holder("reader", "read", &[]).await;
    reader.get("/v1/snapshots").expect(200).await;
    tokio::join!(replicas[1].store.halt(), replicas[2].store.halt());
    until(async || !root.store.in_touch()).await;
    for api in [root, &reader] {
        api.get("/v1/snapshots?stale=true").expect(200).await;
    }
    reader.delete("/v1/snapshots/web").expect(403).await;
    root.without_token().get("/v1/snapshots?stale=true").expect(401).await;
    root.with_token("wrong").get("/v1/snapshots?stale=true").expect(401).await;
    // Another replica might know it.
    root.with_token(&new_secret().unwrap()).get("/v1/snapshots?stale=true").expect(503).await;
}

#[tokio::test]
async fn a_replica_that_is_behind_learns_from_the_members_that_it_asks() {
    let replicas = Setup::default().cluster(&["a", "b"]).await;
    replicas[0].get("/v1/proxies").expect(200).await;
    let protected = |_| Box::pin(async { Ok(vec![1_u8].into()) }) as _;
    replicas[1].store.answer("access.protected.v1", std::sync::Arc::new(protected));
    until(async || replicas[0].get("/v1/proxies").send().await.status == 401).await;
    replicas[0].get("/v1/snapshots?stale=true").expect(401).await;
}
