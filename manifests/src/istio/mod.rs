//! Istio's Gateways and VirtualServices to the route model.

pub mod spec;

use std::collections::{BTreeMap, BTreeSet};

pub use self::spec::{DestinationRule, ServiceEntry, WorkloadEntry};
use crate::mesh::Claim;
use crate::model::Proxy;
use crate::services::Services;
use crate::status::Statuses;
use crate::{Objects, Role};

#[derive(Default)]
pub struct Translation {
    /// One for each Gateway's selector, and for each wanted set of labels that satisfies one.
    pub proxies: BTreeMap<Role, Proxy>,
    /// The VirtualServices that apply in the mesh.
    pub claims: Vec<Claim>,
}

pub fn translate(
    _objects: &Objects,
    _services: &Services<'_>,
    _wanted: &BTreeSet<Role>,
    _statuses: &mut Statuses,
) -> Translation {
    Translation::default()
}

#[derive(serde::Deserialize)]
pub struct Gateway {}

impl crate::object::Spec for Gateway {
    const KIND: crate::Kind = crate::Kind::IstioGateway;
}

#[derive(serde::Deserialize)]
pub struct VirtualService {}

impl crate::object::Spec for VirtualService {
    const KIND: crate::Kind = crate::Kind::VirtualService;
}
