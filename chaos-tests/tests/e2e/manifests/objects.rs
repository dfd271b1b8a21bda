//! Objects as YAML documents. Each starts with `---`, so a file is their concatenation. A name is `NAMESPACE/NAME`.

use serde_json::{Value, json};

use super::Echo;
use super::pki::{Authority, Identity};

pub const GATEWAY_API: &str = "gateway.networking.k8s.io/v1";

/// `fields` stand beside `metadata`.
pub fn object(api_version: &str, kind: &str, name: &str, fields: Value) -> String {
    let (namespace, name) = name.split_once('/').unwrap_or(("", name));
    let mut object = json!({"apiVersion": api_version, "kind": kind});
    object["metadata"] = json!({"name": name, "namespace": namespace});
    json_patch::merge(&mut object, &fields);
    format!("---\n{object}\n")
}

/// A Gateway API object. `spec` is YAML.
pub fn api(kind: &str, name: &str, spec: &str) -> String {
    let spec: Value =
        serde_saphyr::from_str(spec).unwrap_or_else(|error| panic!("{error}\n{spec}"));
    object(GATEWAY_API, kind, name, json!({"spec": spec}))
}

/// The GatewayClass `chancery`.
pub fn gateway_class() -> String {
    api("GatewayClass", "chancery", "controllerName: chancery/gateway-controller")
}

/// A Gateway of the class `chancery`, on 127.0.0.1. `rest` is YAML for the other fields of its spec.
pub fn gateway(name: &str, rest: &str) -> String {
    let mut spec = json!({"gatewayClassName": "chancery", "addresses": [{"value": "127.0.0.1"}]});
    json_patch::merge(&mut spec, &serde_saphyr::from_str(rest).unwrap());
    object(GATEWAY_API, "Gateway", name, json!({"spec": spec}))
}

/// A Service with one port, which has no name, and an EndpointSlice that leads to the backend.
pub fn service(name: &str, port: u16, backend: &Echo) -> String {
    object("v1", "Service", name, json!({"spec": {"ports": [{"port": port}]}}))
        + &endpoint_slice(name, &[("", backend)])
}

/// An EndpointSlice named after its Service. Its one endpoint is 127.0.0.1, where each port leads to its backend.
pub fn endpoint_slice(service: &str, ports: &[(&str, &Echo)]) -> String {
    let ports =
        ports.iter().map(|(name, backend)| json!({"name": name, "port": backend.addr.port()}));
    let fields = json!({
        "metadata": {"labels": {"kubernetes.io/service-name": service.rsplit('/').next()}},
        "addressType": "IPv4",
        "ports": ports.collect::<Value>(),
        "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    object("discovery.k8s.io/v1", "EndpointSlice", service, fields)
}

pub fn tls_secret(name: &str, identity: &Identity) -> String {
    let data = json!({"tls.crt": identity.chain, "tls.key": identity.key});
    object("v1", "Secret", name, json!({"type": "kubernetes.io/tls", "stringData": data}))
}

pub fn ca_config_map(name: &str, authority: &Authority) -> String {
    object("v1", "ConfigMap", name, json!({"data": {"ca.crt": authority.pem()}}))
}
