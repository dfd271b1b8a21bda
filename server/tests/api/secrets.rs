//! Live secrets: their checks, the snapshots that depend on them, and who may see them.

use std::time::Duration;

use chancery_api::secrets::{SecretList, SecretSummary, SecretWritten};
use chancery_net::{Authority, Pem, Subject};
use chancery_proto::Kind;
use serde_json::{Value, json};

use crate::files::cluster;
use crate::harness::{Replica, Setup, column, protected, replica};

const SHARED: &str = "/v1/secrets/tls";
const SHOP: &str = "/v1/snapshots/shop";
const OWN: &str = "/v1/snapshots/shop/secrets/tls";
const UNSUPPLIED: &str = "no live secret of that name is for it";

fn issue(days: u64) -> Pem {
    let authority = Authority::open(&Authority::create().unwrap()).unwrap();
    let subject = Subject::Member { name: "a", hosts: &[] };
    authority.issue(&subject, Duration::from_secs(days * 86_400), None).unwrap()
}

fn pair(chain: &str, key: &str) -> Value {
    json!({"certificate_chain": {"inline_string": chain}, "private_key": {"inline_string": key}})
}

fn certificate(Pem { certificate, key }: &Pem) -> String {
    json!({"tls_certificate": pair(certificate, key)}).to_string()
}

fn password(text: &str) -> String {
    json!({"generic_secret": {"secret": {"inline_string": text}}}).to_string()
}

fn inline(name: &str, Pem { certificate, key }: &Pem) -> Value {
    json!({"@type": Kind::Secret.type_url(), "name": name, "tls_certificate": pair(certificate, key)})
}

fn with_tls(name: &str, context: Value) -> Value {
    let url = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    let mut cluster = cluster(name, 1);
    cluster["transport_socket"] =
        json!({"name": "tls", "typed_config": {"@type": url, "common_tls_context": context}});
    cluster
}

/// A cluster that names the secret `tls`.
pub fn user(name: &str) -> Value {
    with_tls(
        name,
        json!({"tls_certificate_sds_secret_configs": [{"name": "tls", "sds_config": {"ads": {}}}]}),
    )
}

fn file(resources: impl IntoIterator<Item = Value>) -> String {
    json!({"resources": Vec::from_iter(resources)}).to_string()
}

fn layer(resources: impl IntoIterator<Item = Value>) -> String {
    json!({"layer": true, "resources": Vec::from_iter(resources)}).to_string()
}

pub async fn share(api: &Replica, query: &str) -> SecretWritten {
    api.put(&format!("{SHARED}?{query}"), certificate(&issue(30))).parse().await
}

async fn list(api: &Replica) -> Vec<SecretSummary> {
    api.get("/v1/secrets").parse::<SecretList>().await.secrets
}

#[tokio::test]
async fn a_faulty_secret_is_refused_with_its_cause() {
    let (api, good, other) = (replica().await, issue(30), issue(30));
    let of = |chain: &str, key: &str| json!({"tls_certificate": pair(chain, key)}).to_string();
    let cut = |pem: &str| {
        pem.lines()
            .enumerate()
            .filter(|(n, _)| *n != 2)
            .map(|(_, line)| format!("{line}\n"))
            .collect::<String>()
    };
    let cases = [
        (of(&good.certificate, &other.key), "does not belong"),
        (of(&good.key, &good.key), "holds no certificate"),
        (of(&good.certificate, &good.certificate), "holds no private key"),
        (
            of(&(good.certificate.clone() + &cut(&other.certificate)), &good.key),
            "certificate 2 is damaged",
        ),
        (of(&good.certificate, &cut(&good.key)), "private_key: is damaged"),
        (of(&good.certificate, "[redacted]"), "[redacted]"),
        (json!({"tls_certificate": {}}).to_string(), "2 problems"),
        (
            json!({"validation_context": {"trusted_ca": {"inline_string": "x"}}}).to_string(),
            "holds no certificate",
        ),
        ("validation_context: {}".to_owned(), "validation_context: is empty"),
        ("{}".to_owned(), "needs a tls_certificate"),
        (inline("other", &good).to_string(), "name must be \"tls\""),
        (cluster("tls", 1).to_string(), "@type must be"),
    ];
    for (body, cause) in cases {
        api.put(SHARED, body).expect_problem(422, cause).await;
    }
    api.put(&format!("{OWN}?for=shop"), certificate(&good))
        .expect_problem(422, "only for a shared")
        .await;
    api.put(&format!("{SHARED}?for=shop*"), certificate(&good))
        .expect_problem(422, "no patterns")
        .await;
    assert!(list(&api).await.is_empty());
}

