//! Listing and reading manifests, their status, and `explain`.

use super::*;
use crate::harness::{column, replica};

#[tokio::test]
async fn lists_are_paged_across_kinds_and_filtered() {
    let api = replica().await;
    let routes = ["shop-eu/a", "shop/b", "sh/a"].map(|name| route(name, &format!("/{name}")));
    apply(&api, shop() + &routes.concat()).await;
    let ids = async |query: &str| {
        let (mut ids, mut after) = (Vec::new(), json!(""));
        while let Some(last) = after.as_str() {
            let mut page =
                api.get(&format!("{APPLY}?limit=2&after={last}&{query}")).expect(200).await;
            ids.extend(column(&page["manifests"], "id").as_array().unwrap().clone());
            after = page["next"].take();
        }
        ids
    };
    assert_eq!(ids("").await.len(), 8);
    let of_shop =
        ["httproute/shop/b", "httproute/shop/cart", "service/shop/cart", "endpointslice/shop/cart"];
    assert_eq!(ids("namespace=shop").await, of_shop);
    assert_eq!(ids("namespace=-").await, ["gatewayclass/-/chancery"]);
    assert_eq!(ids("kind=httproute&namespace=sh").await, ["httproute/sh/a"]);
    assert_eq!(ids("faulty=true").await, ["httproute/sh/a", "httproute/shop-eu/a"]);

    for path in ["?kind=route", "/route/shop/a", "/httproute/-/a", "/gatewayclass/shop/chancery"] {
        api.get(&format!("{APPLY}{path}")).expect(422).await;
    }
    api.get("/v1/manifests?after=x").expect(400).await;
}

#[tokio::test]
async fn a_backend_without_hosts_shows_in_status_while_it_lasts() {
    let api = replica().await;
    let applied = apply(&api, gateway() + &route("shop/cart", "/") + &service("shop/cart")).await;
    assert!(warns(&applied, &["cart"]), "{applied:?}");
    let no_endpoints = async || {
        let route = get(&api, "httproute/shop/cart").await;
        let conditions = route["status"]["parents"][0]["conditions"].as_array().unwrap();
        conditions.iter().find(|condition| condition["type"] == "NoEndpoints").cloned()
    };
    let condition = no_endpoints().await.unwrap();
    assert!(condition["observedGeneration"] == 1 && condition["lastTransitionTime"].is_string());
    apply(&api, slice("shop/cart", [1])).await;
    assert_eq!(no_endpoints().await, None);
    apply(&api, slice("shop/cart", [])).await;
    assert!(no_endpoints().await.is_some());
}

#[tokio::test]
async fn secrets_are_redacted_and_keep_their_values_when_written_back() {
    let api = replica().await;
    let secret =
        |value| object("v1", "Secret", "shop/key", &format!("data: {{password: {value}}}"));
    apply(&api, secret("aHVudGVy")).await;
    let dry = api.post("/v1/manifests?dry_run=true", secret("c2VjcmV0")).expect(200).await;
    assert_eq!(dry["objects"][0]["fields"][0]["path"], "data.password");
    let read = get(&api, "secret/shop/key").await;
    for shown in [&dry, &read, &api.get(APPLY).expect(200).await].map(Value::to_string) {
        assert!(
            shown.contains("[redacted]") && !shown.contains("aHVu") && !shown.contains("c2Vj"),
            "{shown}"
        );
    }
    assert!(!apply(&api, read.to_string()).await.changed);
    assert_eq!(get(&api, "secret/shop/key?reveal=true").await["data"]["password"], "aHVudGVy");
}

#[tokio::test]
async fn explain_follows_a_request_through_the_stored_objects() {
    let api = replica().await;
    apply(&api, shop()).await;
    let ask = |query: &str| api.get(&format!("{EDGE}/explain?{query}"));
    let found = ask("url=http://a:8080/cart/1&header=x:%20y&method=PUT").expect(200).await;
    assert_eq!(
        (&found["route"]["object"], &found["action"]),
        (&json!("HTTPRoute shop/cart"), &json!("forward"))
    );
    assert_eq!(ask("url=http://a:8080/other").expect(200).await["status"], 404);
    ask("url=ftp://a").expect_problem(422, "ftp").await;
    ask("url=http://a&header=x").expect(400).await;
    api.get("/v1/snapshots/%40gateway%2Fa%2Fb/explain?url=a").expect(404).await;
    api.get("/v1/snapshots/edge/explain?url=a").expect(422).await;
}
