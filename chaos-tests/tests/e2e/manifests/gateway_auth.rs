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
- {matches: [{path: {value: /open}}], backendRefs: [{name: two, port: 80}]}
- matches: [{path: {value: /exchange}}]
  filters:
  - type: ExternalAuth
    externalAuth:
      protocol: HTTP
      backendRef: {name: judge, port: 80}
      http: {allowedHeaders: [X-Echo-Set-Header], allowedResponseHeaders: [Authorization, X-User-Id]}
  backendRefs:
  - {name: two, port: 80, filters: [{type: RequestHeaderModifier, requestHeaderModifier: {set: [{name: x-own, value: a}]}}]}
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
    let seen = call.post("hello").seen().await;
    assert_eq!((&*seen.backend, &*seen.headers["x-user"]), ("two", "ada"));
    assert!(!seen.headers.contains_key("x-role"), "{seen:?}");
    let asked = &judge.seen("/check/listed/a?b")[0];
    assert_eq!([&asked.method, &asked.host], ["POST", "example.com"]);
    assert_eq!([&asked.headers["authorization"], &asked.headers["content-length"]], ["key", "5"]);
    assert!(!asked.headers.contains_key("x-other"), "{asked:?}");
    clients_cannot_speak_for_the_service(&edge, &judge).await;

    // With no list the backend gets the service's headers, and still the client's whole body.
    let seen = edge.get("/all").post("more than its answer").seen().await;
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

    other_spellings_get_around_nothing(&edge).await;

    drop(judge);
    for path in ["/all", "/grpc"] {
        edge.get(path).until("403").await;
    }
    edge.world.delete("service/app/judge").await;
    edge.get("/all/refused").until("500").await;
    assert_eq!(edge.get("/").outcome().await, "one");
    assert!(edge.one.seen("refused").is_empty() && edge.two.seen("refused").is_empty());
}

async fn clients_cannot_speak_for_the_service(edge: &Edge, judge: &Echo) {
    let claims = ["x-user", "x_user", "x-user-id", "x_user-id", "authorization"];
    let forged = |path| claims.iter().fold(edge.get(path), |call, name| call.header(name, "eve"));
    // `/open` asks nobody and leads to the same backend. `/` leads to another.
    for (path, left) in
        [("/listed", &claims[4..]), ("/exchange", &[]), ("/open", &claims[4..]), ("/", &claims)]
    {
        let seen = forged(path).seen().await;
        for name in claims {
            assert_eq!(seen.headers.contains_key(name), left.contains(&name), "{name}: {seen:?}");
        }
    }
    assert_eq!(judge.seen("/exchange")[0].headers["authorization"], "eve");
    let exchanged = forged("/exchange").header("x-echo-set-header", "authorization:inner");
    assert_eq!(exchanged.seen().await.headers["authorization"], "inner");
}

/// The service refuses each of these requests, and the rule for `/` leads to `one`.
async fn other_spellings_get_around_nothing(edge: &Edge) {
    let filter =
        "{type: ExternalAuth, externalAuth: {protocol: HTTP, backendRef: {name: judge, port: 80}}}";
    let rule = format!("{{filters: [{filter}], backendRefs: [{{name: two, port: 80}}]}}");
    edge.route("HTTPRoute", "admin", &format!("hostnames: [admin.test]\nrules: [{rule}]")).await;
    let call =
        |host, path: &str| Call::get(edge.port, host, &format!("{path}?refused&responseCode=401"));
    call("admin.test", "/").until("401").await;
    for host in ["admin.test.", "ADMIN.test.:80", "admin.test:"] {
        assert_eq!(call(host, "/").outcome().await, "401", "{host}");
    }
    for host in ["admin.test..", "admin.test:1:2", "u@admin.test", "admin%2etest", "admin.test,a"] {
        assert_eq!(call(host, "/").outcome().await, "400", "{host}");
    }
    for (outcome, paths) in [
        ("401", "/all//x /all/a%2Fb /all/x;y /%61ll /x/../all /x/%2e%2e/all"),
        (
            "400",
            "//all /all%2Fx /all%2fx /all%5Cx /all;x /all%3Bx /;/all /%2Fall /ALL /%2561ll /all%20",
        ),
        ("400", "/x/..%2Fall /x%2F..%2Fall /x/%2e%2e%5Call /x/%252e%252e/all //foreign //twice"),
    ] {
        for path in paths.split(' ') {
            assert_eq!(call("example.com", path).outcome().await, outcome, "{path}");
        }
    }
    let outcome = call("example.com", "/x/..;/all").outcome().await;
    assert!(["400", "401"].contains(&&*outcome), "{outcome}");
    for path in ["/projects/a%2Fb", "//x//all", "/x;all", "/allowed", "/x?to=//all/..%2F"] {
        assert_eq!(edge.get(path).seen().await.path, path);
    }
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
    load.stop().await.assert_no_failures(&["one"]);
    assert!(
        judge.seen("").iter().any(|seen| seen.http2)
            && judge.seen("").iter().any(|seen| !seen.http2)
    );
    assert_eq!(edge.proxy.stat("listener_manager.listener_modified").await, 0);
}