#[tokio::test]
async fn a_write_follows_the_conventions_and_reads_back_without_its_key() {
    let (api, pem) = (replica().await, issue(30));
    assert!(share(&api, "dry_run=true").await.changed && list(&api).await.is_empty());
    let keyed =
        || api.put(&format!("{SHARED}?for=shop"), certificate(&pem)).header("idempotency-key", "k");
    let first = keyed().expect(200).await;
    let revision = first["revision"].clone();
    assert_eq!(
        first,
        json!({"name": "tls", "revision": revision, "changed": true, "warnings": []})
    );
    assert_eq!(keyed().send().await.header("idempotent-replayed"), "true");
    api.put(SHARED, certificate(&pem)).header("if-none-match", "*").expect(412).await;

    let mut read = api.get(SHARED).expect(200).await;
    assert!(!read.to_string().contains(pem.key.lines().nth(1).unwrap()));
    assert_eq!(api.put(SHARED, read.to_string()).expect(200).await["changed"], false);
    let (_, expires) = (read["secret"].take(), read["expires"].take());
    assert!(expires.is_string());
    let expected = json!({
        "name": "tls", "source": "shared", "snapshot": null, "resource": null, "field": null, "type": "tls_certificate",
        "for": ["shop"], "subject": "CN=replica a", "expires": null, "users": 0, "used_by": [], "revision": revision,
        "secret": null,
    });
    assert_eq!(read, expected);
    let revealed = api.get(&format!("{SHARED}?reveal=true")).expect(200).await;
    assert_eq!(revealed["secret"], inline("tls", &pem));

    share(&api, "").await;
    assert_eq!(list(&api).await[0].prefixes, ["shop"]);
    api.put("/v1/freeze?message=x", ()).expect(200).await;
    api.delete(SHARED).expect_problem(409, "freeze").await;
    api.delete("/v1/freeze").expect(200).await;
    api.delete(SHARED).expect(200).await;
    api.delete(SHARED).expect(404).await;
    let trail = api.get("/v1/audit?trail=configuration").expect(200).await;
    assert_eq!(
        column(&trail["entries"], "action"),
        json!(["secret.delete", "secret.put", "secret.put"])
    );
}

#[tokio::test]
async fn every_kind_of_version_needs_its_names_supplied() {
    let api = replica().await;
    api.write("/v1/snapshots/base", layer([cluster("other", 1)])).await;
    for (name, layers) in [("shop", json!([])), ("shop-2", json!(["base"]))] {
        let uri = &format!("/v1/snapshots/{name}");
        let of = |resource: Value| json!({"layers": layers, "resources": [resource]}).to_string();
        let rollback = || api.post(&format!("{uri}/rollback"), "{version: 1}");
        share(&api, "for=bank").await;
        let problem = api.put(uri, of(user("app"))).expect_problem(422, UNSUPPLIED).await;
        assert_eq!(problem.errors[0].line, Some(1));
        share(&api, "for=shop").await;
        api.write(uri, of(user("app"))).await;
        api.write(uri, of(cluster("app", 1))).await;

        api.delete(SHARED).expect(200).await;
        rollback().expect_problem(422, UNSUPPLIED).await;
        api.patch(uri, file([user("app")])).expect_problem(422, UNSUPPLIED).await;
        api.put(SHARED, password("hunter2")).expect(200).await;
        rollback()
            .expect_problem(422, "holds a generic_secret, and a tls_certificate is needed")
            .await;
        share(&api, "").await;
        rollback().expect(200).await;
        api.patch(uri, file([cluster("more", 1)])).expect(200).await;

        api.delete(uri).expect(200).await;
        api.delete(SHARED).expect(200).await;
        api.post(&format!("{uri}/undelete"), ()).expect_problem(422, UNSUPPLIED).await;
    }
}

#[tokio::test]
async fn a_base_may_name_only_what_all_its_users_get() {
    let api = replica().await;
    api.write("/v1/snapshots/base", layer([cluster("app", 1)])).await;
    for name in ["bank", "shop"] {
        api.write(&format!("/v1/snapshots/{name}"), "layers: [base]").await;
    }
    share(&api, "for=shop").await;
    api.put("/v1/snapshots/base", layer([user("app")]))
        .expect_problem(422, "(in snapshot \"bank\")")
        .await;
    api.put("/v1/snapshots/base/secrets/tls", certificate(&issue(30)))
        .expect_problem(422, "a layer has no")
        .await;
    api.put("/v1/snapshots/bank/secrets/tls", certificate(&issue(30))).expect(200).await;
    api.write("/v1/snapshots/base", layer([user("app")])).await;
    assert_eq!(
        list(&api).await.iter().map(|it| it.used_by.concat()).collect::<Vec<_>>(),
        ["shop", "bank"]
    );
    api.delete(SHARED).expect_problem(409, "in use by snapshot \"shop\";").await;
}

