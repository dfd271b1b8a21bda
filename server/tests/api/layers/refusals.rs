//! What is refused says why, and changes nothing.

use chancery_proto::Kind;
use serde_json::json;

use super::{base, fleet, layer, patching, table, team, timeout, uri, user};
use crate::files::{cluster, listener};
use crate::harness::{Call, Replica, protected, replica};

async fn refuses(api: &Replica, call: Call, status: u16, words: &[&str]) {
    let revision = api.store.view().revision;
    let problem = call.expect(status).await.to_string().replace('\\', "");
    assert!(words.iter().all(|word| problem.contains(word)), "{words:?}: {problem}");
    assert_eq!(api.store.view().revision, revision);
}

#[tokio::test]
async fn layers_must_exist_form_no_cycle_and_stay_while_in_use() {
    let api = replica().await;
    fleet(&api).await;
    let above = |layers: &[&str]| json!({"layer": true, "layers": layers}).to_string();
    api.write(&uri("eu"), above(&["base"])).await;
    for (name, body, words) in [
        ("web", user(&["bsae"], []), "there is no layer \"bsae\""),
        ("web", user(&["plain"], []), "\"plain\" is a snapshot"),
        ("base", above(&["eu"]), "cycle: base > eu > base"),
        ("eu", above(&["e*"]), "cycle: eu > eu"),
        ("web", json!({"shared_with": ["a"], "resources": []}).to_string(), "only for a layer"),
        ("web", "layers: [base]\n---\nlayers: [eu]".to_owned(), "given twice"),
    ] {
        refuses(&api, api.put(&uri(name), body), 422, &[words]).await;
    }
    refuses(&api, api.put(&uri("plain"), base(1)), 422, &["stays one"]).await;
    refuses(&api, api.put(&uri("base"), user(&[], [])), 422, &["stays one"]).await;
    refuses(&api, api.delete("/v1/snapshots/base?force=true"), 409, &["in use by \"eu\", \"own\""])
        .await;
}

#[tokio::test]
async fn a_layer_that_would_break_a_snapshot_names_it_with_the_file_and_line() {
    let api = replica().await;
    api.write(&uri("base"), layer([cluster("app", 1), cluster("db", 1)])).await;
    let patching = "layers: [base]\n\npatches:\n- target: {type: cluster, name: 'd*'}\n  merge: {connect_timeout: 3s}\n";
    api.write("/v1/snapshots/eu?file=1:regions/eu.yaml", patching).await;
    let listening = format!("layer: true\nresources:\n- {}\n", listener("in", 10000, "app"));
    api.write("/v1/snapshots/ports?file=1:ports.yaml", listening).await;
    api.write(&uri("us"), user(&["base", "ports"], [])).await;
    api.write(&uri("asia"), user(&["base"], [listener("own", 10001, "db")])).await;

    let put = |resources: Vec<_>| api.put(&uri("base"), layer(resources));
    let place = "\"file\":\"regions/eu.yaml\",\"line\":4";
    refuses(
        &api,
        put(vec![cluster("app", 1)]),
        422,
        &["matches nothing", place, "in snapshot \"eu\"", "in snapshot \"asia\""],
    )
    .await;
    let place = "\"file\":\"ports.yaml\",\"line\":3";
    refuses(
        &api,
        put(vec![cluster("db", 1)]),
        422,
        &["listener in of layer \"ports\"", place, "in snapshot \"us\""],
    )
    .await;
    let clashing = vec![cluster("app", 1), cluster("db", 1), listener("new", 10001, "db")];
    refuses(&api, put(clashing), 422, &["duplicate address", "in snapshot \"asia\""]).await;

    // A layer may leave a cluster to its snapshots.
    refuses(
        &api,
        api.put(&uri("web"), user(&["ports"], [])),
        422,
        &["cluster \"app\" is not in the snapshot"],
    )
    .await;
    api.write(&uri("web"), user(&["ports"], [cluster("app", 1)])).await;
}

#[tokio::test]
async fn guards_and_checks_hold_for_what_is_inherited_or_patched() {
    let api = replica().await;
    fleet(&api).await;
    refuses(&api, api.put(&uri("base"), layer([cluster("app", 1)])), 409, &["last listener"]).await;
    let bad = patching(json!({"connect_timeout": "-1s"}));
    refuses(
        &api,
        api.put(&uri("patched"), bad),
        422,
        &["patches[0]", "cluster app: connect_timeout"],
    )
    .await;
    api.put(&uri("plain"), user(&["base"], [])).header("if-match", "2").expect(412).await;
    api.write(&uri("base"), base(2)).await;
    api.put(&uri("plain"), user(&["base"], [cluster("b", 1)]))
        .header("if-match", "1")
        .expect(412)
        .await;
    api.put(&uri("plain"), user(&["base"], [cluster("b", 1)]))
        .header("if-match", "2")
        .expect(200)
        .await;
}

