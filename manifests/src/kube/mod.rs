//! Kubernetes' own kinds.

mod endpoints;
mod keys;
mod service;
mod slice;

use serde::Deserialize;

pub use self::endpoints::Endpoints;
pub use self::keys::{ConfigMap, Secret};
pub use self::service::{Service, ServicePort, TargetPort};
pub use self::slice::EndpointSlice;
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

/// Of a port's `protocol` field.
fn is_tcp(protocol: Option<&str>) -> bool {
    protocol.is_none_or(|it| it == "TCP")
}
