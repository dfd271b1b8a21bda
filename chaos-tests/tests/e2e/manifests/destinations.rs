//! DestinationRules and ServiceEntries: how a proxy finds, chooses and reaches a host.

use chancery_chaos_tests::eventually;
use serde_json::json;

use super::istio::{HOST, at_edge, ingress, istio, selecting_service, workload};
use super::*;

#[tokio::test]
async fn destination_rules_originate_tls_and_never_fall_back_to_plain_text() {
    let (world, authority) = (World::start().await, Authority::new("ours"));
    let backend = Echo::tls("api", &authority.issue(&["api.example.com"]), Some(&authority)).await;
    let (client, plain) = (authority.issue(&["client"]), Echo::start("plain").await);
    let data = json!({"tls.crt": client.chain, "tls.key": client.key, "ca.crt": authority.pem()});
    let port =
        format!("{{number: 80, name: http, protocol: HTTP, targetPort: {}}}", backend.addr.port());
    let objects = [
        object("v1", "Secret", "default/client", json!({"stringData": data})),
        istio(
            "ServiceEntry",
            "default/api",
            &format!(
                "{{hosts: [api.example.com], resolution: DNS, ports: [{port}], endpoints: [{{address: localhost}}]}}"
            ),
        ),
        service("default/plain", 80, &plain),
        istio(
            "DestinationRule",
            "default/plain",
            "{host: plain, trafficPolicy: {tls: {mode: MUTUAL, credentialName: lost}}}",
        ),
        at_edge(
            "http: [{match: [{uri: {exact: /plain}}], route: [{destination: {host: plain}}]}, {route: [{destination: {host: api.example.com}}]}]",
        ),
    ];
    let rule = |rest: &str| {
        let spec = format!(
            "{{host: api.example.com, exportTo: [istio-system], trafficPolicy: {{tls: {{mode: MUTUAL, credentialName: client{rest}}}}}}}"
        );
        istio("DestinationRule", "default/api", &spec)
    };
    let (_envoy, port) = ingress(&world, &(objects.concat() + &rule(""))).await;
    let call = |host: &str| Call::get(port, host, "/");
    call("api.example.com").until("api").await;
    assert_eq!(backend.seen("/")[0].server_name.as_deref(), Some("api.example.com"));
    assert_eq!(call(HOST).outcome().await, "503", "the certificate is not for the request's host");
    world.apply(&rule(", sni: api.example.com")).await;
    call(HOST).until("api").await;
    world.apply(&rule(", sni: api.example.com, subjectAltNames: [other.example.com]")).await;
    call(HOST).until("503").await;

    assert_eq!(Call::get(port, HOST, "/plain").outcome().await, "500");
    assert!(plain.seen("/").is_empty());
    assert_eq!(
        world.condition("destinationrule/default/plain", "ResolvedRefs").await,
        "False InvalidCertificateRef"
    );
}

#[tokio::test]
async fn each_destination_of_a_split_hashes_by_its_own_key() {
    let (world, mut hosts) = (World::start().await, Vec::new());
    let mut file = at_edge(
        "http: [{route: [{destination: {host: a}, weight: 1}, {destination: {host: b}, weight: 1}]}]",
    );
    for service in ["a", "b"] {
        let spec = format!(
            "{{host: {service}, trafficPolicy: {{loadBalancer: {{consistentHash: {{httpHeaderName: x-{service}}}}}}}}}"
        );
        file += &(selecting_service(&format!("default/{service}"))
            + &istio("DestinationRule", &format!("default/{service}"), &spec));
        for name in [1, 2].map(|n| format!("{service}{n}")) {
            let host = Echo::start(&name).await;
            file += &workload(&format!("default/{name}"), &format!("{{app: {service}}}"), &host);
            hosts.push(host);
        }
    }
    let (_envoy, port) = ingress(&world, &file).await;
    for host in &hosts {
        Call::get(port, HOST, "/").until(&host.name).await;
    }
    for (same, varied, hosts) in [("x-a", "x-b", &hosts[..2]), ("x-b", "x-a", &hosts[2..])] {
        for n in 0..60 {
            Call::get(port, HOST, &format!("/{same}"))
                .header(same, "ann")
                .header(varied, &n.to_string())
                .outcome()
                .await;
        }
        assert_eq!(hosts.iter().filter(|host| !host.seen(same).is_empty()).count(), 1, "{same}");
    }
}

