//! Manifests through the API: writes, reads and tokens. What they compile to is the business of their own crate.

mod fail_closed;
mod included;
mod kubernetes;
mod listeners;
mod policies;
mod reads;
mod sidecars;
mod staged;
mod tokens;
mod traffic;
mod writes;

use chancery_api::manifests::ManifestsWritten;
use serde_json::{Value, json};

use crate::harness::Replica;

const APPLY: &str = "/v1/manifests";
const EDGE: &str = "/v1/snapshots/%40gateway%2Finfra%2Fedge";
const HOSTS: &str = "/v1/endpoints/%40outbound%7C80%7C%7Ccart.shop.svc.cluster.local";

/// `name` is `NAMESPACE/NAME`, and `rest` the YAML that follows the two in its metadata.
fn object(api_version: &str, kind: &str, name: &str, rest: &str) -> String {
    let (namespace, name) = name.split_once('/').unwrap();
    format!(
        "---\napiVersion: {api_version}\nkind: {kind}\nmetadata:\n  name: {name}\n  namespace: '{namespace}'\n{rest}\n"
    )
}

fn gateway_api(kind: &str, name: &str, spec: &str) -> String {
    object("gateway.networking.k8s.io/v1", kind, name, &format!("spec: {{{spec}}}"))
}

fn gateway() -> String {
    let listener =
        "{name: http, protocol: HTTP, port: 8080, allowedRoutes: {namespaces: {from: All}}}";
    gateway_api("GatewayClass", "/chancery", "controllerName: chancery/gateway-controller")
        + &gateway_api(
            "Gateway",
            "infra/edge",
            &format!("gatewayClassName: chancery, listeners: [{listener}]"),
        )
}

/// From `path` to the Service `cart` of its own namespace.
fn route(name: &str, path: &str) -> String {
    let rule = format!(
        "{{matches: [{{path: {{value: {path}}}}}], backendRefs: [{{name: cart, port: 80}}]}}"
    );
    gateway_api(
        "HTTPRoute",
        name,
        &format!("parentRefs: [{{name: edge, namespace: infra}}], rules: [{rule}]"),
    )
}

fn service(name: &str) -> String {
    object("v1", "Service", name, "spec: {ports: [{port: 80}]}")
}

/// Of the Service `cart`, with the addresses 127.0.0.N.
fn slice(name: &str, hosts: impl IntoIterator<Item = u8>) -> String {
    let endpoints: Value =
        hosts.into_iter().map(|n| json!({"addresses": [format!("127.0.0.{n}")]})).collect();
    let rest = format!(
        "  labels: {{kubernetes.io/service-name: cart}}\naddressType: IPv4\nports: [{{port: 8000}}]\nendpoints: {endpoints}"
    );
    object("discovery.k8s.io/v1", "EndpointSlice", name, &rest)
}

fn shop() -> String {
    gateway() + &route("shop/cart", "/cart") + &service("shop/cart") + &slice("shop/cart", [1])
}

async fn apply(api: &Replica, file: String) -> ManifestsWritten {
    api.post(APPLY, file).parse().await
}

async fn get(api: &Replica, id: &str) -> Value {
    api.get(&format!("/v1/manifests/{id}")).expect(200).await
}

async fn version(api: &Replica) -> u64 {
    api.snapshot(EDGE).await.version.version
}

async fn host_count(api: &Replica) -> usize {
    api.get(HOSTS).send().await.text().matches("127.0.0.").count()
}

/// Whether one warning contains all the words.
fn warns(reply: &ManifestsWritten, words: &[&str]) -> bool {
    reply.warnings.iter().any(|warning| words.iter().all(|word| warning.contains(word)))
}
