//! Decides which VirtualService or Gateway API routes get a host. One claimant wins: nothing is merged across them.

use std::collections::BTreeMap;

use crate::model::ServiceRoutes;
use crate::objects::istio::VirtualService;
use crate::objects::{Object, ObjectId, Objects, all_covering_patterns, qualify};
use crate::services::ANY_NAMESPACE;

#[derive(Clone, Copy)]
pub enum Claimant<'a> {
    Istio(&'a Object, &'a VirtualService),
    Gamma(&'a ServiceRoutes),
}

impl<'a> Claimant<'a> {
    pub fn ids(self) -> &'a [ObjectId] {
        match self {
            Claimant::Istio(object, _) => std::slice::from_ref(&object.id),
            Claimant::Gamma(claim) => &claim.objects,
        }
    }

    fn conflict_order(self) -> (u64, Option<(&'a str, &'a str)>) {
        let created_ms = match self {
            Claimant::Istio(object, _) => object.created_ms,
            Claimant::Gamma(claim) => claim.created_ms,
        };
        (created_ms, self.ids().first().map(ObjectId::precedence))
    }

    pub fn is_gamma(self) -> bool {
        matches!(self, Claimant::Gamma(_))
    }

    /// Whether the claimant applies only to certain namespaces.
    pub fn is_private(self) -> bool {
        match self {
            Claimant::Istio(_, spec) => !spec.export_to.is_public(),
            Claimant::Gamma(claim) => claim.only_for.is_some(),
        }
    }
}

pub struct HostPrecedence<'a> {
    /// The claimants by host or wildcard, then by the namespace that they apply to, oldest first.
    pub hosts: BTreeMap<String, BTreeMap<&'a str, Vec<Claimant<'a>>>>,
    has_wildcards: bool,
}

impl<'a> HostPrecedence<'a> {
    pub fn new(objects: &'a Objects, claims: &'a [ServiceRoutes]) -> HostPrecedence<'a> {
        let mut hosts: BTreeMap<String, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for (object, spec) in objects.mesh_virtual_services() {
            let namespace = &*object.id.namespace;
            let is_public = spec.export_to.is_public();
            for host in &spec.hosts {
                let clients = hosts.entry(qualify(host, namespace)).or_default();
                let named = spec.export_to.named(namespace).filter(|_| !is_public);
                for client in named.chain(is_public.then_some(ANY_NAMESPACE)) {
                    clients.entry(client).or_default().push(Claimant::Istio(object, spec));
                }
            }
        }
        for claim in claims {
            let client = claim.only_for.as_deref().unwrap_or(ANY_NAMESPACE);
            let clients = hosts.entry(claim.host.clone()).or_default();
            clients.entry(client).or_default().push(Claimant::Gamma(claim));
        }
        for claimants in hosts.values_mut().flat_map(BTreeMap::values_mut) {
            claimants.sort_by_key(|claimant| claimant.conflict_order());
            // A host can be written twice, in its short and its long form.
            claimants.dedup_by(|a, b| !a.is_gamma() && a.ids() == b.ids());
        }
        HostPrecedence { has_wildcards: hosts.keys().any(|host| host.starts_with('*')), hosts }
    }

    /// The claimants of a port for a namespace's sidecars, the winner first. A consumer's Gateway API route ranks
    /// first; then the most specific host, what is for that namespace alone, and the oldest.
    pub fn ranked(&self, host: &str, port: u16, client: &str) -> Vec<Claimant<'a>> {
        let wider =
            self.has_wildcards.then(|| all_covering_patterns(host).skip(1)).into_iter().flatten();
        let wider = wider.filter_map(|pattern| self.hosts.get(&pattern));
        let mut ranked: Vec<Claimant<'a>> = Vec::new();
        for clients in self.hosts.get(host).into_iter().chain(wider) {
            let own = clients.get(client).filter(|_| client != ANY_NAMESPACE);
            ranked.extend(own.into_iter().chain(clients.get(ANY_NAMESPACE)).flatten());
        }
        ranked.retain(|claimant| !matches!(claimant, Claimant::Gamma(claim) if claim.port != port));
        ranked.sort_by_key(|claimant| !(claimant.is_gamma() && claimant.is_private()));
        ranked
    }
}

/// The claimants that have HTTP routes. TCP and TLS rules do not compete with them.
pub fn for_http<'a>(ranked: &[Claimant<'a>]) -> impl Iterator<Item = Claimant<'a>> {
    ranked.iter().copied().filter(|claimant| match claimant {
        Claimant::Istio(_, spec) => !spec.http.is_empty(),
        Claimant::Gamma(claim) => claim.streams.is_empty(),
    })
}
