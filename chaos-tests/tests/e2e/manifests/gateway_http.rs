//! HTTPRoutes and GRPCRoutes at a Gateway.

use chancery_api::snapshots::Snapshot;
use chancery_chaos_tests::{Flavor, Mode, Release, eventually, free_port};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::edge::Edge;
use super::*;

in_both_modes!(a_route_across_three_namespaces_needs_both_consents);

async fn a_route_across_three_namespaces_needs_both_consents(flavor: Flavor) {
    const ROUTE: &str = "httproute/team/shop";
    let (world, port, backend) = (World::start().await, free_port(), Echo::start("store").await);
    let team = |exposed: &str| {
        object("v1", "Namespace", "team", json!({"metadata": {"labels": {"exposed": exposed}}}))
    };
    let allowed = "{namespaces: {from: Selector, selector: {matchLabels: {exposed: 'yes'}}}}";
    let edge = format!(
        "listeners: [{{name: http, protocol: HTTP, port: {port}, allowedRoutes: {allowed}}}]"
    );
    let route = "
parentRefs: [{name: edge, namespace: infra}]
rules: [{backendRefs: [{name: store, namespace: data, port: 80}]}]";
    let grant = "
from: [{group: gateway.networking.k8s.io, kind: HTTPRoute, namespace: team}]
to: [{group: '', kind: Service, name: store}]";
    let (route, grant) =
        (api("HTTPRoute", "team/shop", route), api("ReferenceGrant", "data/team", grant));
    let store = service("data/store", 80, &backend);
    world
        .apply(&[gateway_class(), gateway("infra/edge", &edge), team("no"), route, store].concat())
        .await;
    let proxy = world.proxy(flavor, "--gateway=infra/edge").await;

    let call = Call::get(port, "example.com", "/");
    let expect = async |outcome, accepted, resolved| {
        call.until(outcome).await;
        assert_eq!(world.condition(ROUTE, "Accepted").await, accepted);
        assert_eq!(world.condition(ROUTE, "ResolvedRefs").await, resolved);
    };
    expect("404", "False NotAllowedByListeners", "False RefNotPermitted").await;
    world.apply(&team("yes")).await;
    expect("500", "True Accepted", "False RefNotPermitted").await;
    assert!(backend.seen("").is_empty());
    world.apply(&grant).await;
    expect("store", "True Accepted", "True ResolvedRefs").await;
    let snapshot: Snapshot =
        world.cluster.rest().get("/v1/snapshots/%40gateway%2Finfra%2Fedge").await.parse();
    let sources = snapshot.sources.unwrap();
    for consent in ["namespace/-/team", "referencegrant/data/team"] {
        assert!(sources.contains(&consent.into()), "{sources:?}");
    }

    world.apply(&team("no")).await;
    expect("404", "False NotAllowedByListeners", "True ResolvedRefs").await;
    world.apply(&team("yes")).await;
    expect("store", "True Accepted", "True ResolvedRefs").await;
    world.delete("referencegrant/data/team").await;
    expect("500", "True Accepted", "False RefNotPermitted").await;
    world.apply(&grant).await;
    expect("store", "True Accepted", "True ResolvedRefs").await;

    world.delete("gateway/infra/edge").await;
    expect("closed", "False NoMatchingParent", "True ResolvedRefs").await;
    assert_eq!(proxy.rejections().await, 0);
}

