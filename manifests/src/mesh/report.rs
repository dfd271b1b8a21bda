//! The status of mesh routes: hosts lost to another route, and references that do not resolve.

use std::cell::LazyCell;
use std::collections::BTreeMap;

use super::host_precedence::{Claimant, HostPrecedence, for_http};
use super::hosts::{HostKind, MeshHost, carries_hostname, may_be_http};
use super::sidecar;
use crate::hash::HashMap;
use crate::istio::{self, RouteContext};
use crate::model::StreamRoute;
use crate::objects::istio::VirtualService;
use crate::objects::{Object, Objects, all_covering_patterns, qualify};
use crate::services::{ANY_NAMESPACE, AppProtocol, Services, hosts_under, missing_service};
use crate::status::{CONFLICTED, PROGRAMMED, RESOLVED_REFS, Statuses, partially_invalid};

pub fn report(services: &Services<'_>, precedence: &HostPrecedence<'_>, statuses: &mut Statuses) {
    let objects = services.objects;
    // One service under each wildcard is checked as a sample of all.
    let samples = LazyCell::new(|| {
        let hosts = hosts_under(objects, "*").into_iter().rev();
        let pairs = hosts.flat_map(|host| {
            all_covering_patterns(&host).map(|pattern| (pattern, host.clone())).collect::<Vec<_>>()
        });
        pairs.collect::<HashMap<_, _>>()
    });
    let find = |name: &str, client: &str| {
        let sample = name.starts_with('*').then(|| samples.get(name)).flatten();
        let sample = sample.map_or(name, String::as_str);
        let found = MeshHost::seen_by(objects, sample, client)
            .or_else(|| MeshHost::without_service(objects, name, client));
        found.map(|host| MeshHost { name: name.to_owned(), ..host })
    };
    for (object, spec) in objects.mesh_virtual_services() {
        let namespace = &*object.id.namespace;
        let mut applies = false;
        for name in spec.hosts.iter().map(|host| qualify(host, namespace)) {
            match find(&name, namespace) {
                Some(host) => {
                    applies |= resolve(services, object, spec, &host, statuses);
                    if let Some(message) = partial_host(objects, object, &host) {
                        statuses.note(&object.id, partially_invalid(message));
                    }
                }
                None => {
                    let missing = missing_service(objects, &name, namespace);
                    statuses.note(&object.id, missing.condition(RESOLVED_REFS));
                }
            }
        }
        if !applies {
            RouteContext::in_mesh(services, namespace, 0)
                .note_missing_backends(object, spec, statuses);
        }
        if !applies && spec.gateways.iter().all(|gateway| gateway == "mesh") {
            let message =
                "none of its hosts is a service with a port whose protocol fits its rules";
            statuses.fault(&object.id, PROGRAMMED, "Invalid", message);
        }
    }
    for (name, clients) in &precedence.hosts {
        for client in clients.keys() {
            let oldest = clients[client].first().and_then(|claimant| claimant.ids().first());
            let viewer = oldest.map(|id| &*id.namespace);
            let viewer = if *client == ANY_NAMESPACE { viewer.unwrap_or(client) } else { client };
            let Some(host) = find(name, viewer) else { continue };
            for &(port, protocol) in &host.ports {
                let ranked = precedence.ranked(name, port, client);
                note_losers(name, client, &ranked, clients, statuses);
                let context = RouteContext::in_mesh(services, viewer, port);
                note_shadowed_streams(context, protocol, &ranked, statuses);
            }
        }
    }
}

/// Warns of a host that only a ServiceEntry's wildcard covers. Its author may take it for a service, but it is not one.
fn partial_host(objects: &Objects, object: &Object, host: &MeshHost) -> Option<String> {
    if host.kind != HostKind::Virtual {
        return None;
    }
    let MeshHost { name, ports, .. } =
        MeshHost::covering(objects, &host.name, &object.id.namespace)?;
    let has_tcp = !object.spec::<VirtualService>()?.tcp.is_empty();
    let is_partial = has_tcp || ports.iter().any(|(_, protocol)| !carries_hostname(*protocol));
    is_partial.then(|| format!(
        "only its http and tls rules apply to {}, on the HTTP and TLS ports of {name}; for more, that host needs a ServiceEntry of its own",
        host.name
    ))
}

