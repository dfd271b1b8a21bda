//! Istio's Gateways and VirtualServices: the reference example, and the rest of what a rule can do.

use std::time::{Duration, Instant};

use chancery_api::proxies::SyncState;
use chancery_chaos_tests::{Envoy, Flavor, Load, Mode, Release, eventually, free_port};
use serde_json::{Value, json};

use super::*;

const INGRESS: &str = "--selector=istio=ingressgateway";
pub const HOST: &str = "bookinfo.example.com";
const REVIEWS: &str = "virtualservice/default/reviews";

/// `spec` is YAML.
pub fn istio(kind: &str, name: &str, spec: &str) -> String {
    let spec: Value =
        serde_saphyr::from_str(spec).unwrap_or_else(|error| panic!("{error}\n{spec}"));
    object("networking.istio.io/v1", kind, name, json!({"spec": spec}))
}

/// A host on 127.0.0.1 that serves the port named `http`. `labels` is YAML.
pub fn workload(name: &str, labels: &str, backend: &Echo) -> String {
    let spec = format!(
        "{{address: 127.0.0.1, ports: {{http: {}}}, labels: {labels}}}",
        backend.addr.port()
    );
    istio("WorkloadEntry", name, &spec)
}

/// A Service with port 80, named `http`, that selects the workloads whose label `app` is its name.
pub fn selecting_service(name: &str) -> String {
    let spec = json!({"selector": {"app": name.rsplit('/').next()}, "ports": [{"name": "http", "port": 80}]});
    object("v1", "Service", name, json!({"spec": spec}))
}

/// The Gateway `default/edge`, with one server for each port, protocol and rest of its fields.
fn edge(servers: &[(u16, &str, &str)]) -> String {
    let server = |(at, (port, protocol, rest)): (usize, &(u16, &str, &str))| {
        format!(
            "{{port: {{number: {port}, name: p{at}, protocol: {protocol}}}, bind: 127.0.0.1, {rest}}}"
        )
    };
    let servers: Vec<_> = servers.iter().enumerate().map(server).collect();
    istio(
        "Gateway",
        "default/edge",
        &format!("{{selector: {{istio: ingressgateway}}, servers: [{}]}}", servers.join(",")),
    )
}

/// The VirtualService `default/all`, for every host of `default/edge`.
pub fn at_edge(rules: &str) -> String {
    istio("VirtualService", "default/all", &format!("hosts: ['*']\ngateways: [edge]\n{rules}"))
}

/// A proxy with a plain HTTP port for every host.
pub async fn ingress(world: &World, objects: &str) -> (Envoy, u16) {
    let port = free_port();
    world.apply(&(edge(&[(port, "HTTP", "hosts: ['*']")]) + objects)).await;
    (world.proxy(Mode::Delta, INGRESS).await, port)
}

/// The example's documents, with ports that are free.
fn bookinfo(port: u16, v2: &Echo, v3: &Echo) -> Vec<String> {
    let ports =
        [("number: 8080", port), ("http: 9082", v2.addr.port()), ("http: 9083", v3.addr.port())];
    let mut text = include_str!("../../../../examples/bookinfo.yaml").to_owned();
    for (written, port) in ports {
        assert!(text.contains(written));
        text =
            text.replace(written, &format!("{}{port}", written.trim_end_matches(char::is_numeric)));
    }
    text.split("\n---\n").map(|document| format!("---\n{document}\n")).collect()
}

/// The reason and message of each condition that is a fault.
async fn faults(world: &World, id: &str) -> Vec<String> {
    let object = world.get(id).await;
    let is_fault = |condition: &&Value| {
        ["Accepted", "ResolvedRefs", "Programmed"].contains(&condition["type"].as_str().unwrap())
            != (condition["status"] == "True")
    };
    let faults = items(&object["status"]["conditions"]).iter().filter(is_fault);
    faults
        .map(|fault| {
            format!("{}: {}", fault["reason"].as_str().unwrap(), fault["message"].as_str().unwrap())
        })
        .collect()
}

