//! The form of a case's `expect.json`. Unknown fields are refused, so that no expectation can go unchecked.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub steps: Vec<Step>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    pub changes: Vec<Change>,
    pub conditions: Vec<Condition>,
    pub listeners: Vec<Listener>,
    pub requests: Vec<Request>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Change {
    pub op: String,
    pub kind: String,
    pub object: String,
    pub patch: Option<json_patch::Patch>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Condition {
    pub kind: String,
    pub object: String,
    pub parent: Option<String>,
    pub listener: Option<String>,
    pub r#type: String,
    pub status: Option<String>,
    pub reason: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Listener {
    pub gateway: String,
    pub name: String,
    pub attached_routes: u64,
    pub supported_kinds: Option<Vec<String>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Request {
    pub gateway: String,
    pub port: u16,
    pub scheme: String,
    pub sni: Option<String>,
    pub http2: bool,
    pub host: Option<String>,
    pub method: String,
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub backend_sets_headers: BTreeMap<String, String>,
    pub expect: Expect,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Expect {
    pub status: Vec<u16>,
    pub backend: Option<Backend>,
    pub upstream: Option<Upstream>,
    pub response_headers: BTreeMap<String, Vec<String>>,
    pub absent_response_headers: Vec<String>,
    pub ignore_spaces: bool,
    pub redirect: Option<Redirect>,
    pub answered_by_gateway: bool,
    pub mirrors: Vec<Mirror>,
    pub weights: BTreeMap<String, f64>,
    pub backend_named_by_header: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Backend {
    pub namespace: String,
    pub service: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase", default)]
pub struct Upstream {
    pub method: String,
    pub path: String,
    pub host: Option<String>,
    pub headers: BTreeMap<String, String>,
    pub absent_headers: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redirect {
    pub scheme: String,
    pub path: String,
    pub host: Option<String>,
    pub port: Option<u16>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Mirror {
    pub namespace: String,
    pub service: String,
    pub percent: Option<f64>,
}