#[tokio::test]
async fn a_team_can_only_add_what_nobody_has() {
    let root = protected(&["a"]).await.remove(0);
    let secret = json!({"@type": Kind::Secret.type_url(), "name": "key", "generic_secret": {"secret": {"inline_string": "x"}}});
    root.write(
        &uri("base"),
        layer([cluster("app", 1), table("default", "www.example", "app"), secret]),
    )
    .await;
    root.write(&uri("edge"), user(&["base", "teams/*"], [cluster("local", 1)])).await;
    let (a, b) = (
        root.holder("a", "write", &["teams/a"]).await,
        root.holder("b", "write", &["teams/b"]).await,
    );
    a.write(&uri("teams/a"), team("a", "*.a.example")).await;

    let taking_hosts_of = |service: &str| {
        let mut own = cluster("b", 1);
        own["eds_cluster_config"]["service_name"] = service.into();
        layer([own, json!({"@type": Kind::Endpoints.type_url(), "cluster_name": service})])
    };
    let mut with_key = cluster("b", 1);
    let tls = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext";
    let sds =
        json!({"tls_certificate_sds_secret_configs": [{"name": "key", "sds_config": {"ads": {}}}]});
    with_key["transport_socket"] =
        json!({"name": "tls", "typed_config": {"@type": tls, "common_tls_context": sds}});
    let mut reading = table("b", "b.example", "app");
    reading["virtual_hosts"][0]["routes"] = json!([{"match": {"prefix": "/"}, "direct_response": {"status": 200, "body": {"filename": "/key"}}}]);
    let mut choosing = table("b", "b.example", "app");
    choosing["virtual_hosts"][0]["routes"][0]["route"] = json!({"cluster_header": "to"});
    let mut elsewhere = table("b", "b.example", "app");
    elsewhere["name"] = "other".into();
    let patch = json!({"layer": true, "patches": [{"target": {"type": "cluster"}, "merge": {}}]})
        .to_string();
    for (body, words) in [
        (team("a", "b.example"), "taken by layer \"teams/a\""),
        (team("app", "b.example"), "taken by layer \"base\""),
        (team("b", "WWW.example"), "\"www.example\" is taken by layer \"base\""),
        (team("b", "pay.a.example"), "taken by layer \"teams/a\""),
        (
            layer([table("a", "b.example", "app")]),
            "virtual host \"a\" is taken by layer \"teams/a\"",
        ),
        (taking_hosts_of("app"), "taken by cluster \"app\" of layer \"base\""),
        (taking_hosts_of("local"), "taken by cluster \"local\" of snapshot \"edge\""),
        (layer([listener("in", 10000, "app")]), "can only add"),
        (patch, "can only add"),
        (layer([with_key]), "secret \"key\" is not this layer's"),
        (layer([reading]), "filename could expose"),
        (layer([table("b", "b.example", "chancery_xds")]), "chancery_xds could expose"),
        (layer([choosing]), "cluster_header could expose"),
        (layer([elsewhere]), "no route table"),
    ] {
        refuses(&root, b.put(&uri("teams/b"), body), 422, &[words, "layer \"teams/b\""]).await;
    }
    refuses(&root, b.put(&uri("teams/a"), team("b", "b.example")), 403, &[]).await;
    refuses(
        &root,
        b.put(&format!("{}?rollout=1", uri("teams/b")), team("b", "b.example")),
        403,
        &["waves"],
    )
    .await;
    b.write(&uri("teams/b"), team("b", "b.example")).await;
    let planned = b
        .put(&format!("{}?dry_run=true", uri("teams/b")), team("b", "c.example"))
        .expect(200)
        .await;
    assert!(!planned["diff"].to_string().contains("a.example"), "{planned}");
}

#[tokio::test]
async fn a_limited_token_lists_only_layers_that_are_its_own_or_shared_with_it() {
    let root = protected(&["a"]).await.remove(0);
    let shop = root.holder("shop", "write", &["shop"]).await;
    root.write(&uri("base"), base(1)).await;
    shop.write(&uri("shop-common"), layer([cluster("c", 1)])).await;
    for entry in ["base", "missing", "*", "shop*"] {
        refuses(&root, shop.put(&uri("shop-eu"), user(&[entry], [])), 403, &["shared_with"]).await;
    }
    shop.write(&uri("shop-eu"), user(&["shop-common", "shop/*"], [])).await;
    root.write(&uri("base"), base(1).replacen('{', r#"{"shared_with": ["shop"],"#, 1)).await;
    shop.write(&uri("shop-eu"), user(&["base"], [])).await;
    assert_eq!(timeout(&shop, "shop-eu").await, "1s");
    shop.get(&uri("base")).expect(403).await;
}
