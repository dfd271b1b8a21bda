//! Objects of the two APIs that affect the same service.

use std::collections::BTreeSet;

use chancery_manifests::{Compiled, Compiler, Objects, ProxyRole, Request, explain};
use chancery_proto::{Kind, Schema};

use crate::{ISTIO, faults, manifest, read_text};

/// `id` is `KIND NAMESPACE/NAME`.
fn object(id: &str, spec: &str) -> String {
    let (kind, path) = id.split_once(' ').unwrap();
    let version = match kind {
        "Service" => "v1",
        "VirtualService" | "DestinationRule" | "ServiceEntry" => ISTIO,
        _ => "gateway.networking.k8s.io/v1",
    };
    manifest(version, kind, path, spec)
}

/// Stores the objects as one apply does, all with the same age.
fn objects(all: &[String]) -> Objects {
    let batch = read_text(&all.concat()).unwrap_or_else(|problems| panic!("{problems}"));
    batch.objects.iter().map(|submitted| submitted.admit(None, 0).unwrap()).collect()
}

fn sidecar(namespace: &str) -> ProxyRole {
    ProxyRole::Sidecar(namespace.to_owned())
}

fn compile(all: &[String]) -> Compiled {
    Compiler::default()
        .compile(&objects(all), &BTreeSet::from(["shop", "web", "other"].map(sidecar)))
}

/// The role's clusters as JSON.
fn clusters(compiled: &Compiled, role: &ProxyRole) -> Vec<String> {
    let all =
        compiled.snapshots[role].resources.iter().filter(|resource| resource.kind == Kind::Cluster);
    all.map(|resource| Schema::builtin().to_json(resource).unwrap().to_string()).collect()
}

fn cart() -> String {
    object("Service shop/cart", "clusterIP: 127.0.0.9, ports: [{name: api, port: 80}]")
}

fn gamma(kind: &str) -> String {
    let spec = "parentRefs: [{group: '', kind: Service, name: cart}], rules: [{backendRefs: [{name: cart, port: 80}]}]";
    object(&format!("{kind} shop/cart"), spec)
}

fn virtual_service(id: &str) -> String {
    let host = "cart.shop.svc.cluster.local";
    object(
        &format!("VirtualService {id}"),
        &format!("hosts: [{host}], http: [{{route: [{{destination: {{host: {host}}}}}]}}]"),
    )
}

fn tls_policy(section: &str) -> String {
    let validation = "validation: {hostname: cart.test, wellKnownCACertificates: System}";
    object(
        "BackendTLSPolicy shop/cart",
        &format!("targetRefs: [{{group: '', kind: Service, name: cart{section}}}], {validation}"),
    )
}

#[test]
fn a_mesh_route_leaves_each_sidecar_its_own_destination_rules_and_protocol() {
    let rule = |namespace: &str, tls: &str| {
        let spec = format!(
            "host: cart.shop.svc.cluster.local, exportTo: ['.'], trafficPolicy: {{tls: {{{tls}}}}}"
        );
        object(&format!("DestinationRule {namespace}/cart"), &spec)
    };
    let services = cart()
        + &rule("shop", "mode: MUTUAL, clientCertificate: /shop.crt, privateKey: /shop.key")
        + &rule("web", "mode: SIMPLE, sni: web.test");
    let without = compile(std::slice::from_ref(&services));
    for kind in ["HTTPRoute", "TCPRoute"] {
        let with = compile(&[services.clone(), gamma(kind)]);
        for (role, snapshot) in &with.snapshots {
            assert!(snapshot.sources.iter().any(|source| source.kind.name() == kind), "{role}");
            assert_eq!(clusters(&with, role), clusters(&without, role), "{role}");
            assert_eq!(
                clusters(&with, role).concat().contains("shop.key"),
                *role == sidecar("shop")
            );
        }
    }
}

