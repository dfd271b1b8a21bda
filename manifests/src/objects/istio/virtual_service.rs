//! VirtualService.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::values::{ExportTo, IstioDuration, Percent, PortSelector};
use crate::objects::names::Labels;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct VirtualService {
    /// Empty for a delegate.
    pub hosts: Vec<String>,
    pub gateways: Vec<String>,
    pub export_to: ExportTo,
    pub http: Vec<HttpRule>,
    pub tls: Vec<StreamRule>,
    pub tcp: Vec<StreamRule>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpRule {
    pub r#match: Vec<HttpMatch>,
    pub route: Vec<WeightedDestination>,
    pub redirect: Option<RedirectSpec>,
    pub direct_response: Option<DirectResponse>,
    pub delegate: Option<Delegate>,
    pub rewrite: Option<RewriteSpec>,
    pub timeout: Option<IstioDuration>,
    pub retries: Option<Retries>,
    pub fault: Option<FaultSpec>,
    pub mirror: Option<Destination>,
    pub mirrors: Vec<MirrorSpec>,
    pub mirror_percentage: Option<Percent>,
    pub mirror_percent: Option<f64>,
    #[serde(rename = "mirror_percent")]
    pub older_mirror_percent: Option<f64>,
    pub cors_policy: Option<CorsPolicy>,
    pub headers: Headers,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct HttpMatch {
    pub uri: Option<StringMatch>,
    pub ignore_uri_case: bool,
    pub scheme: Option<StringMatch>,
    pub method: Option<StringMatch>,
    pub authority: Option<StringMatch>,
    pub headers: BTreeMap<String, StringMatch>,
    pub without_headers: BTreeMap<String, StringMatch>,
    pub query_params: BTreeMap<String, StringMatch>,
    #[serde(flatten)]
    pub scope: MatchScope,
}

/// The part of a match that is about the proxy and not the request.
#[derive(Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct MatchScope {
    /// Zero matches any port.
    pub port: u16,
    pub gateways: Vec<String>,
    pub source_labels: Labels,
    pub source_namespace: String,
    pub source_subnet: String,
}

#[derive(Default, Deserialize)]
pub struct StringMatch {
    pub exact: Option<String>,
    pub prefix: Option<String>,
    pub regex: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WeightedDestination {
    pub destination: Destination,
    pub weight: u32,
    pub headers: Headers,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Destination {
    pub host: String,
    pub subset: String,
    pub port: PortSelector,
}

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RedirectSpec {
    pub uri: String,
    pub authority: String,
    pub port: u16,
    pub derive_port: String,
    pub scheme: String,
    pub redirect_code: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DirectResponse {
    pub status: u16,
    pub body: Body,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Body {
    pub string: String,
    /// In base64.
    pub bytes: String,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Delegate {
    pub name: String,
    pub namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct RewriteSpec {
    pub uri: String,
    pub authority: String,
    pub uri_regex_rewrite: Option<RegexRewrite>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct RegexRewrite {
    pub r#match: String,
    pub rewrite: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Retries {
    pub attempts: u32,
    pub per_try_timeout: IstioDuration,
    pub retry_on: String,
    pub retry_remote_localities: bool,
    pub retry_ignore_previous_hosts: Option<bool>,
    pub backoff: IstioDuration,
}

#[derive(Default, Deserialize)]
pub struct FaultSpec {
    pub delay: Option<Injection>,
    pub abort: Option<Injection>,
}

/// A delay or an abort.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Injection {
    pub fixed_delay: IstioDuration,
    pub http_status: Option<u16>,
    pub grpc_status: Option<String>,
    pub percentage: Option<Percent>,
    pub percent: f64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct MirrorSpec {
    pub destination: Destination,
    pub percentage: Option<Percent>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct CorsPolicy {
    pub allow_origins: Vec<StringMatch>,
    pub allow_origin: Vec<String>,
    pub allow_methods: Vec<String>,
    pub allow_headers: Vec<String>,
    pub expose_headers: Vec<String>,
    pub max_age: Option<IstioDuration>,
    pub allow_credentials: bool,
    pub unmatched_preflights: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Headers {
    pub request: HeaderOperations,
    pub response: HeaderOperations,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct HeaderOperations {
    pub set: BTreeMap<String, String>,
    pub add: BTreeMap<String, String>,
    pub remove: Vec<String>,
}

/// A rule under `tcp` or `tls`.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StreamRule {
    pub r#match: Vec<StreamMatch>,
    pub route: Vec<WeightedDestination>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct StreamMatch {
    pub sni_hosts: Vec<String>,
    pub destination_subnets: Vec<String>,
    #[serde(flatten)]
    pub scope: MatchScope,
}

/// Parses an entry of `gateways` into a Gateway's namespace and name. `None` is the mesh.
pub fn parse_gateway_ref<'a>(text: &'a str, namespace: &'a str) -> Option<(&'a str, &'a str)> {
    let mut labels = text.split('.');
    match (text.split_once('/'), labels.next(), labels.next()) {
        _ if text == "mesh" => None,
        (Some((".", name)), ..) => Some((namespace, name)),
        (Some(both), ..) => Some(both),
        // The older form, `NAME.NAMESPACE.svc.cluster.local`.
        (None, Some(name), Some(namespace)) => Some((namespace, name)),
        _ => Some((namespace, text)),
    }
}

/// A lone destination gets all traffic, whatever its weight.
pub fn weight(route: &[WeightedDestination], of: &WeightedDestination) -> u32 {
    if route.len() == 1 { of.weight.max(1) } else { of.weight }
}

impl VirtualService {
    pub fn is_delegate(&self) -> bool {
        self.hosts.is_empty()
    }

    pub fn is_for_mesh(&self) -> bool {
        !self.is_delegate()
            && (self.gateways.is_empty() || self.gateways.iter().any(|name| name == "mesh"))
    }

    /// The `tls` and `tcp` rules, each with its field.
    pub fn stream_rules(&self) -> impl Iterator<Item = (String, &StreamRule)> {
        let tls = self.tls.iter().enumerate().map(|(at, rule)| (format!("tls[{at}]"), rule));
        tls.chain(self.tcp.iter().enumerate().map(|(at, rule)| (format!("tcp[{at}]"), rule)))
    }
}