#[tokio::test]
async fn the_reference_example_splits_rewrites_retries_and_times_out() {
    let (world, port) = (World::start().await, free_port());
    let (v2, v3) = (Echo::start("v2").await, Echo::start("v3").await);
    let reply = world.apply(&bookinfo(port, &v2, &v3).concat()).await;
    let [warning] = &reply.warnings[..] else { panic!("{reply:?}") };
    assert!(warning.contains("rewrites /reviews/x to //x"), "{warning}");
    let envoy = world.proxy(Mode::Delta, INGRESS).await;
    let call = |path: &str| Call::get(port, HOST, path);
    call("/reviews").until("v3").await;
    assert_eq!(
        envoy.clusters().await,
        ["v2", "v3"]
            .map(|subset| format!("outbound|9080|{subset}|reviews.default.svc.cluster.local"))
    );

    for _ in 0..400 {
        assert_eq!(call("/reviews?split").seen().await.path, "/?split");
    }
    // 80 are expected, and the bounds are six standard deviations away.
    assert!((32..=128).contains(&v3.seen("split").len()), "{} of 400", v3.seen("split").len());
    assert_eq!(call("/reviews/detail").seen().await.path, "//detail");
    assert_eq!(call("/ratings").outcome().await, "404");
    assert_eq!(Call::get(port, "other.example.com", "/reviews").outcome().await, "404");
    assert_eq!(
        Call::get(port, &format!("{HOST}:{port}"), "/reviews").send().await.unwrap().status,
        200
    );

    let hits = |part: &str| v2.seen(part).len() + v3.seen(part).len();
    assert_eq!(call("/reviews?responseCode=503").outcome().await, "503");
    assert_eq!(hits("responseCode"), 4);
    // A machine that stalls for a second has no time for the third try, so the request may be repeated.
    let mut round = 0;
    eventually("a slow backend is tried three times", async || {
        round += 1;
        let (query, start) = (format!("round={round}&delay=30s"), Instant::now());
        assert_eq!(call(&format!("/reviews?{query}")).outcome().await, "504");
        assert!(start.elapsed() > Duration::from_millis(4900) && hits(&query) <= 3);
        hits(&query) == 3
    })
    .await;
}

#[tokio::test]
async fn status_names_each_piece_that_the_reference_example_lacks() {
    let (world, port) = (World::start().await, free_port());
    let (v2, v3) = (Echo::start("v2").await, Echo::start("v3").await);
    let [gateway, route, service, rule, first, second] =
        bookinfo(port, &v2, &v3).try_into().unwrap();
    let lacks = async |file: &str, expected: &[&str]| {
        world.apply(file).await;
        let mut found = faults(&world, REVIEWS).await;
        found.retain(|fault| !fault.starts_with("DoubledSlash"));
        assert!(
            found.len() == expected.len()
                && found.iter().zip(expected).all(|(fault, part)| fault.contains(part)),
            "{found:#?}"
        );
    };
    let no_service = "BackendNotFound: there is no Service default/reviews";
    lacks(
        &route,
        &[
            "NoMatchingParent: there is no Istio Gateway default/bookinfo",
            no_service,
            "no Gateway serves it",
        ],
    )
    .await;
    lacks(&gateway, &[no_service]).await;
    let _envoy = world.proxy(Mode::Sotw, INGRESS).await;
    let call = Call::get(port, HOST, "/reviews");
    call.until("500").await;
    lacks(
        &service,
        &["DestinationRuleNotFound: no DestinationRule for reviews.default.svc.cluster.local"],
    )
    .await;
    let partial = rule.replace("name: v3", "name: v4");
    lacks(
        &partial,
        &[
            "SubsetNotFound: DestinationRule default/reviews has no subset v3",
            "selects no WorkloadEntry",
        ],
    )
    .await;
    lacks(&rule, &["Service default/reviews has no endpoints for port 9080"]).await;
    call.until("503").await;
    lacks(
        &first,
        &["no endpoint of Service default/reviews for port 9080 has the labels version=v3"],
    )
    .await;
    lacks(&second, &[]).await;
    call.until("v3").await;
    world.delete("istio-gateway/default/bookinfo").await;
    call.until("closed").await;
}