#[tokio::test]
async fn destination_rules_hash_limit_and_eject() {
    let world = World::start().await;
    let (a, b) = (Echo::start("a").await, Echo::start("b").await);
    let rule = |name: &str, policy: &str| {
        istio(
            "DestinationRule",
            name,
            &format!("{{host: web.default.svc.cluster.local, trafficPolicy: {policy}}}"),
        )
    };
    let objects = [
        selecting_service("default/web"),
        workload("default/a", "{app: web}", &a),
        workload("default/b", "{app: web}", &b),
        rule("stranger/web", "{tls: {mode: SIMPLE}}"),
        rule("default/web", "{loadBalancer: {consistentHash: {httpHeaderName: x-user}}}"),
        at_edge("http: [{route: [{destination: {host: web}}]}]"),
    ];
    let (envoy, port) = ingress(&world, &objects.concat()).await;
    let call = |path: &str| Call::get(port, HOST, path);
    let answers = async |call: Call| {
        let mut names = std::collections::BTreeSet::new();
        for _ in 0..12 {
            names.insert(call.outcome().await);
        }
        Vec::from_iter(names).join(" ")
    };
    call("/").until("a").await;
    call("/").until("b").await;
    for user in ["ann", "bob", "cy"] {
        assert!(["a", "b"].contains(&&*answers(call("/").header("x-user", user)).await));
    }

    let policy =
        "{loadBalancer: {simple: ROUND_ROBIN}, connectionPool: {http: {http2MaxRequests: 1}},
        outlierDetection: {consecutive5xxErrors: 1, baseEjectionTime: 5m, maxEjectionPercent: 50}}";
    world.apply(&rule("default/web", policy)).await;
    eventually("hosts take turns", async || {
        answers(call("/").header("x-user", "ann")).await == "a b"
    })
    .await;
    let failed = call("/?responseCode=500").seen().await.backend;
    let other = if failed == "a" { "b" } else { "a" };
    eventually("the host that failed is left out", async || answers(call("/")).await == other)
        .await;

    let slow = call("/?delay=60s");
    let pending = tokio::spawn(async move { slow.outcome().await });
    eventually("the slow request arrives", async || {
        a.seen("delay").len() + b.seen("delay").len() == 1
    })
    .await;
    assert_eq!(call("/").send().await.unwrap().headers["x-envoy-overloaded"], "true");
    pending.abort();
    assert_eq!(envoy.rejections().await, 0);
}

#[tokio::test]
async fn every_way_to_find_and_balance_hosts_carries_traffic() {
    let (world, backend) = (World::start().await, Echo::start("a").await);
    let port = backend.addr.port();
    let entry = |host: &str, resolution: &str, address: &str| {
        let spec = format!(
            "{{hosts: [{host}.test], resolution: {resolution}, endpoints: [{{address: {address}}}],
              ports: [{{number: {port}, name: http, protocol: HTTP}}]}}"
        );
        istio("ServiceEntry", &format!("default/{host}"), &spec)
    };
    let balanced = |host: &str, balancer: &str| {
        let spec = format!("{{host: {host}.test, trafficPolicy: {{loadBalancer: {balancer}}}}}");
        entry(host, "STATIC", "127.0.0.1")
            + &istio("DestinationRule", &format!("default/{host}"), &spec)
    };
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "localhost"}});
    let hosts = [
        "alias",
        "dns.test",
        "first.test",
        "maglev.test",
        "cookie.test",
        "warm.test",
        "random.test",
    ];
    let rule = |host: &str| {
        format!(
            "{{match: [{{uri: {{exact: /{host}}}}}], route: [{{destination: {{host: {host}, port: {{number: {port}}}}}}}]}}"
        )
    };
    let objects = [
        object("v1", "Service", "default/alias", alias),
        entry("dns", "DNS", "localhost"),
        entry("first", "DNS_ROUND_ROBIN", "localhost"),
        balanced("maglev", "{consistentHash: {useSourceIp: true, maglev: {tableSize: 251}}}"),
        balanced("cookie", "{consistentHash: {httpCookie: {name: seat, ttl: 60s}}}"),
        balanced("warm", "{simple: ROUND_ROBIN, warmup: {duration: 1h, minimumPercent: 5}}"),
        balanced("random", "{simple: RANDOM}"),
        at_edge(&format!("http: [{}]", hosts.map(rule).join(","))),
    ];
    let (envoy, edge) = ingress(&world, &objects.concat()).await;
    for host in hosts {
        Call::get(edge, HOST, &format!("/{host}")).until("a").await;
    }
    let reply = Call::get(edge, HOST, "/cookie.test").send().await.unwrap();
    assert!(reply.headers["set-cookie"].starts_with("seat="), "{reply:?}");
    assert_eq!(envoy.rejections().await, 0);
}
