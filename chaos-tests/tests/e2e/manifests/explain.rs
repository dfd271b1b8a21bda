//! `explain` against a real Envoy, on generated routes and generated requests.

use std::collections::BTreeMap;

use chancery_chaos_tests::{Mode, free_port};
use fastrand::Rng;
use serde_json::{Value, json};

use super::mesh::{PROXY_PORT, sidecar_ports};
use super::*;

const ISTIO: &str = "networking.istio.io/v1";
const SERVICES: [&str; 3] = ["a", "b", "c"];
const HOSTNAMES: [&str; 4] =
    ["x.example.com", "y.x.example.com", "*.example.com", "*.x.example.com"];
const GATEWAY_HOSTS: [&str; 8] = [
    "x.example.com.",
    "x.example.com..",
    "x.example.com",
    "X.example.com",
    "y.x.example.com",
    "z.x.example.com",
    "w.example.com",
    "other.org",
];
const MESH_HOSTS: [&str; 6] =
    ["a", "A.default", "b", "b.default.svc", "c.default.svc.cluster.local", "d"];
const PATHS: [&str; 7] = ["/", "/a", "/a/", "/ab", "/a/b", "/A", "/b.c"];
const TAILS: [&str; 9] = ["", "", "", "/", "/b", "b", "/../a/b", "/%62", "/./"];
const ODD_TAILS: [&str; 8] = ["//b", "%2Fb", "%5cb", ";p", ";p/b", "/..%2Fb", "/..;p/b", "/.;"];
const PATTERNS: [&str; 3] = ["/a/.*", "/[ab]+", "(?i)/a/b/?"];
const REPLACEMENTS: [&str; 4] = ["/", "/n", "/n/", "/n/m"];
const VALUES: [&str; 3] = ["1", "12", "2"];
const ROUNDS: u64 = 4;
const REQUESTS: usize = 80;

#[tokio::test]
async fn agrees_on_httproutes() {
    let port = free_port();
    let listeners = format!(
        "listeners: [{{name: any, port: {port}, protocol: HTTP}}, \
         {{name: x, port: {port}, protocol: HTTP, hostname: '*.x.example.com'}}]"
    );
    let edge = gateway_class() + &gateway("default/edge", &listeners);
    compare("--gateway=default/edge", "@gateway/default/edge", port, &edge, http_route).await;
}

#[tokio::test]
async fn agrees_on_virtual_services() {
    let port = free_port();
    let server = json!({"port": {"number": port, "name": "http", "protocol": "HTTP"}, "bind": "127.0.0.1", "hosts": ["*"]});
    let edge = object(
        ISTIO,
        "Gateway",
        "default/edge",
        json!({"spec": {"selector": {"app": "edge"}, "servers": [server]}}),
    );
    compare("--selector=app=edge", "@selector/app=edge", port, &edge, virtual_service).await;
}

/// Both APIs claim the same few Services.
#[tokio::test]
async fn agrees_in_the_mesh() {
    let _ports = sidecar_ports().await;
    let marked =
        object("v1", "Service", "default/marker", json!({"spec": {"ports": [{"port": 80}]}}));
    compare("--sidecar=default", "@sidecar/default", PROXY_PORT, &marked, mesh_route).await;
}

async fn compare(
    flag: &str,
    role: &str,
    port: u16,
    edge: &str,
    route: fn(&mut Rng, &str) -> String,
) {
    let (world, mut backends, mut base) = (World::start().await, Vec::new(), edge.to_owned());
    for name in SERVICES {
        backends.push(Echo::start(name).await);
        base += &service(&format!("default/{name}"), 80, &backends[backends.len() - 1]);
    }
    world.apply(&base).await;
    let _envoy = world.proxy(Mode::Delta, flag).await;

    let mut actions = BTreeMap::new();
    for seed in 0..ROUNDS {
        let random = &mut Rng::with_seed(seed);
        let routes: String = (0..6).map(|index| route(random, &format!("r{index}"))).collect();
        // A last route that shows when Envoy's worker has the new table, which is a moment after its ACK.
        world.apply(&(routes.clone() + &marker(role, seed))).await;
        let host = if port == PROXY_PORT { "marker" } else { "marker.test" };
        Call::get(port, host, &format!("/marker/{seed}/x/y/z")).until("a").await;
        for _ in 0..REQUESTS {
            let (call, parameters) = request(random, port);
            let path = format!("/v1/snapshots/{}/explain?{parameters}", role.replace('/', "%2F"));
            let explained = world.cluster.rest().get(&path).await.json();
            let reply = call.send().await.unwrap();
            let context = format!("seed {seed}: {parameters}\n{explained}\n{reply:?}\n{routes}");

            // Each rule names itself in a response header.
            let winner =
                explained["route"]["object"].as_str().zip(explained["route"]["field"].as_str());
            let winner = winner.map(|(object, field)| {
                format!(
                    "{} {}",
                    object.rsplit('/').next().unwrap(),
                    field.split('.').next().unwrap()
                )
            });
            assert_eq!(winner.as_ref(), reply.headers.get("x-rule"), "{context}");
            let action = explained["action"].as_str().unwrap();
            if action == "forward" {
                let seen = reply.seen.expect(&context);
                let cluster = format!("outbound|80||{}.default.svc.cluster.local", seen.backend);
                let is_chosen = |backend: &&Value| {
                    backend["cluster"].as_str().is_some_and(|name| name.starts_with(&cluster))
                };
                let backend = items(&explained["backends"]).iter().find(is_chosen);
                assert_eq!(backend.expect(&context)["host"], seen.host, "{context}");
                assert_eq!(explained["path"], seen.path, "{context}");
            } else {
                assert_eq!(explained["status"], reply.status, "{context}");
                assert_eq!(
                    explained["location"],
                    json!(reply.headers.get("location")),
                    "{context}"
                );
            }
            let is_unrouted = reply.status == 404;
            *actions
                .entry(if is_unrouted { "404".to_owned() } else { action.to_owned() })
                .or_insert(0) += 1;
        }
    }
    assert!(
        actions.len() == 4 && actions.values().all(|count| *count >= 5),
        "too little variety: {actions:?}"
    );
}