#[tokio::test]
async fn subsets_are_renamed_and_relabelled_under_load() {
    let world = World::start().await;
    let (a, b) = (Echo::start("a").await, Echo::start("b").await);
    let routed = |subset: &str, version: &str| {
        istio(
            "DestinationRule",
            "default/web",
            &format!(
                "{{host: web, subsets: [{{name: {subset}, labels: {{version: {version}}}}}]}}"
            ),
        ) + &at_edge(&format!(
            "http: [{{retries: {{attempts: 0}}, route: [{{destination: {{host: web, subset: {subset}}}}}]}}]"
        ))
    };
    let hosts = workload("default/a", "{app: web, version: a}", &a)
        + &workload("default/b", "{app: web, version: b}", &b);
    let (envoy, port) =
        ingress(&world, &(selecting_service("default/web") + &hosts + &routed("one", "a"))).await;
    Call::get(port, HOST, "/").until("a").await;
    let load = Load::start(port);
    for (subset, version) in [("two", "a"), ("three", "b"), ("three", "a"), ("one", "b")] {
        world.apply(&routed(subset, version)).await;
        load.wait_for_backend(version).await;
    }
    load.stop().await.assert_no_failures(&["a", "b"]);
    assert_eq!(envoy.rejections().await, 0);
}

#[tokio::test]
async fn rules_match_inject_mirror_edit_and_answer() {
    let world = World::start().await;
    let (web, copy) = (Echo::start("web").await, Echo::start("copy").await);
    let rules = at_edge(
        r"http:
- match: [{uri: {prefix: /who}, withoutHeaders: {x-bot: {}, x-tier: {exact: free}}, queryParams: {id: {regex: '\d+'}}}]
  route: [{destination: {host: copy}}]
- match: [{uri: {exact: /abort}}]
  fault: {abort: {httpStatus: 418, percentage: {value: 100}}, delay: {fixedDelay: 200ms, percentage: {value: 100}}}
  route: [{destination: {host: web}}]
- match: [{uri: {exact: /grpc}}]
  fault: {abort: {grpcStatus: NOT_FOUND, percentage: {value: 100}}}
  route: [{destination: {host: web}}]
- {match: [{uri: {exact: /mirror}}], mirror: {host: copy}, route: [{destination: {host: web}}]}
- match: [{uri: {exact: /cors}}]
  corsPolicy: {allowOrigins: [{prefix: 'https://shop.'}], allowMethods: [PUT], maxAge: 1m, allowCredentials: true}
  route: [{destination: {host: web}}]
- match: [{uri: {regex: '/v\d/.*'}}]
  rewrite: {authority: inner, uriRegexRewrite: {match: '^/v(\d)/(.*)$', rewrite: '/\2/\1'}}
  headers:
    request: {set: {x-from: '%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT% 5%%'}, remove: [x-secret]}
    response: {add: {x-edge: 'yes'}}
  route: [{destination: {host: web}}]
- {match: [{uri: {exact: /MOVED}, ignoreUriCase: true}], redirect: {uri: /here, authority: new.example.com}}
- {match: [{uri: {exact: /text}}], directResponse: {status: 202, body: {string: hello}}}
- {match: [{uri: {prefix: /team}}], delegate: {name: team}}
- route: [{destination: {host: web}}]",
    );
    let team = istio(
        "VirtualService",
        "default/team",
        "http: [{match: [{method: {exact: PUT}}], route: [{destination: {host: copy}}]}]",
    );
    let services = service("default/web", 80, &web) + &service("default/copy", 80, &copy);
    let (_envoy, port) = ingress(&world, &(services + &rules + &team)).await;
    let call = |path: &str| Call::get(port, HOST, path);
    call("/").until("web").await;

    for (call, outcome) in [
        (call("/who?id=7"), "copy"),
        (call("/who?id=7").header("x-tier", "paid"), "copy"),
        (call("/who?id=7").header("x-tier", "free"), "web"),
        (call("/who?id=7").header("x-bot", "1"), "web"),
        (call("/who?id=7x"), "web"),
        (call("/grpc").grpc(), "grpc 5"),
        (call("/team/a").method("PUT"), "copy"),
        (call("/team/a"), "web"),
        (call("/other").method("PUT"), "web"),
        (call("/?responseCode=503"), "503"),
        (call("/mirror"), "web"),
    ] {
        assert_eq!(call.outcome().await, outcome);
    }
    assert_eq!(web.seen("responseCode").len(), 1, "by default a 503 is not retried");
    eventually("the copy arrives", async || copy.seen("/mirror").len() == 1).await;
    let start = Instant::now();
    assert_eq!(call("/abort").outcome().await, "418");
    assert!(start.elapsed() >= Duration::from_millis(190) && web.seen("/abort").is_empty());

    let preflight = |origin| {
        call("/cors")
            .method("OPTIONS")
            .header("origin", origin)
            .header("access-control-request-method", "PUT")
    };
    let allowed = preflight("https://shop.example").send().await.unwrap();
    let header = |name: &str| allowed.headers[&format!("access-control-{name}")].as_str();
    let names = ["allow-origin", "allow-methods", "max-age", "allow-credentials"];
    assert_eq!(names.map(header), ["https://shop.example", "PUT", "60", "true"]);
    let other = preflight("https://other.example").send().await.unwrap();
    assert!(
        allowed.seen.is_none()
            && other.seen.is_some()
            && !other.headers.contains_key("access-control-allow-origin")
    );

    let reply = call("/v2/books?q").header("x-secret", "1").send().await.unwrap();
    let seen = reply.seen.unwrap();
    assert_eq!(
        [&seen.host, &seen.path, &seen.headers["x-from"]],
        ["inner", "/books/2?q", "127.0.0.1 5%"]
    );
    assert!(!seen.headers.contains_key("x-secret") && reply.headers["x-edge"] == "yes");
    let moved = call("/moved").send().await.unwrap();
    assert_eq!((moved.status, &*moved.headers["location"]), (301, "http://new.example.com/here"));
    let text = call("/text").send().await.unwrap();
    assert_eq!((text.status, &*text.body), (202, "hello"));
}