#[tokio::test]
async fn a_secret_in_use_keeps_its_type_and_its_users() {
    let api = replica().await;
    share(&api, "for=shop&for=bank").await;
    api.write(SHOP, file([user("app")])).await;
    api.delete(SHARED).expect_problem(409, "in use by snapshot \"shop\"").await;
    api.put(&format!("{SHARED}?for=bank"), certificate(&issue(30)))
        .expect_problem(409, "go on covering")
        .await;
    for uri in [SHARED, OWN] {
        api.put(uri, password("hunter2")).expect_problem(409, "would not fit").await;
    }
    api.put(OWN, certificate(&issue(30))).expect(200).await;
    share(&api, "for=bank").await;
    api.delete(OWN).expect(409).await;
    share(&api, "for=shop").await;
    api.delete(OWN).expect(200).await;

    // The proxies outside the waves still need it.
    api.write(&format!("{SHOP}?rollout=1"), file([cluster("app", 1)])).await;
    api.delete(SHARED).expect(409).await;
    api.write(&format!("{SHOP}?rollout=none"), file([cluster("app", 2)])).await;
    api.delete(SHARED).expect(200).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deletion_and_a_new_user_never_both_succeed() {
    let replicas = Setup::default().cluster(&["a", "b", "c"]).await;
    let (pem, [a, b]) = (certificate(&issue(30)), [&replicas[0], &replicas[1]]);
    a.write("/v1/snapshots/base", layer([])).await;
    for round in 0..20 {
        a.put(SHARED, pem.clone()).expect(200).await;
        let body =
            json!({"layers": &["base"][..round % 2], "resources": [user("app")]}).to_string();
        let (written, deleted) = tokio::join!(a.put(SHOP, body).send(), b.delete(SHARED).send());
        assert!(
            matches!((written.status, deleted.status), (201, 409) | (422, 200)),
            "{}",
            written.text()
        );
        a.delete(SHOP).send().await;
    }
}

#[tokio::test]
async fn a_snapshots_own_secrets_go_and_come_back_with_it() {
    let (api, newer) = (replica().await, "/v1/snapshots/shop/secrets/newer");
    api.put(OWN, certificate(&issue(30))).expect(200).await;
    api.write(SHOP, file([user("app")])).await;
    let before = api.get(&format!("{OWN}?reveal=true")).expect(200).await["secret"].take();
    for is_written_meanwhile in [false, true] {
        api.delete(SHOP).expect(200).await;
        assert!(list(&api).await.is_empty());
        if is_written_meanwhile {
            api.put(newer, password("hunter2")).expect(200).await;
        }
        api.post(&format!("{SHOP}/undelete"), ()).expect(200).await;
        assert_eq!(api.get(&format!("{OWN}?reveal=true")).expect(200).await["secret"], before);
    }
    api.get(newer).expect(200).await;
    api.delete(&format!("{SHOP}?purge=true")).expect(200).await;
    assert!(!api.store.view().records.keys().any(|key| key.kind.ends_with("secrets")));
}

#[tokio::test]
async fn a_limited_token_gets_at_no_secret_that_is_not_for_it() {
    let root = protected(&["a"]).await.remove(0);
    let shop = root.holder("shop", "admin", &["shop"]).await;
    root.put("/v1/snapshots/bank/secrets/own", password("hunter2")).expect(200).await;
    root.write("/v1/snapshots/bank", file([inline("inline", &issue(30))])).await;
    for query in ["", "for=bank"] {
        share(&root, query).await;
        assert!(list(&shop).await.is_empty());
        shop.get(SHARED).expect(404).await;
        shop.put(SHOP, file([user("app")])).expect_problem(422, UNSUPPLIED).await;
        // Nor by first supplying the name itself.
        shop.write(SHOP, file([user("app"), inline("tls", &issue(30))])).await;
        shop.patch(SHOP, "remove: [{type: secret, name: tls}]")
            .expect_problem(422, UNSUPPLIED)
            .await;
        shop.put(OWN, certificate(&issue(30))).expect(200).await;
        shop.write(SHOP, file([user("app")])).await;
        shop.delete(OWN).expect(409).await;
        shop.delete(SHOP).expect(200).await;
    }
    share(&root, "for=bank&for=shop").await;
    shop.write(SHOP, file([user("app")])).await;
    assert_eq!(list(&shop).await[0].prefixes, ["shop"]);
    shop.get(&format!("{SHARED}?reveal=true")).expect(403).await;

    // What an unlimited token has put there can stay, and cannot spread.
    root.delete(SHOP).expect(200).await;
    root.delete(SHARED).expect(200).await;
    share(&root, "").await;
    root.write(SHOP, file([user("app")])).await;
    shop.write(SHOP, file([user("app"), cluster("more", 1)])).await;
    shop.patch(SHOP, file([user("more")])).expect_problem(422, UNSUPPLIED).await;
}

#[tokio::test]
async fn a_team_uses_only_a_shared_secret_that_is_for_it() {
    let (api, team) = (replica().await, "/v1/snapshots/teams%2Fa");
    api.write(SHOP, "layers: ['teams/*']").await;
    for query in ["", "for=shop", "for=teams/a", "for=shop&for=teams/b"] {
        share(&api, query).await;
        api.put(team, layer([user("a")])).expect_problem(422, "not this layer's to use").await;
    }
    share(&api, "for=shop&for=teams/a").await;
    api.write(team, layer([user("a")])).await;
    api.put(&format!("{SHARED}?for=shop"), certificate(&issue(30)))
        .expect_problem(409, "layer \"teams/a\"")
        .await;
    api.put(OWN, certificate(&issue(30))).expect_problem(409, "in place of the shared one").await;
    api.patch(SHOP, file([inline("tls", &issue(30))]))
        .expect_problem(422, "not this layer's to use")
        .await;

    let source = json!({"path_config_source": {"path": "/etc/sds.yaml"}});
    let unseen = with_tls(
        "a",
        json!({"tls_certificate_sds_secret_configs": [{"name": "x", "sds_config": source}]}),
    );
    api.put(team, layer([unseen])).expect_problem(422, "an sds_config other than ads").await;
}

#[tokio::test]
async fn every_served_certificate_is_listed_once_with_its_users() {
    let (api, [soon, late]) = (replica().await, [issue(3), issue(300)]);
    let app = |pem: &Pem| {
        with_tls("app", json!({"tls_certificates": [pair(&pem.certificate, &pem.key)]}))
    };
    api.write("/v1/snapshots/base", layer([app(&late)])).await;
    api.write("/v1/snapshots/unused", layer([inline("unused", &issue(1))])).await;
    api.write("/v1/snapshots/plain", file([app(&late)])).await;
    for (name, own) in [
        ("a", cluster("more", 1)),
        ("b", cluster("app", 1)),
        ("c", app(&soon)),
        ("d", cluster("x", 1)),
    ] {
        api.write(
            &format!("/v1/snapshots/{name}"),
            json!({"layers": ["base"], "resources": [own]}).to_string(),
        )
        .await;
    }
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "web"}, "type": "kubernetes.io/tls",
        "stringData": {"tls.crt": late.certificate, "tls.key": late.key}});
    let listener = json!({"name": "in", "port": 8443, "protocol": "HTTPS", "tls": {"certificateRefs": [{"name": "web"}]}});
    let gateway = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "Gateway", "metadata": {"name": "edge"},
        "spec": {"gatewayClassName": "chancery", "listeners": [listener]}});
    let class = json!({"apiVersion": "gateway.networking.k8s.io/v1", "kind": "GatewayClass",
        "metadata": {"name": "chancery"}, "spec": {"controllerName": "chancery/gateway-controller"}});
    api.post("/v1/manifests", format!("{class}\n---\n{secret}\n---\n{gateway}")).expect(200).await;
    share(&api, "").await;

    let all = list(&api).await;
    let users: Vec<_> = all.iter().map(|it| it.used_by.join(",")).collect();
    assert_eq!(users[..3], ["", "c", "a,d,plain"]);
    assert!(
        users.len() == 4 && users[3].starts_with('@') && all[1].expires < all[2].expires,
        "{all:?}"
    );
    let first = api.catalog().secrets().first_expiry().await.unwrap();
    assert_eq!(
        (first.live, first.in_versions.map(chancery_api::common::rfc3339)),
        (None, all[1].expires.clone())
    );

    let next = api.get("/v1/secrets?limit=2").parse::<SecretList>().await.next.unwrap();
    let after = percent_encoding::utf8_percent_encode(&next, percent_encoding::NON_ALPHANUMERIC);
    let rest: SecretList = api.get(&format!("/v1/secrets?after={after}")).parse().await;
    assert_eq!((rest.secrets.len(), rest.secrets[0].users), (2, 3));
    assert_eq!(
        column(&api.get("/v1/snapshots/c/secrets").expect(200).await["secrets"], "used_by"),
        json!([["c"]])
    );
}

#[tokio::test]
async fn a_proxys_error_is_scrubbed_of_the_latest_live_secrets() {
    let api = replica().await;
    let catalog = api.catalog();
    api.write(SHOP, file([cluster("app", 1)])).await;
    for (uri, secret) in [(OWN, "hunter-one"), (SHARED, "hunter-two"), (OWN, "hunter-three")] {
        api.put(uri, password(secret)).expect(200).await;
        let mut error = format!("bad value {secret}");
        catalog.scrubber().scrub(vec![(Some("shop".to_owned()), &mut error)]).await.unwrap();
        assert_eq!(error, "bad value [redacted]");
    }
}