fn marker(role: &str, seed: u64) -> String {
    let path = format!("/marker/{seed}/x/y/z");
    if role.starts_with("@gateway") {
        let rule = format!(
            "{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: a, port: 80}}]}}"
        );
        api(
            "HTTPRoute",
            "default/marker",
            &format!("{{parentRefs: [{{name: edge}}], hostnames: [marker.test], rules: [{rule}]}}"),
        )
    } else {
        let rule =
            json!({"match": [{"uri": {"exact": path}}], "route": [{"destination": {"host": "a"}}]});
        let (gateway, host) =
            if role.starts_with("@sidecar") { ("mesh", "marker") } else { ("edge", "marker.test") };
        let spec = json!({"gateways": [gateway], "hosts": [host], "http": [rule]});
        object(ISTIO, "VirtualService", "default/marker", json!({"spec": spec}))
    }
}

fn pick<'a>(random: &mut Rng, from: &[&'a str]) -> &'a str {
    from[random.usize(..from.len())]
}

/// `value` once in `times`, and else null.
fn sometimes(random: &mut Rng, times: u8, value: impl FnOnce(&mut Rng) -> Value) -> Value {
    if random.u8(..times) == 0 { value(random) } else { Value::Null }
}

/// A request, and the query that asks `explain` about it.
fn request(random: &mut Rng, port: u16) -> (Call, String) {
    let in_mesh = port == PROXY_PORT;
    let (host, dialled) = match in_mesh {
        true => (pick(random, &MESH_HOSTS), 80),
        false => (pick(random, &GATEWAY_HOSTS), port),
    };
    let host = if random.bool() { format!("{host}:{dialled}") } else { host.to_owned() };
    let authority = if in_mesh { host.clone() } else { format!("127.0.0.1:{port}") };
    let tails: &[&str] = if random.u8(..4) == 0 { &ODD_TAILS } else { &TAILS };
    let tail = pick(random, tails);
    let query = pick(random, &["", "", "?q=1", "?q=12&q=1", "?r=1&q=2", "?q", "?q=%31"]);
    let path = format!("{}{tail}{query}", pick(random, &PATHS));
    let method = pick(random, &["GET", "GET", "POST"]);
    let mut call = Call::get(port, &host, &path).method(method);
    let mut parameters = vec![
        ("url", format!("http://{authority}{path}")),
        ("method", method.to_owned()),
        ("header", format!("Host: {host}")),
    ];
    for name in ["X-One", "x-two", "X-One"] {
        if random.u8(..3) == 0 {
            let value = pick(random, &VALUES);
            call = call.header(name, value);
            parameters.push(("header", format!("{name}: {value}")));
        }
    }
    let url = reqwest::Url::parse_with_params("http://localhost", parameters).unwrap();
    (call, url.query().unwrap().to_owned())
}

fn rules(random: &mut Rng, count: usize, list: &str, rule: fn(&mut Rng, &str) -> Value) -> Value {
    (0..count).map(|index| rule(random, &format!("{list}[{index}]"))).collect()
}

/// Only one claim gets a host, so each has many rules.
fn mesh_route(random: &mut Rng, name: &str) -> String {
    let (id, service) = (format!("default/{name}"), pick(random, &SERVICES));
    // A name keeps its kind, or the clock would decide which claim is the oldest.
    if name.ends_with(['0', '3', '4']) {
        let rules = rules(random, 12, &format!("{name} http"), istio_rule);
        return object(
            ISTIO,
            "VirtualService",
            &id,
            json!({"spec": {"hosts": [service], "http": rules}}),
        );
    }
    let rules = rules(random, 12, &format!("{name} rules"), http_rule);
    let parent = json!({"group": "", "kind": "Service", "name": service});
    object(GATEWAY_API, "HTTPRoute", &id, json!({"spec": {"parentRefs": [parent], "rules": rules}}))
}