#[tokio::test]
async fn servers_end_tls_check_clients_pass_connections_on_and_redirect() {
    let (world, [http, tls, tcp]) = (World::start().await, [free_port(), free_port(), free_port()]);
    let (authority, strangers) = (Authority::new("ours"), Authority::new("theirs"));
    let identity = authority.issue(&["*.example.com"]);
    let (web, sealed) = (Echo::start("web").await, Echo::tls("sealed", &identity, None).await);
    let [chain, key] = [("chain", &identity.chain), ("key", &identity.key)]
        .map(|(name, pem)| world.cluster.scratch.write(name, pem));
    let from_files = format!(
        "hosts: [files.example.com], tls: {{mode: SIMPLE, serverCertificate: {chain:?}, privateKey: {key:?}}}"
    );
    let gateway = edge(&[
        (http, "HTTP", "hosts: ['*'], tls: {httpsRedirect: true}"),
        (tls, "HTTPS", "hosts: ['*.example.com'], tls: {mode: SIMPLE, credentialName: site}"),
        (tls, "HTTPS", "hosts: [admin.example.com], tls: {mode: MUTUAL, credentialName: site}"),
        (tls, "HTTPS", "hosts: [mesh.example.com], tls: {mode: SIMPLE, credentialName: lost}"),
        (tls, "HTTPS", &from_files),
        (tls, "TLS", "hosts: [sealed.example.com], tls: {mode: PASSTHROUGH}"),
        (tcp, "TCP", "hosts: ['*']"),
    ]);
    let rules = at_edge(
        "http: [{route: [{destination: {host: web}}]}]
tls: [{match: [{sniHosts: [sealed.example.com]}], route: [{destination: {host: sealed}}]}]
tcp: [{route: [{destination: {host: web}}]}]",
    );
    let clients = object(
        "v1",
        "Secret",
        "default/site-cacert",
        json!({"stringData": {"cacert": authority.pem()}}),
    );
    let services = service("default/web", 80, &web) + &service("default/sealed", 443, &sealed);
    world
        .apply(
            &(gateway
                + &rules
                + &tls_secret("istio-system/site", &identity)
                + &clients
                + &services),
        )
        .await;
    let envoy = world.proxy(Flavor { mode: Mode::Sotw, release: Release::Oldest }, INGRESS).await;

    let secure = |name: &str, host: &str| {
        Call::get(tls, &format!("{host}.example.com"), "/")
            .tls(&format!("{name}.example.com"), &authority)
    };
    secure("www", "www").http2().until("web").await;
    secure("files", "files").until("web").await;
    secure("sealed", "sealed").until("sealed").await;
    Call::get(tcp, "anything", "/").until("web").await;
    secure("admin", "admin").identity(&authority.issue(&["client"])).until("web").await;
    assert_eq!(secure("admin", "admin").outcome().await, "closed");
    assert_eq!(
        secure("admin", "admin").identity(&strangers.issue(&["client"])).outcome().await,
        "closed"
    );
    assert_eq!(
        secure("www", "admin").outcome().await,
        "421",
        "another server name must not get around the check"
    );
    assert_eq!(secure("mesh", "mesh").outcome().await, "closed");
    let moved = Call::get(http, "www.example.com", "/a?b").send().await.unwrap();
    assert_eq!((moved.status, &*moved.headers["location"]), (301, "https://www.example.com/a?b"));
    assert_eq!(envoy.rejections().await, 0);
}

