//! Istio's objects: what is refused when it is read, and what no combination of them may produce.

use std::collections::{BTreeSet, HashSet};

use chancery_manifests::{Batch, Compiler, Objects, ProxyRole};
use chancery_proto::{Kind, Schema};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::{ISTIO, admit, golden, manifest, read_stored, read_text};

fn istio(kind: &str, name: &str, namespace: &str, spec: &str) -> String {
    manifest(ISTIO, kind, &format!("{namespace}/{name}"), spec)
}

#[track_caller]
fn refused(text: &str, expected: &str) {
    let faults = read_text(text).expect_err(text).to_string();
    assert!(faults.contains(expected) && faults.contains("line 2"), "{text}{faults}");
}

#[test]
fn rules_that_envoy_or_istio_would_refuse_are_errors() {
    const TO: &str = "route: [{destination: {host: a}}]";
    for (rest, expected) in [
        ("retires: {}", "spec.http[0].retires: unknown field; did you mean \"retries\"?"),
        ("timeout: 5", "timeout: expected something like 1.5s"),
        ("retries: {retryOn: '5xx,conect-failure'}", "did you mean \"connect-failure\"?"),
        (
            "match: [{uri: {regex: '(?=a)'}}]",
            "match[0].uri: \"(?=a)\" is not a usable regular expression",
        ),
        ("match: [{uri: {exact: /a, prefix: /a}}]", "exact and prefix exclude each other"),
        ("match: [{headers: {'a b': {}}}]", "\"a b\" is not a header's name"),
        ("match: [{queryParams: {'': {}}}]", "queryParams: a name has 1 to"),
        ("headers: {request: {set: {a: '5%'}}}", "a lone % must be written %%"),
        (
            "headers: {response: {add: {a: '%ENVIRONMENT(KEY)%'}}}",
            "\"%ENVIRONMENT(KEY)%\" is not supported",
        ),
        ("headers: {request: {remove: [host]}}", "can be changed only by a rewrite"),
        ("fault: {abort: {grpcStatus: UNAVAILBLE}}", "did you mean \"UNAVAILABLE\"?"),
        (r"rewrite: {uriRegexRewrite: {match: '(a)', rewrite: '\2'}}", "the number of a group"),
        (
            r"rewrite: {uriRegexRewrite: {match: '(a)', rewrite: '\1\\\.a'}}",
            "the number of a group",
        ),
        ("redirect: {uri: /}", "route: excludes redirect"),
    ] {
        refused(
            &istio("VirtualService", "a", "a", &format!("hosts: [a], http: [{{{TO}, {rest}}}]")),
            expected,
        );
    }
    let server = |protocol: &str, rest: &str| {
        format!("servers: [{{port: {{number: 1, protocol: {protocol}}}, hosts: ['*'], {rest}}}]")
    };
    let policy = |policy: &str| format!("host: a, trafficPolicy: {{{policy}}}");
    for (kind, spec, expected) in [
        ("VirtualService", "hosts: [a]".to_owned(), "needs at least one rule"),
        ("VirtualService", "hosts: [a], http: [{name: a}]".to_owned(), "needs one of route"),
        (
            "VirtualService",
            format!("hosts: ['*'], http: [{{{TO}}}]"),
            "cannot have `*` in the mesh",
        ),
        ("VirtualService", format!("gateways: [a], http: [{{{TO}}}]"), "spec.hosts: is required"),
        (
            "VirtualService",
            "hosts: [a], http: [{redirect: {redirectCode: 200}}]".to_owned(),
            "expected 301",
        ),
        (
            "VirtualService",
            format!("hosts: [a.b], tls: [{{match: [{{sniHosts: [c.d]}}], {TO}}}]"),
            "not among spec.hosts",
        ),
        (
            "VirtualService",
            "hosts: [a], tcp: [{route: [{destination: {host: a}}, {destination: {host: b}}]}]"
                .to_owned(),
            "none has a weight",
        ),
        ("Gateway", server("HTTPS", ""), "tls: is required"),
        (
            "Gateway",
            server("HTTP", "tls: {mode: SIMPLE, credentialName: a}"),
            "set the protocol to HTTPS",
        ),
        (
            "Gateway",
            server("HTTPS", "tls: {mode: MUTUAL, serverCertificate: a, privateKey: b}"),
            "needs caCertificates",
        ),
        ("Gateway", server("TLS", "tls: {cipherSuites: [RC4]}"), "none of the cipherSuites"),
        ("Gateway", server("HTTP", "bind: localhost"), "bind: expected an IP address"),
        ("Gateway", server("HTPP", ""), "expected something like HTTP"),
        ("Gateway", server("HTTP", "") + ", selector: {a: 'b,c=d'}", "is not a label"),
        (
            "DestinationRule",
            "host: a, subsets: [{name: a}, {name: a}]".to_owned(),
            "that of an earlier subset",
        ),
        ("DestinationRule", policy("tls: {mode: MUTUAL}"), "MUTUAL needs credentialName"),
        (
            "DestinationRule",
            policy("loadBalancer: {consistentHash: {useSourceIp: true, maglev: {tableSize: 9}}}"),
            "prime",
        ),
        ("ServiceEntry", "hosts: ['*.a'], resolution: DNS".to_owned(), "DNS cannot resolve"),
        (
            "ServiceEntry",
            "hosts: [a.b], endpoints: [{address: 127.0.0.1}]".to_owned(),
            "set `resolution`",
        ),
        (
            "ServiceEntry",
            "hosts: [a.b], resolution: STATIC, endpoints: [{address: c.d}]".to_owned(),
            "needs `resolution: DNS`",
        ),
        ("WorkloadEntry", "address: '127.0.0.1:80'".to_owned(), "without a port"),
    ] {
        refused(&istio(kind, "a", "a", &spec), expected);
    }
}