fn http_route(random: &mut Rng, name: &str) -> String {
    let rules = rules(random, 3, &format!("{name} rules"), http_rule);
    let hostnames = sometimes(random, 2, |random| json!([pick(random, &HOSTNAMES)]));
    let spec = json!({"parentRefs": [{"name": "edge"}], "hostnames": hostnames, "rules": rules});
    object(GATEWAY_API, "HTTPRoute", &format!("default/{name}"), json!({"spec": spec}))
}

fn http_rule(random: &mut Rng, name: &str) -> Value {
    let kind = pick(random, &["PathPrefix", "PathPrefix", "Exact", "RegularExpression"]);
    let path = pick(random, if kind == "RegularExpression" { &PATTERNS } else { &PATHS });
    let test = |random: &mut Rng, name| match random.bool() {
        true => json!([{"name": name, "value": pick(random, &VALUES)}]),
        false => json!([{"name": name, "type": "RegularExpression", "value": "1.?"}]),
    };
    let matcher = json!({
        "path": {"type": kind, "value": path},
        "method": sometimes(random, 4, |_| "POST".into()),
        "headers": sometimes(random, 3, |random| test(random, "x-ONE")),
        "queryParams": sometimes(random, 4, |random| test(random, "q")),
    });
    let new_path = match (random.u8(..3), pick(random, &REPLACEMENTS)) {
        (0, with) => json!({"type": "ReplaceFullPath", "replaceFullPath": with}),
        (_, with) if kind == "PathPrefix" => {
            json!({"type": "ReplacePrefixMatch", "replacePrefixMatch": with})
        }
        _ => Value::Null,
    };
    let mut change =
        json!({"path": new_path, "hostname": sometimes(random, 3, |_| "new.org".into())});
    let backend = |name| json!({"name": name, "port": 80});
    let (filter, backends) = match random.u8(..6) {
        0 | 1 => {
            change["scheme"] = sometimes(random, 2, |_| "https".into());
            change["port"] = sometimes(random, 3, |random| json!(random.choice([80, 443, 8443])));
            change["statusCode"] = json!(random.choice([301, 302, 308]));
            (json!({"type": "RequestRedirect", "requestRedirect": change}), Value::Null)
        }
        choice => {
            let first = backend(if choice == 2 { "missing" } else { pick(random, &SERVICES) });
            let backends = if choice == 3 { json!([first, backend("c")]) } else { json!([first]) };
            (json!({"type": "URLRewrite", "urlRewrite": change}), backends)
        }
    };
    let label = json!({"type": "ResponseHeaderModifier", "responseHeaderModifier": {"set": [{"name": "x-rule", "value": name}]}});
    let mut filters = vec![label, filter];
    if random.u8(..8) == 0 {
        let service = json!({"protocol": "HTTP", "backendRef": backend("a")});
        filters.push(json!({"type": "ExternalAuth", "externalAuth": service}));
    }
    json!({"matches": [matcher], "filters": filters, "backendRefs": backends})
}

fn virtual_service(random: &mut Rng, name: &str) -> String {
    let rules = rules(random, 3, &format!("{name} http"), istio_rule);
    let spec = json!({"gateways": ["edge"], "hosts": [pick(random, &HOSTNAMES)], "http": rules});
    object(ISTIO, "VirtualService", &format!("default/{name}"), json!({"spec": spec}))
}

fn istio_rule(random: &mut Rng, name: &str) -> Value {
    let kind = pick(random, &["prefix", "prefix", "exact", "regex"]);
    let text = |random: &mut Rng| match random.u8(..4) {
        0 => json!({"regex": "1.?"}),
        1 => json!({"prefix": "1"}),
        _ => json!({"exact": pick(random, &VALUES)}),
    };
    let matcher = json!({
        "uri": {kind: pick(random, if kind == "regex" { &PATTERNS } else { &PATHS })},
        "ignoreUriCase": random.u8(..4) == 0,
        "method": sometimes(random, 5, |_| json!({"exact": "POST"})),
        "headers": sometimes(random, 4, |random| json!({"x-one": text(random)})),
        "withoutHeaders": sometimes(random, 4, |random| json!({"x-two": if random.bool() { text(random) } else { json!({}) }})),
        "queryParams": sometimes(random, 5, |random| json!({"q": text(random)})),
    });
    let mut rule = json!({"match": [matcher], "headers": {"response": {"set": {"x-rule": name}}}});
    let authority = sometimes(random, 3, |_| "new.org".into());
    let uri = pick(random, &REPLACEMENTS);
    match random.u8(..7) {
        0 | 1 => {
            let (scheme, port) =
                (sometimes(random, 2, |_| "https".into()), sometimes(random, 3, |_| 8443.into()));
            rule["redirect"] =
                json!({"uri": uri, "authority": authority, "scheme": scheme, "port": port});
        }
        2 => rule["directResponse"] = json!({"status": random.choice([403, 418])}),
        choice => {
            rule["route"] = json!([{"destination": {"host": pick(random, &SERVICES)}}]);
            rule["rewrite"] = match choice {
                3 => json!({"uriRegexRewrite": {"match": "/(a)(/?)", "rewrite": "/\\1\\1\\2"}}),
                4 => Value::Null,
                _ => json!({"uri": uri, "authority": authority}),
            };
        }
    }
    rule
}