/// Resolves the destinations on each port, to report the failures. Returns whether any port fits the kinds of rule.
fn resolve(
    services: &Services<'_>,
    object: &Object,
    spec: &VirtualService,
    host: &MeshHost,
    statuses: &mut Statuses,
) -> bool {
    let mut applies = false;
    for &(port, protocol) in &host.ports {
        let context = RouteContext::in_mesh(services, &object.id.namespace, port);
        if may_be_http(protocol) {
            istio::routes(context, object, spec, statuses);
            applies |= !spec.http.is_empty();
        }
        if !protocol.is_http() {
            istio::streams(context, object, spec, true, statuses);
            istio::streams(context, object, spec, false, statuses);
            applies |= spec.stream_rules().next().is_some();
        }
    }
    applies
}

/// Reports the claimants that lose `host`. `exact` has those that name it exactly; a wildcard is expected to lose.
fn note_losers(
    host: &str,
    client: &str,
    ranked: &[Claimant<'_>],
    exact: &BTreeMap<&str, Vec<Claimant<'_>>>,
    statuses: &mut Statuses,
) {
    let count_for = |namespace: &str| exact.get(namespace).map_or(0, Vec::len);
    let count =
        count_for(client) + if client == ANY_NAMESPACE { 0 } else { count_for(ANY_NAMESPACE) };
    if count < 2 {
        return;
    }
    let is_exact = |claimant: &Claimant<'_>| match claimant {
        Claimant::Istio(object, spec) => {
            spec.hosts.iter().any(|written| qualify(written, &object.id.namespace) == host)
        }
        Claimant::Gamma(_) => true,
    };
    let mut claimants = for_http(ranked).filter(is_exact);
    let Some(winner) = claimants.next() else { return };
    let Some(first) = winner.ids().first() else { return };
    for loser in claimants {
        let is_override = winner.is_private() && !loser.is_private();
        // Within one API, this is the intended way for a namespace to override a service's own routes.
        if is_override && winner.is_gamma() == loser.is_gamma() {
            continue;
        }
        let why = match winner.is_private() {
            true => format!("{first} goes first for the sidecars of {client}"),
            false => format!("the older {first} takes it"),
        };
        for id in loser.ids() {
            let message = format!("{id} does not get the host {host} in the mesh: {why}");
            statuses.fault(id, CONFLICTED, "HostClaimedTwice", message);
        }
    }
}

fn note_shadowed_streams(
    context: RouteContext<'_>,
    protocol: AppProtocol,
    ranked: &[Claimant<'_>],
    statuses: &mut Statuses,
) {
    if protocol.is_http() {
        return;
    }
    let streams = sidecar::streams(context, ranked);
    let winner = for_http(ranked).next().filter(|_| may_be_http(protocol) && !streams.is_empty());
    let winner = winner.filter(|claimant| sidecar::http_routes(context, *claimant).is_some());
    if let Some([first, ..]) = winner.map(Claimant::ids) {
        for StreamRoute { origin, .. } in &streams {
            let message = format!(
                "{origin} gets no connections to port {} in the mesh: {first} has HTTP routes for it, and the port names no protocol",
                context.port
            );
            statuses.fault(&origin.object, CONFLICTED, "HostClaimedTwice", message);
        }
        return;
    }
    let (mut owners, what) = (HashMap::default(), format!("port {} in the mesh", context.port));
    for StreamRoute { origin, subnets, server_names, .. } in &streams {
        let owner = *owners.entry((subnets, server_names)).or_insert(origin);
        istio::note_shadowed(origin, owner, &what, statuses);
    }
}
