//! Finds hosts that both APIs claim. At gateways the APIs have different proxies, so both are served and DNS decides
//! which one a client reaches. In the mesh there is one proxy, and `mesh` picks and reports the winner.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};

use crate::hash::HashMap;
use crate::model::{Origin, Proxy};
use crate::objects::istio::VirtualService;
use crate::objects::{Kind, Object, ObjectId, Objects, all_covering_patterns, host_name, qualify};
use crate::role::ProxyRole;
use crate::status::{CONFLICTED, Statuses};

/// The objects of one API that claim each host, which may be a wildcard.
#[derive(Default)]
struct Claims<'a>(BTreeMap<Cow<'a, str>, BTreeSet<&'a ObjectId>>);

impl<'a> Claims<'a> {
    fn add(&mut self, host: impl Into<Cow<'a, str>>, id: &'a ObjectId) {
        let host = host.into();
        // A claim on every host conflicts with no particular host.
        if host != "*" {
            self.0.entry(host).or_default().insert(id);
        }
    }
}

pub fn note_shared_hosts(
    objects: &Objects,
    gateways: &BTreeMap<ProxyRole, Proxy>,
    statuses: &mut Statuses,
) {
    let has_routes = objects.has(Kind::HttpRoute) || objects.has(Kind::GrpcRoute);
    if !objects.has(Kind::VirtualService) || !has_routes {
        return;
    }
    let (istio, gateway_api) = claims(objects, gateways);
    let mut pairs = BTreeMap::new();
    for (narrow, wide) in [(&istio, &gateway_api), (&gateway_api, &istio)] {
        for (host, ours) in &narrow.0 {
            let claimant = |pattern: String| wide.0.get(&*pattern)?.first();
            let Some(other) = all_covering_patterns(host).find_map(claimant) else { continue };
            ours.iter()
                .for_each(|id| _ = pairs.entry((*id.min(other), *id.max(other))).or_insert(host));
        }
    }

    let mut reported: HashMap<&ObjectId, Vec<&str>> = HashMap::default();
    for (id, note) in statuses.notes.iter().filter(|(_, note)| note.r#type == CONFLICTED) {
        reported.entry(id).or_default().push(&note.message);
    }
    let names = |id, other: &ObjectId| {
        let mut messages = reported.get(id).into_iter().flatten();
        messages.any(|message| message.contains(&other.to_string()))
    };
    let both_lost = |a, b| reported.contains_key(a) && reported.contains_key(b);
    pairs.retain(|(a, b), _| !names(*a, b) && !names(*b, a) && !both_lost(*a, *b));
    for ((a, b), host) in pairs {
        let message = format!(
            "the host {host} is claimed by both {a} and {b}; which applies depends on the proxy that a request reaches"
        );
        statuses.fault(a, CONFLICTED, "HostClaimedTwice", message.clone());
        statuses.fault(b, CONFLICTED, "HostClaimedTwice", message);
    }
}

/// Collects the hosts that the objects name, so that a file without its Gateways is checked too, and then the hosts
/// that their listeners add.
fn claims<'a>(
    objects: &'a Objects,
    gateways: &'a BTreeMap<ProxyRole, Proxy>,
) -> (Claims<'a>, Claims<'a>) {
    let (mut istio, mut gateway_api) = (Claims::default(), Claims::default());
    for (object, spec) in objects.all::<VirtualService>() {
        spec.hosts
            .iter()
            .for_each(|host| istio.add(qualify(host, &object.id.namespace), &object.id));
    }
    for (Object { id, .. }, spec) in objects.routes(&[Kind::HttpRoute, Kind::GrpcRoute]) {
        for parent in &spec.parent_refs {
            match &*parent.kind == Kind::Service.name() {
                true => gateway_api.add(host_name(parent.namespace_for(id), &parent.name), id),
                false => spec.hostnames.iter().for_each(|host| gateway_api.add(host, id)),
            }
        }
    }
    for host in gateways.values().flat_map(|proxy| &proxy.tables).flat_map(|table| &table.hosts) {
        for Origin { object: id, .. } in host.own_routes().iter().flat_map(|route| &route.origin) {
            let claims = match id.kind {
                Kind::VirtualService => &mut istio,
                Kind::HttpRoute | Kind::GrpcRoute => &mut gateway_api,
                _ => continue,
            };
            host.domains.iter().for_each(|domain| claims.add(domain, id));
        }
    }
    (istio, gateway_api)
}