#[tokio::test]
async fn a_grpc_route_matches_methods_and_reaches_its_backend_by_http2() {
    let edge = Edge::start(Mode::Delta).await;
    edge.route("HTTPRoute", "web", "rules: [{backendRefs: [{name: one, port: 80}]}]").await;
    let rules = "
hostnames: [example.com]
rules:
- {matches: [{method: {service: shop.Orders}}], backendRefs: [{name: one, port: 80}]}
- matches:
  - method: {service: shop.Orders, method: Cancel}
  - {method: {service: shop.Orders}, headers: [{name: Canary, value: 'yes'}]}
  - method: {type: RegularExpression, service: '^shop\\.v[0-9]\\.Carts$', method: 'Get|List'}
  backendRefs: [{name: two, port: 80}]
- {matches: [{method: {method: Lost}}], backendRefs: [{name: missing, port: 80}]}";
    edge.route("GRPCRoute", "orders", rules).await;

    edge.get("/shop.Orders/Get").grpc().until("one").await;
    assert_eq!(edge.get("/shop.Orders/Get").grpc().header("canary", "yes").outcome().await, "two");
    for (path, outcome) in [
        ("/shop.Orders/Cancel", "two"),
        ("/shop.v2.Carts/List", "two"),
        ("/any.Thing/Lost", "grpc 14"),
    ] {
        assert_eq!(edge.get(path).grpc().outcome().await, outcome, "{path}");
    }
    assert!(edge.one.seen("/shop").iter().chain(&edge.two.seen("")).all(|seen| seen.http2));
    // The HTTPRoute has the same Service, and still speaks HTTP/1.1 to it.
    assert!(!edge.get("/shop.Orders/Cancel").http2().seen().await.http2);

    edge.world.delete("httproute/app/web").await;
    edge.get("/shop.OrdersToo/Get").grpc().until("grpc 12").await;
    assert_eq!(edge.get("/shop.Orders/Get").grpc().outcome().await, "one");
}

#[tokio::test]
async fn a_websocket_carries_bytes_both_ways_and_outlives_a_change_of_routes() {
    let edge = Edge::start(Mode::Delta).await;
    edge.route("HTTPRoute", "chat", "rules: [{backendRefs: [{name: one, port: 80}]}]").await;
    edge.get("/").until("one").await;
    let mut socket = edge.get("/chat").websocket().await.unwrap();
    for number in [1, 2] {
        socket.write_u64(number).await.unwrap();
        assert_eq!(socket.read_u64().await.unwrap(), number);
        let other = format!(
            "rules: [{{matches: [{{path: {{value: /{number}}}}}], backendRefs: [{{name: two, port: 80}}]}}]"
        );
        edge.route("HTTPRoute", "other", &other).await;
    }
}

#[tokio::test]
async fn a_slow_try_is_retried_and_the_request_limit_ends_all_tries() {
    let edge = Edge::start(Mode::Delta).await;
    let rules = "
rules:
- {retry: {attempts: 2}, timeouts: {backendRequest: 500ms}, backendRefs: [{name: one, port: 80}]}
- matches: [{path: {value: /limited}}]
  retry: {attempts: 100}
  timeouts: {request: 1s, backendRequest: 400ms}
  backendRefs: [{name: two, port: 80}]";
    edge.route("HTTPRoute", "slow", rules).await;
    edge.get("/").until("one").await;
    edge.get("/once?delay=600s&succeedAfter=1").until("one").await;
    // Only connection errors and the listed codes are retried.
    assert_eq!(edge.get("/fails?responseCode=503").outcome().await, "503");
    assert_eq!(edge.get("/limited?delay=600s").outcome().await, "504");
    assert!(edge.two.seen("/limited").len() <= 3);

    let refused = edge.get("/limited");
    drop(edge.two);
    let retries = async || edge.proxy.stat_sum("two.*upstream_rq_retry$").await;
    let before = retries().await;
    eventually("a refused connection is retried", async || {
        refused.outcome().await != "two" && retries().await > before
    })
    .await;
}

/// Each of these would make Envoy reject the whole table, or let a guarded request through, if it were passed on.
#[tokio::test]
async fn broken_rules_block_no_other_route_on_the_oldest_envoy() {
    let edge = Edge::start(Flavor { mode: Mode::Sotw, release: Release::Oldest }).await;
    let rules = r#"
rules:
- backendRefs: [{name: one, port: 80}]
- {matches: [{path: {type: RegularExpression, value: '/(?=regex)'}}], backendRefs: [{name: two, port: 80}]}
- matches: [{path: {value: /host}}]
  filters: [{type: RequestHeaderModifier, requestHeaderModifier: {remove: [Host]}}]
  backendRefs: [{name: two, port: 80}]
- matches: [{path: {value: /line}}]
  filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: "/a\nb"}}}]
  backendRefs: [{name: two, port: 80}]