#[tokio::test]
async fn a_file_that_a_proxy_lacks_keeps_no_other_certificate_from_it() {
    let (world, authority, port) = (World::start().await, Authority::new("ours"), free_port());
    let names = ["a", "b", "c", "d", "e", "f"];
    let server = |name: &str| {
        let lost = world.cluster.scratch.join("lost").join(name);
        let source = match name {
            "b" | "e" => format!("serverCertificate: {lost:?}, privateKey: {lost:?}"),
            _ => format!("credentialName: {name}"),
        };
        format!("hosts: [{name}.example.com], tls: {{mode: SIMPLE, {source}}}")
    };
    let (servers, identity) = (names.map(server), authority.issue(&["*.example.com"]));
    let secrets = names.map(|name| tls_secret(&format!("default/{name}"), &identity)).concat();
    let gateway = edge(&servers.each_ref().map(|server| (port, "HTTPS", server.as_str())));
    world.apply(&(gateway + &secrets + &at_edge("http: [{directResponse: {status: 204}}]"))).await;
    let builder = Envoy::builder(Mode::Delta, "edge", &world.cluster.xds_addrs());
    let _envoy = builder.bootstrap_flag(INGRESS).without_timeouts().start().await;
    for (name, outcome) in [("a", "204"), ("c", "204"), ("d", "204"), ("f", "204"), ("b", "closed")]
    {
        let host = format!("{name}.example.com");
        Call::get(port, &host, "/").tls(&host, &authority).until(outcome).await;
    }
    let proxy = world.cluster.rest().wait_for_proxy("edge", SyncState::Rejected).await;
    assert!(proxy.error.as_ref().unwrap().contains("/lost/"), "{proxy:?}");
}