#[test]
fn services_and_slices_that_kubernetes_would_refuse_are_errors() {
    for (spec, expected) in [
        ("ports: [{port: 80}, {port: 81}]", "name: is required when there are several ports"),
        (
            "ports: [{name: a, port: 80}, {name: b, port: 80}]",
            "ports[1].port: is that of an earlier port",
        ),
        ("ports: [{port: 80, tagretPort: 81}]", "did you mean \"targetPort\"?"),
        ("type: ExternalName", "externalName: expected a DNS name"),
        ("clusterIP: none", "expected an IP address or None"),
    ] {
        refused(
            &format!(
                "---\n{{apiVersion: v1, kind: Service, metadata: {{name: a}}, spec: {{{spec}}}}}"
            ),
            expected,
        );
    }
    let slice = "---\n{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, metadata: {name: a}, addressType: IPv4, endpoints: [{addresses: ['::1']}]}";
    refused(slice, "\"::1\" is not an IPv4 address");
}

/// Uses so few hosts, ports and addresses that objects often conflict.
fn random_object(rng: &mut Rng, number: usize) -> String {
    let mut pick = |choices: &[&'static str]| choices[rng.usize(..choices.len())];
    let (name, namespace) = (format!("o{number}"), pick(&["x", "y", "istio-system"]));
    let host = pick(&[
        "s",
        "s.x.svc.cluster.local",
        "s.x",
        "a.example",
        "A.example",
        "*.example",
        "127.0.0.9",
    ]);
    let (port, export) = (pick(&["80", "443", "15001"]), pick(&["'*'", "'*'", ".", "y"]));
    let address = pick(&["", "127.0.0.9", "127.0.0.9/8", "127.0.0.1/8", "0.0.0.0/0"]);
    let (to, subset) = (pick(&["s.x.svc.cluster.local", "a.example"]), pick(&["''", "v"]));
    let route = format!("route: [{{destination: {{host: {to}, subset: {subset}}}}}]");
    let (kind, spec) = match pick(&[
        "Gateway",
        "VirtualService",
        "VirtualService",
        "ServiceEntry",
        "DestinationRule",
    ]) {
        "Gateway" => {
            let (protocol, tls) = match pick(&["HTTP", "TCP", "HTTPS", "TLS"]) {
                "HTTP" => ("HTTP", pick(&["null", "{httpsRedirect: true}"])),
                "TCP" => ("TCP", "null"),
                other => (
                    other,
                    pick(&[
                        "{}",
                        "{mode: ISTIO_MUTUAL}",
                        "{mode: SIMPLE, serverCertificate: a, privateKey: b}",
                    ]),
                ),
            };
            let (bind, other) = (pick(&["''", "127.0.0.1"]), pick(&["*", "./*", "*.example"]));
            let server = format!(
                "{{port: {{number: {port}, protocol: {protocol}}}, bind: {bind}, hosts: ['{host}', '{other}'], tls: {tls}}}"
            );
            let name = format!("g{}", number % 2);
            return istio(
                "Gateway",
                &name,
                namespace,
                &format!(
                    "selector: {}, servers: [{server}, {server}]",
                    pick(&["{a: b}", "{a: b, c: d}", "{}"])
                ),
            );
        }
        "VirtualService" => {
            let gateways = pick(&["mesh", "mesh, x/g0, y/g1", "g0, g1, x/g0, x/g1"]);
            let tls = format!(
                "{{match: [{{sniHosts: ['{host}'], destinationSubnets: [{address}]}}], {route}}}"
            );
            let source = pick(&["''", "''", "y"]);
            let tcp = format!(
                "{{match: [{{destinationSubnets: [{address}], sourceNamespace: {source}}}], {route}}}"
            );
            let http = [String::new(), format!("{{{route}}}")];
            let http = &http[usize::from(pick(&["", "http"]) == "http")];
            let rules = format!("http: [{http}], tls: [{tls}], tcp: [{tcp}]");
            (
                "VirtualService",
                format!("hosts: ['{host}'], gateways: [{gateways}], exportTo: [{export}], {rules}"),
            )
        }
        "ServiceEntry" => {
            let ports = format!(
                "[{{number: {port}, protocol: {}}}]",
                pick(&["HTTP", "GRPC", "TLS", "TCP", "''"])
            );
            let hosts = pick(&["NONE", "STATIC", "DNS, endpoints: [{address: localhost}]"]);
            (
                "ServiceEntry",
                format!(
                    "hosts: ['{host}'], addresses: [{address}], exportTo: [{export}], ports: {ports}, resolution: {hosts}"
                ),
            )
        }
        _ => {
            let policy = format!("{{connectionPool: {{tcp: {{maxConnections: {number}}}}}}}");
            let subsets = format!("[{{name: v, labels: {{v: '{number}'}}}}]");
            let host = pick(&[host, "*"]);
            (
                "DestinationRule",
                format!(
                    "host: '{host}', exportTo: [{export}], trafficPolicy: {policy}, subsets: {subsets}"
                ),
            )
        }
    };
    istio(kind, &name, namespace, &spec)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// An empty list matches everything, which counts as one value.
fn values(list: &Value) -> &[Value] {
    if items(list).is_empty() { &[Value::Null] } else { items(list) }
}

fn random_objects(seed: u64, count: usize, more: &str) -> Objects {
    let service = "---\n{apiVersion: v1, kind: Service, metadata: {name: s, namespace: x},
        spec: {clusterIP: 127.0.0.9, ports: [{name: http, port: 80}, {name: other, port: 443}]}}\n";
    let mut rng = Rng::with_seed(seed);
    let texts =
        (0..count).map(|number| random_object(&mut rng, number)).chain([service.to_owned() + more]);
    // Read one by one, since two may have one name.
    let batches = texts.map(|text| read_stored(&text));
    admit(&Batch {
        objects: batches.flat_map(|batch| batch.objects).collect(),
        warnings: Vec::new(),
    })
}

/// A rule for no service changes nothing, except that its namespace cannot share the others' translation.
#[test]
fn sidecars_that_share_a_translation_get_what_their_own_would_be() {
    let namespaces = ["x", "y", "istio-system"];
    let wanted =
        BTreeSet::from(namespaces.map(|namespace| ProxyRole::Sidecar(namespace.to_owned())));
    let idle = namespaces
        .map(|namespace| {
            istio("DestinationRule", "idle", namespace, "host: none.invalid, exportTo: [.]")
        })
        .concat();
    let mut compiler = Compiler::default();
    for seed in 0..120 {
        let [shared, own] =
            ["", &idle].map(|more| compiler.compile(&random_objects(seed, 4, more), &wanted));
        assert!(shared.snapshots == own.snapshots, "seed {seed}");
    }
}

/// The generator also asserts that clusters of one name are equal.
#[test]
fn clashing_objects_never_repeat_a_domain_or_a_chain() {
    let wanted = BTreeSet::from([
        ProxyRole::Sidecar("x".to_owned()),
        ProxyRole::selector("a=b,c=d").unwrap(),
    ]);
    let (mut compiler, mut chains_seen) = (Compiler::default(), 0);
    for seed in 0..40 {
        let objects = random_objects(seed, 14, "");
        let compiled = compiler.compile(&objects, &wanted);
        assert_eq!(compiled, Compiler::default().compile(&objects, &wanted), "seed {seed}");
        let statuses = format!("{:?}", compiled.statuses);
        assert!(!statuses.contains("Envoy would not take"), "seed {seed}: {statuses}");
        for (role, snapshot) in &compiled.snapshots {
            golden::check(&snapshot.resources).unwrap();
            for resource in snapshot
                .resources
                .iter()
                .filter(|resource| matches!(resource.kind, Kind::Listener | Kind::Route))
            {
                let (json, mut seen) =
                    (Schema::builtin().to_json(resource).unwrap(), HashSet::new());
                let mut once = |key: Value| {
                    assert!(seen.insert(key.clone()), "seed {seed}: {role} repeats {key}")
                };
                items(&json["virtual_hosts"])
                    .iter()
                    .flat_map(|host| items(&host["domains"]))
                    .cloned()
                    .for_each(&mut once);
                for matcher in
                    items(&json["filter_chains"]).iter().map(|chain| &chain["filter_chain_match"])
                {
                    chains_seen += 1;
                    for range in values(&matcher["prefix_ranges"]) {
                        values(&matcher["server_names"]).iter().for_each(|name| {
                            once(json!([matcher["destination_port"], range, name]))
                        });
                    }
                }
            }
        }
    }
    assert!(chains_seen > 200, "{chains_seen}");
}