- matches: [{path: {value: /guarded}}]
  filters: [{type: ExtensionRef, extensionRef: {group: example.com, kind: Login, name: staff}}]
  backendRefs: [{name: two, port: 80}]
- {matches: [{path: {value: /weightless}}], backendRefs: [{name: two, port: 80, weight: 0}]}
- matches: [{path: {value: /half}}]
  backendRefs: [{name: two, port: 80}, {name: missing, port: 80}]
- matches: [{path: {type: RegularExpression, value: '/long/[a-z]{1,200}'}}]
  filters:
  - type: RequestHeaderModifier
    requestHeaderModifier: {set: [{name: Host, value: inner.example}, {name: X-Share, value: '100%'}]}
  - {type: CORS, cors: {allowOrigins: ['https://*.example.com:443']}}
  - {type: RequestMirror, requestMirror: {backendRef: {name: one, port: 80}}}
  backendRefs:
  - name: two
    port: 80
    filters: [{type: URLRewrite, urlRewrite: {path: {type: ReplaceFullPath, replaceFullPath: /short}}}]"#;
    edge.route("HTTPRoute", "mixed", rules).await;
    edge.get("/").until("one").await;
    for (path, outcome) in [
        ("/regex", "one"),
        ("/host", "one"),
        ("/line", "one"),
        ("/guarded", "500"),
        ("/weightless", "500"),
    ] {
        assert_eq!(edge.get(path).outcome().await, outcome, "{path}");
    }
    edge.get("/half").until("500").await;
    edge.get("/half").until("two").await;

    let reply =
        edge.get("/long/a?x=1").header("origin", "https://a.b.example.com").send().await.unwrap();
    assert_eq!(reply.body, "two");
    let seen = reply.seen.unwrap();
    assert_eq!(
        [&seen.host, &seen.path, &seen.headers["x-share"]],
        ["inner.example", "/short?x=1", "100%"]
    );
    assert_eq!(reply.headers["access-control-allow-origin"], "https://a.b.example.com");
    for (r#type, expected) in [
        ("Accepted", "True Accepted"),
        ("PartiallyInvalid", "True UnsupportedValue"),
        ("ResolvedRefs", "False InvalidKind"),
    ] {
        assert_eq!(edge.world.condition("httproute/app/mixed", r#type).await, expected);
    }
    assert_eq!(edge.proxy.rejections().await, 0);
}

#[tokio::test]
async fn each_backend_has_its_own_filters_and_its_share() {
    let edge = Edge::start(Mode::Delta).await;
    let prefix =
        |with| format!("{{path: {{type: ReplacePrefixMatch, replacePrefixMatch: {with}}}}}");
    let rules = format!(
        "rules:
- backendRefs:
  - {{name: one, port: 80, filters: [{{type: URLRewrite, urlRewrite: {}}}]}}
  - {{name: two, port: 80, filters: [{{type: URLRewrite, urlRewrite: {}}}]}}
  - {{name: two, port: 80, weight: 2, filters: [{{type: RequestRedirect, requestRedirect: {{}}}}]}}",
        prefix("/v1"),
        prefix("/v2"),
    );
    edge.route("HTTPRoute", "versions", &rules).await;
    edge.get("/ready").until("302").await;
    let mut redirected = 0_usize;
    for _ in 0..1000 {
        redirected += usize::from(edge.get("/x").outcome().await == "302");
    }
    let counts = [edge.one.seen("/v1/x").len(), edge.two.seen("/v2/x").len(), redirected];
    assert_eq!(counts.iter().sum::<usize>(), 1000);
    // Five standard deviations. Fractions that were drawn one by one would give the second 375.
    assert!(
        counts.iter().zip([250, 250, 500]).all(|(count, mean)| count.abs_diff(mean) < 80),
        "{counts:?}"
    );

    let url = format!("http://example.com:{}/x", edge.port);
    let explained = edge.world.cluster.cli(["explain", "--gateway=app/edge", &url, "-o", "json"]);
    let portions = explained.run().await.success().json()["portions"].take();
    assert_eq!(
        (&portions[1]["percent"], &portions[1]["outcome"]["path"]),
        (&json!(25.0), &json!("/v2/x"))
    );
}

#[tokio::test]
async fn a_mirror_gets_its_share_of_a_backends_share() {
    let edge = Edge::start(Mode::Delta).await;
    let mirror = "filters: [{type: RequestMirror, requestMirror: {backendRef: {name: two, port: 80}, percent: 50}}]";
    let rules = format!(
        "rules:
- {{matches: [{{path: {{value: /first}}}}], backendRefs: [{{name: one, port: 80, {mirror}}}, {{name: gone, port: 80}}]}}
- {{matches: [{{path: {{value: /last}}}}], backendRefs: [{{name: gone, port: 80}}, {{name: one, port: 80, {mirror}}}]}}
- {{{mirror}, backendRefs: [{{name: gone, port: 80}}, {{name: one, port: 80}}]}}"
    );
    edge.route("HTTPRoute", "mirrors", &rules).await;
    edge.get("/ready").until("one").await;
    for path in ["/first", "/last", "/rule"] {
        // A threshold that ignored the split would mirror all of them, or none.
        while edge.one.seen(path).len() < 100 {
            edge.get(path).until("one").await;
        }
        eventually("about half are mirrored", async || edge.two.seen(path).len() > 20).await;
        assert!(edge.two.seen(path).len() < 80, "{path}");
    }
}

/// The specification's table for `ReplacePrefixMatch`, in rewrites and in redirects.
#[tokio::test]
async fn prefixes_are_replaced_by_whole_segments() {
    let table = [
        ("/foo", "/xyz", [("/foo/bar", "/xyz/bar"), ("/foo", "/xyz"), ("/foo/", "/xyz/")]),
        (
            "/foo/",
            "/xyz/",
            [("/foo/bar", "/xyz/bar"), ("/foo", "/xyz"), ("/foo?a=/foo", "/xyz?a=/foo")],
        ),
        ("/foo", "", [("/foo/bar", "/bar"), ("/foo/", "/"), ("/foo", "/")]),
        ("/f.o", "/", [("/f.o/f.o", "/f.o"), ("/f.o/", "/"), ("/f.o?a=1", "/?a=1")]),
        ("/", "/xyz", [("/bar", "/xyz/bar"), ("/", "/xyz/"), ("/a/b?c", "/xyz/a/b?c")]),
        ("/", "/", [("/bar", "/bar"), ("/", "/"), ("/a/", "/a/")]),
    ];
    let edge = Edge::start(Mode::Delta).await;
    for (prefix, with, cases) in table {
        let path = json!({"path": {"type": "ReplacePrefixMatch", "replacePrefixMatch": with}});
        let rules = json!([
            {
                "matches": [{"path": {"value": prefix}}],
                "filters": [{"type": "URLRewrite", "urlRewrite": path}],
                "backendRefs": [{"name": "one", "port": 80}],
            },
            {
                "matches": [{"path": {"value": prefix}, "method": "POST"}],
                "filters": [{"type": "RequestRedirect", "requestRedirect": path}],
            },
        ]);
        edge.route("HTTPRoute", "paths", &format!("rules: {rules}")).await;
        for (sent, expected) in cases {
            assert_eq!(edge.get(sent).seen().await.path, expected, "{prefix} to {with}");
            let redirect = edge.get(sent).method("POST").send().await.unwrap();
            assert_eq!(
                redirect.headers["location"],
                format!("http://example.com:{}{expected}", edge.port)
            );
        }
    }
}