#[test]
fn an_external_name_gets_tls_and_http2_on_a_port_that_it_does_not_list() {
    let compiled = compile(&[
        object("GatewayClass default/ours", "controllerName: chancery/gateway-controller"),
        object(
            "Gateway shop/edge",
            "gatewayClassName: ours, listeners: [{name: a, port: 80, protocol: HTTP}]",
        ),
        object("Service shop/cart", "type: ExternalName, externalName: cart.test"),
        object(
            "GRPCRoute shop/cart",
            "parentRefs: [{name: edge}], rules: [{backendRefs: [{name: cart, port: 443}]}]",
        ),
        tls_policy(""),
    ]);
    let [cluster] =
        &clusters(&compiled, &ProxyRole::of_snapshot("@gateway/shop/edge").unwrap())[..]
    else {
        panic!("{:?}", faults(&compiled))
    };
    assert!(
        cluster.contains(r#""sni":"cart.test""#) && cluster.contains("http2_protocol_options"),
        "{cluster}"
    );
}

#[test]
fn a_virtual_service_is_told_that_a_backend_tls_policy_does_not_cover_it() {
    let is_told = |more: String| {
        let faults = faults(&compile(&[cart(), virtual_service("shop/cart"), more]));
        faults.iter().any(|fault| {
            fault.starts_with("VirtualService") && fault.contains("BackendTLSPolicy shop/cart")
        })
    };
    assert!(is_told(tls_policy("")) && is_told(tls_policy(", sectionName: api")));
    assert!(!is_told(tls_policy(", sectionName: admin")));
    let rule =
        object("DestinationRule shop/cart", "host: cart, trafficPolicy: {tls: {mode: SIMPLE}}");
    assert!(!is_told(tls_policy("") + &rule));
    let passthrough =
        "hosts: [cart], tls: [{match: [{sniHosts: [cart]}], route: [{destination: {host: cart}}]}]";
    assert_eq!(
        faults(&compile(&[
            cart(),
            tls_policy(""),
            object("VirtualService shop/cart", passthrough)
        ])),
        [""; 0]
    );
}

#[test]
fn a_tcp_route_is_told_when_http_routes_take_its_port() {
    let faults = faults(&compile(&[cart(), gamma("TCPRoute"), virtual_service("shop/http")]));
    let [fault] = &faults[..] else { panic!("{faults:?}") };
    assert!(
        fault.starts_with("TCPRoute shop/cart: HostClaimedTwice")
            && fault.contains("VirtualService shop/http"),
        "{fault}"
    );
}

#[test]
fn what_a_sidecar_cannot_carry_is_reported() {
    let entry = |name: &str, host: &str, protocol: &str, resolution: &str| {
        let ports = format!("ports: [{{name: p, number: 3306, protocol: {protocol}}}]");
        object(
            &format!("ServiceEntry shop/{name}"),
            &format!("hosts: ['{host}'], resolution: {resolution}, {ports}"),
        )
    };
    let rules = |host: &str, rules: &str| {
        object("VirtualService shop/a", &format!("hosts: [{host}], {rules}"))
    };
    let (http, tcp) = (
        "http: [{directResponse: {status: 403}}]",
        "tcp: [{route: [{destination: {host: cart}}]}]",
    );
    let pair = |first, second, resolution| {
        entry("a", "a.test", first, resolution) + &entry("b", "b.test", second, resolution)
    };
    for (file, expected) in [
        (pair("TCP", "TCP", "DNS"), "ServiceEntry shop/b: PortClaimedTwice"),
        (pair("TCP", "HTTP", "DNS"), "ServiceEntry shop/a: PortClaimedTwice"),
        (pair("HTTP", "HTTP", "DNS"), ""),
        (pair("TLS", "TLS", "DNS"), ""),
        (entry("a", "*.test", "HTTP", "NONE") + &rules("a.test", http), ""),
        (pair("TCP", "TCP", "NONE"), ""),
        (cart().replace("clusterIP: 127.0.0.9,", "") + &rules("cart", tcp), "has no clusterIP"),
        (cart() + &rules("cart", &format!("{http}, {tcp}")), "the port names no protocol"),
        (entry("a", "*.test", "TCP", "NONE") + &rules("a.test", http), "a ServiceEntry of its own"),
    ] {
        let faults = faults(&compile(std::slice::from_ref(&file)));
        assert!(
            faults.len() == usize::from(!expected.is_empty()) && faults.concat().contains(expected),
            "{file}{faults:?}"
        );
    }
}

#[test]
fn a_port_that_speaks_tls_is_sent_no_plain_text_however_that_is_spelt() {
    for protocol in ["https", "HTTPS"] {
        let service = cart().replace("name: api", &format!("appProtocol: {protocol}"));
        let spec = "parentRefs: [{name: edge}], rules: [{backendRefs: [{name: cart, port: 80}]}]";
        let faults = faults(&compile(&[service, object("HTTPRoute shop/cart", spec)]));
        assert!(faults.concat().contains("UnsupportedProtocol"), "{faults:?}");
    }
}

#[test]
fn istios_objects_of_one_age_go_by_name_before_namespace() {
    let all = objects(&[cart(), virtual_service("aa/b"), virtual_service("zz/a")]);
    let request = Request { url: "http://cart.shop/".to_owned(), ..Request::default() };
    assert_eq!(
        explain(&all, &sidecar("web"), &request).unwrap().route.unwrap().object,
        "VirtualService zz/a"
    );
}
