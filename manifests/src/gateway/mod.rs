//! Gateway API objects to the route model.

use std::collections::BTreeMap;

use crate::mesh::Claim;
use crate::model::Proxy;
use crate::services::Services;
use crate::status::Statuses;
use crate::{Objects, Role};

/// The `controllerName` of the GatewayClasses that are served.
pub const CONTROLLER_NAME: &str = "chancery/gateway-controller";

#[derive(Default)]
pub struct Translation {
    /// One for each Gateway of ours, even if it serves nothing.
    pub proxies: BTreeMap<Role, Proxy>,
    /// The routes whose parent is a Service.
    pub claims: Vec<Claim>,
}

pub fn translate(
    _objects: &Objects,
    _services: &Services<'_>,
    _statuses: &mut Statuses,
) -> Translation {
    Translation::default()
}

#[derive(serde::Deserialize)]
pub struct GatewayClass {}

impl crate::object::Spec for GatewayClass {
    const KIND: crate::Kind = crate::Kind::GatewayClass;
}

#[derive(serde::Deserialize)]
pub struct Gateway {}

impl crate::object::Spec for Gateway {
    const KIND: crate::Kind = crate::Kind::Gateway;
}

#[derive(serde::Deserialize)]
pub struct HttpRoute {}

impl crate::object::Spec for HttpRoute {
    const KIND: crate::Kind = crate::Kind::HttpRoute;
}

#[derive(serde::Deserialize)]
pub struct GrpcRoute {}

impl crate::object::Spec for GrpcRoute {
    const KIND: crate::Kind = crate::Kind::GrpcRoute;
}

#[derive(serde::Deserialize)]
pub struct TlsRoute {}

impl crate::object::Spec for TlsRoute {
    const KIND: crate::Kind = crate::Kind::TlsRoute;
}

#[derive(serde::Deserialize)]
pub struct TcpRoute {}

impl crate::object::Spec for TcpRoute {
    const KIND: crate::Kind = crate::Kind::TcpRoute;
}

#[derive(serde::Deserialize)]
pub struct ReferenceGrant {}

impl crate::object::Spec for ReferenceGrant {
    const KIND: crate::Kind = crate::Kind::ReferenceGrant;
}

#[derive(serde::Deserialize)]
pub struct BackendTlsPolicy {}

impl crate::object::Spec for BackendTlsPolicy {
    const KIND: crate::Kind = crate::Kind::BackendTlsPolicy;
}
