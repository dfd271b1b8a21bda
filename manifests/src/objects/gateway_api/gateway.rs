//! GatewayClass and Gateway.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::reference::{GroupKind, Reference};
use super::{distinct, fault};
use crate::objects::kind::Kind;
use crate::objects::spec::{Fault, Spec};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct GatewayClass {
    pub controller_name: String,
    pub parameters_ref: Option<Reference>,
}

impl Spec for GatewayClass {
    const KIND: Kind = Kind::GatewayClass;
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Gateway {
    pub gateway_class_name: String,
    #[serde(default)]
    pub addresses: Vec<Address>,
    pub listeners: Vec<ListenerSpec>,
    #[serde(default)]
    pub tls: GatewayTls,
    #[serde(default)]
    pub infrastructure: Infrastructure,
    #[serde(default)]
    pub default_scope: Scope,
}

#[derive(Default, PartialEq, Deserialize)]
pub enum Scope {
    All,
    #[default]
    None,
}

#[derive(Deserialize)]
pub struct Address {
    pub r#type: String,
    #[serde(default)]
    pub value: String,
}

pub const IP_ADDRESS: &str = "IPAddress";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Infrastructure {
    pub parameters_ref: Option<Reference>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerSpec {
    pub name: String,
    pub hostname: Option<String>,
    pub port: u16,
    pub protocol: String,
    pub tls: Option<ListenerTls>,
    pub allowed_routes: AllowedRoutes,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ListenerTls {
    pub mode: TlsMode,
    #[serde(default)]
    pub certificate_refs: Vec<Reference>,
    options: Option<IgnoredAny>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
pub enum TlsMode {
    Terminate,
    Passthrough,
}

#[derive(Deserialize)]
pub struct AllowedRoutes {
    pub namespaces: Namespaces,
    #[serde(default)]
    pub kinds: Vec<GroupKind>,
}

#[derive(Deserialize)]
pub struct Namespaces {
    pub from: FromNamespaces,
    pub selector: Option<Selector>,
}

#[derive(Deserialize)]
pub enum FromNamespaces {
    All,
    Selector,
    Same,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Selector {
    match_labels: BTreeMap<String, String>,
    match_expressions: Vec<Requirement>,
}

#[derive(Deserialize)]
struct Requirement {
    key: String,
    operator: Operator,
    #[serde(default)]
    values: Vec<String>,
}

#[derive(Deserialize)]
enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Selector {
    pub fn selects<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        let holds = |Requirement { key, operator, values }: &Requirement| {
            let is_listed = || label(key).is_some_and(|value| values.iter().any(|it| it == value));
            match operator {
                Operator::In => is_listed(),
                Operator::NotIn => !is_listed(),
                Operator::Exists => label(key).is_some(),
                Operator::DoesNotExist => label(key).is_none(),
            }
        };
        self.match_labels.iter().all(|(key, value)| label(key) == Some(value))
            && self.match_expressions.iter().all(holds)
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct GatewayTls {
    pub backend: BackendTls,
    pub frontend: FrontendTls,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendTls {
    pub client_certificate_ref: Option<Reference>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct FrontendTls {
    default: PortSettings,
    per_port: Vec<PerPort>,
}

#[derive(Deserialize)]
struct PerPort {
    port: u16,
    tls: PortSettings,
}

#[derive(Default, Deserialize)]
struct PortSettings {
    validation: Option<ClientValidation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClientValidation {
    pub ca_certificate_refs: Vec<Reference>,
    mode: String,
}

impl ClientValidation {
    pub fn is_insecure(&self) -> bool {
        self.mode == "AllowInsecureFallback"
    }
}

impl FrontendTls {
    pub fn validation(&self, port: u16) -> Option<&ClientValidation> {
        let own = self.per_port.iter().find(|it| it.port == port);
        own.map_or(&self.default, |it| &it.tls).validation.as_ref()
    }

    pub fn is_insecure(&self) -> bool {
        let all = self.per_port.iter().map(|it| &it.tls).chain([&self.default]);
        all.flat_map(|it| &it.validation).any(ClientValidation::is_insecure)
    }
}

impl Spec for Gateway {
    const KIND: Kind = Kind::Gateway;

    fn check(&self, faults: &mut Vec<Fault>) {
        for (index, Address { r#type, value }) in self.addresses.iter().enumerate() {
            if r#type == IP_ADDRESS && !value.is_empty() && value.parse::<IpAddr>().is_err() {
                fault(faults, format!("spec.addresses[{index}].value"), "is not an IP address");
            }
        }
        distinct(faults, "spec.addresses", "value", &self.addresses, |it| {
            (!it.value.is_empty()).then_some((&it.r#type, &it.value))
        });
        distinct(faults, "spec.listeners", "name", &self.listeners, |it| Some(&it.name));
        distinct(faults, "spec.listeners", "port, protocol and hostname", &self.listeners, |it| {
            Some((it.port, &it.protocol, &it.hostname))
        });
        let per_port = &self.tls.frontend.per_port;
        distinct(faults, "spec.tls.frontend.perPort", "port", per_port, |it| Some(it.port));
        for (index, listener) in self.listeners.iter().enumerate() {
            listener.check(|field, message| {
                fault(faults, format!("spec.listeners[{index}].{field}"), message);
            });
        }
    }
}

impl ListenerSpec {
    fn check(&self, mut fault: impl FnMut(&str, &str)) {
        if self.hostname.is_some() && matches!(&*self.protocol, "TCP" | "UDP") {
            fault("hostname", "is not for TCP or UDP");
        }
        match (&*self.protocol, &self.tls) {
            ("HTTP" | "TCP" | "UDP", Some(_)) => fault("tls", "is only for HTTPS and TLS"),
            ("TLS", None) => fault("tls", "is required for the protocol TLS"),
            ("HTTPS", Some(tls)) if tls.mode == TlsMode::Passthrough => {
                fault(
                    "tls.mode",
                    "must be Terminate for HTTPS; Passthrough needs the protocol TLS",
                );
            }
            (
                _,
                Some(ListenerTls { mode: TlsMode::Terminate, certificate_refs, options: None }),
            ) if certificate_refs.is_empty() => {
                fault("tls.certificateRefs", "is required when the mode is Terminate");
            }
            _ => {}
        }
    }
}

/// The `controllerName` of the GatewayClasses that are served.
pub const CONTROLLER_NAME: &str = "chancery/gateway-controller";

impl GatewayClass {
    pub fn is_ours(&self) -> bool {
        self.controller_name == CONTROLLER_NAME
    }
}
