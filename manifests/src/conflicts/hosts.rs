//! A host that both APIs route at gateways. Their proxies differ, so both are served, and which one a client meets
//! depends on DNS. In the mesh there is one proxy, and `mesh` picks a winner.

use std::collections::BTreeMap;

use crate::model::Proxy;
use crate::status::{CONFLICTED, Condition, Statuses};
use crate::{Kind, ObjectId, Objects, Role};

/// The objects that claim each host, which may be a wildcard.
type Claims<'a> = BTreeMap<&'a str, Vec<&'a ObjectId>>;

pub fn note_shared_hosts(
    objects: &Objects,
    gateways: &BTreeMap<Role, Proxy>,
    statuses: &mut Statuses,
) {
    if objects.of_kind(Kind::VirtualService).next().is_none() {
        return;
    }
    let (mut istio, mut gateway_api) = (Claims::new(), Claims::new());
    for host in gateways.values().flat_map(|proxy| &proxy.tables).flat_map(|table| &table.hosts) {
        for id in
            host.own_routes().iter().flat_map(|route| &route.origin).map(|origin| &origin.object)
        {
            let claims = match id.kind {
                Kind::VirtualService => &mut istio,
                Kind::HttpRoute | Kind::GrpcRoute => &mut gateway_api,
                _ => continue,
            };
            host.domains.iter().for_each(|domain| claims.entry(domain).or_default().push(id));
        }
    }
    for ids in istio.values_mut().chain(gateway_api.values_mut()) {
        ids.sort_unstable();
        ids.dedup();
    }
    for (narrow, wide) in [(&istio, &gateway_api), (&gateway_api, &istio)] {
        // Claiming every host claims none in particular.
        for (host, ours) in narrow.iter().filter(|(host, _)| **host != "*") {
            let wildcards = host.match_indices('.').map(|(at, _)| format!("*{}", &host[at..]));
            let mut covering = [(*host).to_owned()].into_iter().chain(wildcards);
            let Some(theirs) = covering.find_map(|name| wide.get(name.as_str())) else { continue };
            ours.iter().for_each(|id| note(host, id, theirs[0], statuses));
            note(host, theirs[0], ours[0], statuses);
        }
    }
}

fn note(host: &str, id: &ObjectId, other: &ObjectId, statuses: &mut Statuses) {
    let message = format!(
        "the host {host} is claimed by both {id} and {other}; each applies on its own proxies"
    );
    statuses.note(id, Condition::new(CONFLICTED, true, "HostClaimedTwice", message));
}
