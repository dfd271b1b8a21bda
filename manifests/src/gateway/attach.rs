//! Attaches a route to the listeners of a Gateway.

use super::backends::{Backends, Traffic};
use super::builder::Site;
use super::filters::Entrance;
use super::hostname::Host;
use super::listener::{Listener, Protocol};
use super::problem::Problem;
use super::route::{Outcome, Routed};
use super::route_budget::no_room;
use crate::objects::gateway_api::ParentRef;
use crate::objects::{ObjectId, Objects};
use crate::status::{CONFLICTED, Condition, SHADOWED, Statuses};

/// How far a route gets with one listener. Its status tells of the furthest that it gets with any.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Step {
    NotSelected,
    WrongKind,
    WrongNamespace,
    WrongHostname,
    Refused,
    /// Attached, but more specific listeners take all its hostnames.
    Yielded,
    Served,
}

pub fn attach<'a>(
    objects: &'a Objects,
    site: &mut Site<'a>,
    route: &Routed<'a>,
    parent: &ParentRef,
    backends: &mut Backends<'a, '_>,
    statuses: &mut Statuses,
) -> Outcome {
    let (id, gateway) = (&route.object.id, &site.object.id);
    let mut outcome = Outcome::default();
    let mut furthest = Step::NotSelected;
    // What was built for the last listener, which the next can mostly share.
    let mut built = None;
    // What was looked up only for a status is no source.
    backends.references.take_used();
    for listener in &mut site.listeners {
        let (step, hostnames) = consider(objects, gateway, listener, route, parent);
        if step < Step::Yielded
            || route.plan.refusal().is_some()
            || listener.last_attached == Some(id)
        {
            furthest = furthest.max(step);
            continue;
        }
        let traffic = match listener.protocol {
            Some(Protocol::Terminate) => Traffic::Bytes,
            _ => Traffic::of(id.kind),
        };
        let cost = match traffic.is_http() {
            true => listener.hosts.cost(&hostnames, route.plan.size()),
            false => hostnames.len() * site.addresses.len(),
        };
        let refusal = match listener.hosts.rival(id, &hostnames) {
            Some(rival) => {
                let name = &listener.spec.name;
                let message =
                    format!("{id} shares a hostname with the older {rival} on listener {name}");
                Some(Problem::new("HostnameConflict", message))
            }
            None => (cost > site.room).then(|| no_room(gateway)),
        };
        if let Some(refusal) = refusal {
            outcome.refusal.get_or_insert(refusal);
            furthest = furthest.max(Step::Refused);
            continue;
        }
        site.room -= cost;
        site.consents.extend(listener.consulted(objects, &id.namespace));
        listener.attached += 1;
        listener.last_attached = Some(id);
        furthest = furthest.max(step);

        let mut resolve = backends.resolver(id, &site.client, traffic, &mut outcome.unresolved);
        outcome.is_resolved = true;
        if traffic.is_http() {
            let is_https = listener.protocol == Some(Protocol::Https);
            let entrance = Entrance { is_https, port: listener.spec.port };
            built.take_if(|(before, _)| *before != entrance && route.plan.redirects());
            let (_, routes) =
                built.get_or_insert_with(|| (entrance, route.plan.routes(entrance, &mut resolve)));
            listener.hosts.add(id, &hostnames, routes);
        } else {
            let backends = route.plan.backends(&mut resolve);
            listener.streams.add(listener.host, id, &hostnames, &backends, statuses);
        }
    }

    site.consents.extend(backends.references.take_used());

    let refusal = |reason, message: String| Some(Problem::new(reason, message));
    let not_allowed =
        |what: String| refusal("NotAllowedByListeners", format!("no listener of {gateway} {what}"));
    match furthest {
        Step::NotSelected => {
            let name = parent
                .section_name
                .as_ref()
                .map(|name| format!(" named {name}"))
                .unwrap_or_default();
            let port = parent.port.map(|port| format!(" on port {port}")).unwrap_or_default();
            outcome.refusal =
                refusal("NoMatchingParent", format!("{gateway} has no listener{name}{port}"));
        }
        Step::WrongKind => {
            outcome.refusal = not_allowed(format!("that it selects takes {}s", id.kind))
        }
        Step::WrongNamespace => {
            outcome.refusal =
                not_allowed(format!("that it selects allows routes from {}", id.namespace));
        }
        Step::WrongHostname => {
            let message =
                format!("none of its hostnames fits a listener of {gateway} that allows it");
            outcome.refusal = refusal("NoMatchingListenerHostname", message);
        }
        Step::Refused => {}
        // Accepted, though perhaps not by every listener.
        Step::Served => {
            outcome.remark = outcome.refusal.take().map(|it| it.condition(CONFLICTED, true))
        }
        Step::Yielded => {
            let message = format!(
                "its hostnames belong to more specific listeners of {gateway}, and it is not attached to those"
            );
            outcome.refusal = None;
            outcome.remark = Some(Condition::new(SHADOWED, true, "HiddenByListener", message));
        }
    }
    outcome
}

/// How far the route gets with this listener, and under which of its hostnames it would get traffic there.
fn consider<'a>(
    objects: &Objects,
    gateway: &ObjectId,
    listener: &Listener<'a>,
    route: &Routed<'a>,
    parent: &ParentRef,
) -> (Step, Vec<Host<'a>>) {
    let id = &route.object.id;
    let is_selected = parent.section_name.as_deref().is_none_or(|name| name == listener.spec.name)
        && parent.port.is_none_or(|port| port == listener.spec.port);
    let mut hostnames = Vec::new();
    let step = if !is_selected {
        Step::NotSelected
    } else if !listener.allows_kind(id.kind) {
        Step::WrongKind
    } else if !listener.allows_namespace(objects, gateway, &id.namespace) {
        Step::WrongNamespace
    } else {
        hostnames
            .extend(route.hostnames.iter().filter(|it| listener.host.intersect(**it).is_some()));
        let intersects = !hostnames.is_empty();
        hostnames.retain(|it| !listener.yields(*it));
        match (intersects, hostnames.is_empty()) {
            (false, _) => Step::WrongHostname,
            (true, true) => Step::Yielded,
            (true, false) => Step::Served,
        }
    };
    (step, hostnames)
}
