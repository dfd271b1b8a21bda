//! Sensitive values through the API. What counts as one is tested in `chancery-proto`.

use chancery_api::problem::Problem;
use chancery_api::snapshots::SnapshotWritten;
use chancery_net::Authority;
use chancery_proto::{KEY_PLACEHOLDER, Kind};
use serde_json::{Value, json};

use crate::files::{cluster, file};
use crate::harness::{protected, replica};

const WEB: &str = "/v1/snapshots/web";

fn secret(name: &str, key: &str) -> Value {
    let certificate = json!({"certificate_chain": {"inline_string": "chain"}, "private_key": {"inline_string": key}});
    json!({"@type": Kind::Secret.type_url(), "name": name, "tls_certificate": certificate})
}

#[tokio::test]
async fn no_read_shows_a_key_unless_an_admin_asks() {
    let api = protected(&["a"]).await.remove(0).holder("shop", "admin", &["shop"]).await;
    for key in ["hunter-1", "hunter-2"] {
        api.write("/v1/snapshots/shop", file([secret("s", key)])).await;
    }
    let metadata = json!({"typed_filter_metadata": {"k": secret("s", "hunter-3")}});
    let live = "/v1/snapshots/shop/endpoints/a";
    api.put(live, json!({"endpoints": [{"metadata": metadata}]}).to_string()).expect(200).await;
    for (method, rest) in [
        ("GET", "?"),
        ("GET", "?format=yaml&stale=true"),
        ("GET", "/versions/1?"),
        ("GET", "/diff?"),
        ("GET", "/endpoints/a?"),
        ("PUT", "?dry_run=true"),
        ("PATCH", "?dry_run=true"),
    ] {
        for reveal in [false, true] {
            let uri = format!("/v1/snapshots/shop{rest}&reveal={reveal}");
            let answer = api.call(method, &uri, file([secret("s", "other")])).send().await;
            let text = answer.text();
            assert_eq!(
                (text.contains("hunter"), text.contains("[redacted]")),
                (reveal, !reveal),
                "{uri}: {text}"
            );
            assert_eq!(answer.header("cache-control"), "no-store");
        }
    }
    api.put(live, api.get(live).send().await.body).expect(422).await;
}

#[tokio::test]
async fn writing_a_redacted_document_back_keeps_the_key_or_is_refused() {
    let api = replica().await;
    let real = file([cluster("a", 1), secret("s", "hunter")]);
    api.put(WEB, real).expect(201).await;
    let shown = api.get("/v1/snapshots/web?format=yaml").send().await.text();
    assert!(!api.write(WEB, shown.clone()).await.changed);

    let edited = api.write(WEB, shown.replace("1s", "2s")).await;
    let same = api.write(WEB, file([cluster("a", 2), secret("s", "hunter")])).await;
    assert_eq!([edited.version, same.version], [2, 2]);
    let patch = file([cluster("a", 3), secret("s", "[redacted]")]);
    assert_eq!(api.patch(WEB, patch).parse::<SnapshotWritten>().await.version, 3);
    let revealed = api.snapshot("/v1/snapshots/web?reveal=true").await;
    assert_eq!(revealed.resources[1], secret("s", "hunter"));

    for call in [
        api.put("/v1/snapshots/other", shown),
        api.patch(WEB, file([secret("copy", "[redacted]")])),
    ] {
        let error = &call.expect_as::<Problem>(422).await.errors[0];
        assert_eq!(error.field.as_deref(), Some("tls_certificate.private_key.inline_string"));
        assert!(error.message.contains("placeholder"));
    }
}

#[tokio::test]
async fn a_proxys_error_loses_the_current_secrets_of_its_snapshot() {
    let api = replica().await;
    let catalog = api.catalog();
    for key in ["hunter-1", "hunter-2"] {
        api.put(WEB, file([secret("s", key)])).send().await;
        let (mut known, mut unknown) =
            (format!("bad {key} for chain"), r#"inline_string: "x""#.to_owned());
        catalog
            .scrubber()
            .scrub(vec![(Some("web".to_owned()), &mut known), (None, &mut unknown)])
            .await
            .unwrap();
        assert_eq!(
            [known, unknown],
            ["bad [redacted] for chain", r#"inline_string: "[redacted]""#]
        );
    }
}

/// A ConfigMap whose CA has its key beside it, and a Service that has the key in an annotation.
fn manifests_with(pem: &str) -> String {
    let items = [
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "ca"}, "data": {"ca.crt": pem, "note": "one"}}),
        json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s", "annotations": {"original": pem}}, "spec": {}}),
    ];
    json!({"apiVersion": "v1", "kind": "List", "items": items}).to_string()
}

#[tokio::test]
async fn a_key_in_any_other_place_is_shown_to_no_reader_and_survives_being_written_back() {
    let admin = protected(&["a"]).await.remove(0);
    let reader = admin.holder("reader", "read", &[]).await;
    let [ca, other] = [(); 2].map(|()| Authority::create().unwrap());
    let (both, bare) = (ca.certificate.clone() + &ca.key, ca.key.lines().nth(1).unwrap());
    let snapshot = |pem: &str| {
        let pair = json!({"certificate_chain": {"inline_string": pem}, "private_key": {"inline_string": pem}});
        file([json!({"@type": Kind::Secret.type_url(), "name": "s", "tls_certificate": pair})])
    };
    let other = other.certificate + &other.key;
    let message = format!("message={0}&author={0}", bare.replace('+', "%2B"));
    admin.put(WEB, snapshot(&other)).expect(201).await;
    admin.put(&format!("/v1/snapshots/web?{message}"), snapshot(&both)).expect(200).await;
    admin.post(&format!("/v1/manifests?{message}"), manifests_with(&both)).expect(200).await;
    let live = json!({"endpoints": [{"metadata": {"filter_metadata": {"a": {"b": ca.key}}}}]});
    admin.put("/v1/endpoints/a", live.to_string()).expect(200).await;

    let reads = [
        "snapshots",
        "snapshots/web",
        "snapshots/web/versions",
        "snapshots/web/diff",
        "endpoints/a",
        "manifests",
        "audit",
    ];
    let reads = reads.iter().flat_map(|path| {
        ["json", "yaml"].map(|format| reader.get(&format!("/v1/{path}?format={format}")))
    });
    let dry_runs = [
        admin.put("/v1/snapshots/web?dry_run=true", snapshot(&other)),
        admin.post("/v1/manifests?dry_run=true", manifests_with(&other)),
    ];
    for call in reads.chain(dry_runs) {
        let text = call.send().await.text();
        assert!(text.contains(KEY_PLACEHOLDER) && !text.contains(bare), "{text}");
    }

    let shown = reader.get("/v1/snapshots/web?format=yaml").send().await.text();
    assert!(!admin.write(WEB, shown).await.changed);
    let path = "/v1/manifests/configmap/default/ca";
    let mut shown = reader.get(path).expect(200).await;
    shown["data"]["note"] = "two".into();
    admin.post("/v1/manifests", shown.to_string()).expect(200).await;
    let stored = admin.get(&format!("{path}?reveal=true")).expect(200).await;
    assert_eq!(stored["data"], json!({"ca.crt": both, "note": "two"}));
    shown["metadata"]["name"] = "copy".into();
    admin.post("/v1/manifests", shown.to_string()).expect_problem(422, "data.ca.crt").await;
}
