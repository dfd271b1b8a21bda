//! Kubernetes' own kinds.

mod keys;

use serde::Deserialize;

pub use self::keys::{ConfigMap, Secret};
use crate::Kind;
use crate::object::Spec;

/// Only its labels count.
#[derive(Deserialize)]
pub struct Namespace {}

impl Spec for Namespace {
    const KIND: Kind = Kind::Namespace;
}

/// Only its labels count.
#[derive(Deserialize)]
pub struct Pod {}

impl Spec for Pod {
    const KIND: Kind = Kind::Pod;
}

#[derive(Deserialize)]
pub struct Service {
    #[serde(default)]
    pub ports: Vec<ServicePort>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ServicePort {
    #[serde(default)]
    pub name: String,
    pub port: u16,
    pub app_protocol: Option<String>,
}

impl Spec for Service {
    const KIND: Kind = Kind::Service;
}

#[derive(Deserialize)]
pub struct EndpointSlice {}

impl Spec for EndpointSlice {
    const KIND: Kind = Kind::EndpointSlice;
}
