//! The ExternalAuth filter.

use chancery_chaos_tests::{Flavor, Load};

use super::edge::Edge;
use super::*;

on_both_envoys!(a_request_passes_only_if_the_service_allows_it, guards_change_under_load);

const RULES: &str = "
rules:
- backendRefs: [{name: one, port: 80}]
- matches: [{path: {value: /listed}}]
  filters:
  - type: ExternalAuth
    externalAuth:
      protocol: HTTP
      backendRef: {name: judge, port: 80}
      forwardBody: {maxSize: 5}
      http: {path: /check/, allowedHeaders: [X-Echo-Set-Header], allowedResponseHeaders: [X-User]}
  backendRefs: [{name: two, port: 80}]
- matches: [{path: {value: /all}}]
  filters: &plain [{type: ExternalAuth, externalAuth: {protocol: HTTP, http: {}, backendRef: {name: judge, port: 80}}}]
  backendRefs: [{name: two, port: 80}]
- matches: [{path: {value: /backend}}]
  backendRefs: [{name: two, port: 80, filters: *plain}]
- matches: [{path: {value: /grpc}}]
  filters: [{type: ExternalAuth, externalAuth: {protocol: GRPC, grpc: {}, backendRef: {name: judge, port: 80}}}]
  backendRefs: [{name: two, port: 80}]
- matches: [{path: {value: /twice}}]
  filters: *plain
  backendRefs: [{name: two, port: 80, filters: *plain}]
- matches: [{path: {value: /broken}}]
  filters: *plain
  backendRefs: [{name: two, port: 80, filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [host]}}]}]
- matches: [{path: {value: /foreign}}]
  filters: [{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: judge, namespace: other, port: 80}}}]
  backendRefs: [{name: two, port: 80}]";

async fn a_request_passes_only_if_the_service_allows_it(flavor: Flavor) {
    let (edge, judge) = (Edge::start(flavor).await, Echo::start("judge").await);
    edge.world
        .apply(&(service("app/judge", 80, &judge) + &service("other/judge", 80, &judge)))
        .await;
    edge.route("HTTPRoute", "site", RULES).await;
    edge.get("/listed").until("two").await;

    let call = edge.get("/listed/a?b").header("x-user", "eve").header("x-other", "1");
    let call =
        call.header("x-echo-set-header", "x-user:ada,x-role:admin").header("authorization", "key");
    let seen = call.post("hello").send().await.unwrap().seen.unwrap();
    assert_eq!((&*seen.backend, &*seen.headers["x-user"]), ("two", "ada"));
    assert!(!seen.headers.contains_key("x-role"), "{seen:?}");
    let asked = &judge.seen("/check/listed/a?b")[0];
    assert_eq!([&asked.method, &asked.host], ["POST", "example.com"]);
    assert_eq!([&asked.headers["authorization"], &asked.headers["content-length"]], ["key", "5"]);
    assert!(!asked.headers.contains_key("x-other"), "{asked:?}");

    // With no list the backend gets the service's headers, and still the client's whole body.
    let seen = edge.get("/all").post("more than its answer").send().await.unwrap().seen.unwrap();
    assert_eq!([&seen.headers["x-backend"], &seen.headers["content-length"]], ["judge", "20"]);
    assert_eq!(judge.seen("/all")[0].headers["content-length"], "0");
    edge.get("/all").websocket().await.unwrap();

    assert_eq!(edge.get("/grpc").outcome().await, "two");
    assert!(judge.seen("/envoy.service.auth.v3.Authorization/Check")[0].http2);
    assert_eq!(edge.get("/listed/refused").post("too long").outcome().await, "413");
    for (path, outcome) in [
        ("/listed/refused?responseCode=401", "401"),
        ("/all/refused?responseCode=302", "302"),
        ("/all/refused?responseCode=202", "202"),
        ("/all/refused?responseCode=503", "403"),
        ("/backend/refused?responseCode=401", "401"),
        ("/twice/refused", "500"),
        ("/broken/refused", "500"),
        ("/foreign/refused", "500"),
    ] {
        assert_eq!(edge.get(path).outcome().await, outcome, "{path}");
    }

    drop(judge);
    for path in ["/all", "/grpc"] {
        edge.get(path).until("403").await;
    }
    edge.world.delete("service/app/judge").await;
    edge.get("/all/refused").until("500").await;
    assert_eq!(edge.get("/").outcome().await, "one");
    assert!(edge.one.seen("refused").is_empty() && edge.two.seen("refused").is_empty());
}

async fn guards_change_under_load(flavor: Flavor) {
    let (edge, judge) = (Edge::start(flavor).await, Echo::start("judge").await);
    edge.world.apply(&(service("app/j0", 80, &judge) + &service("app/j1", 80, &judge))).await;
    let rules = |filters: &str| {
        format!("rules: [{{filters: [{filters}], backendRefs: [{{name: one, port: 80}}]}}]")
    };
    edge.route("HTTPRoute", "site", &rules("")).await;
    edge.get("/").until("one").await;

    let load = Load::start(edge.port);
    for round in 0..12 {
        let (protocol, name) = (["HTTP", "GRPC"][round / 2 % 2], round % 2);
        let settings = format!("{{protocol: {protocol}, backendRef: {{name: j{name}, port: 80}}}}");
        let filter = format!("{{type: ExternalAuth, externalAuth: {settings}}}");
        edge.route("HTTPRoute", "site", &rules(&filter)).await;
        load.wait_for_backend("one").await;
    }
    load.stop().await.assert_flawless(&["one"]);
    assert!(judge.seen("").iter().any(|it| it.http2) && judge.seen("").iter().any(|it| !it.http2));
    assert_eq!(edge.proxy.stat("listener_manager.listener_modified").await, 0);
}
