//! Which VirtualService or Gateway API routes get a host. Only one claim does: nothing is merged across objects.

use std::collections::BTreeMap;

use crate::model::Claim;
use crate::objects::hostnames::{every_pattern_over, qualify};
use crate::objects::istio::VirtualService;
use crate::objects::{Object, ObjectId, Objects};
use crate::services::EVERYONE;

#[derive(Clone, Copy)]
pub enum Contender<'a> {
    Istio(&'a Object, &'a VirtualService),
    Gamma(&'a Claim),
}

impl<'a> Contender<'a> {
    pub fn ids(self) -> &'a [ObjectId] {
        match self {
            Contender::Istio(object, _) => std::slice::from_ref(&object.id),
            Contender::Gamma(claim) => &claim.objects,
        }
    }

    fn seniority(self) -> (u64, Option<(&'a str, &'a str)>) {
        let created_ms = match self {
            Contender::Istio(object, _) => object.created_ms,
            Contender::Gamma(claim) => claim.created_ms,
        };
        (created_ms, self.ids().first().map(ObjectId::precedence))
    }

    pub fn is_gamma(self) -> bool {
        matches!(self, Contender::Gamma(_))
    }

    /// Whether it was written for certain namespaces only.
    pub fn is_private(self) -> bool {
        match self {
            Contender::Istio(_, spec) => !spec.export_to.is_public(),
            Contender::Gamma(claim) => claim.only_for.is_some(),
        }
    }
}

pub struct Contest<'a> {
    /// By host or wildcard, then by the namespace that they are for. Oldest first.
    pub hosts: BTreeMap<String, BTreeMap<&'a str, Vec<Contender<'a>>>>,
    has_wildcards: bool,
}

impl<'a> Contest<'a> {
    pub fn new(objects: &'a Objects, claims: &'a [Claim]) -> Contest<'a> {
        let mut hosts: BTreeMap<String, BTreeMap<_, Vec<_>>> = BTreeMap::new();
        for (object, spec) in objects.all::<VirtualService>().filter(|(_, spec)| spec.is_for_mesh())
        {
            let namespace = &*object.id.namespace;
            let is_public = spec.export_to.is_public();
            for host in &spec.hosts {
                let clients = hosts.entry(qualify(host, namespace)).or_default();
                let named = spec.export_to.named(namespace).filter(|_| !is_public);
                for client in named.chain(is_public.then_some(EVERYONE)) {
                    clients.entry(client).or_default().push(Contender::Istio(object, spec));
                }
            }
        }
        for claim in claims {
            let client = claim.only_for.as_deref().unwrap_or(EVERYONE);
            hosts
                .entry(claim.host.clone())
                .or_default()
                .entry(client)
                .or_default()
                .push(Contender::Gamma(claim));
        }
        for contenders in hosts.values_mut().flat_map(BTreeMap::values_mut) {
            contenders.sort_by_key(|it| it.seniority());
            // A host can be written twice, in its short and its long form.
            contenders.dedup_by(|a, b| !a.is_gamma() && a.ids() == b.ids());
        }
        Contest { has_wildcards: hosts.keys().any(|it| it.starts_with('*')), hosts }
    }

    /// Those that apply to a port for a namespace's sidecars, the winner first: the most specific host, then what is
    /// for that namespace alone (a consumer's route first), then the oldest.
    pub fn ranked(&self, host: &str, port: u16, client: &str) -> Vec<Contender<'a>> {
        let wider =
            self.has_wildcards.then(|| every_pattern_over(host).skip(1)).into_iter().flatten();
        let mut ranked = Vec::new();
        for clients in
            self.hosts.get(host).into_iter().chain(wider.filter_map(|it| self.hosts.get(&it)))
        {
            let own = clients.get(client).filter(|_| client != EVERYONE);
            for contenders in own.into_iter().chain(clients.get(EVERYONE)) {
                let applying = contenders
                    .iter()
                    .filter(|it| !matches!(it, Contender::Gamma(claim) if claim.port != port));
                ranked.extend(applying);
            }
        }
        ranked.sort_by_key(|it: &Contender<'_>| !(it.is_gamma() && it.is_private()));
        ranked
    }
}

/// Those that have HTTP routes. Rules for whole connections do not compete with them.
pub fn for_http<'a>(ranked: &[Contender<'a>]) -> impl Iterator<Item = Contender<'a>> {
    ranked.iter().copied().filter(|it| match it {
        Contender::Istio(_, spec) => !spec.http.is_empty(),
        Contender::Gamma(claim) => claim.streams.is_empty(),
    })
}
