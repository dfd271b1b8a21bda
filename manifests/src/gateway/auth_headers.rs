//! A backend that believes an auth service's headers cannot tell which rule a request came by. So a Gateway's other
//! rules to that backend remove them.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::hash::HashMap;
use crate::model::{Action, Dialect, Hosts, Route, Table, header_spellings};

/// Clients, or the proxy, must go on sending these, whatever an auth service does with them.
const ORDINARY: [&str; 7] = [
    "authorization",
    "cookie",
    "content-length",
    "content-type",
    "x-forwarded-for",
    "x-forwarded-proto",
    "x-request-id",
];

/// By hosts, since one Service can be behind several clusters.
type Believed = HashMap<Hosts, BTreeSet<String>>;

pub fn remove_forgeries(tables: &mut [Table]) {
    let mut believed = Believed::default();
    let routes = tables.iter().flat_map(|table| &table.hosts).flat_map(|host| &host.routes);
    routes.for_each(|route| collect(route, &mut believed));
    if believed.is_empty() {
        return;
    }
    // By address, so that a route which stands in many virtual hosts stays one. The first keeps the address in use.
    let mut done: HashMap<*const Route, (Arc<Route>, Arc<Route>)> = HashMap::default();
    for host in tables.iter_mut().flat_map(|table| &mut table.hosts) {
        for route in &mut Arc::make_mut(host).routes {
            let (_, cleaned) = done.entry(Arc::as_ptr(route)).or_insert_with(|| {
                let mut cleaned = Route::clone(route);
                clean(&mut cleaned, &believed);
                (route.clone(), Arc::new(cleaned))
            });
            *route = cleaned.clone();
        }
    }
}

fn backends(route: &Route) -> impl Iterator<Item = &Hosts> {
    let forward = if let Action::Forward(forward) = &route.action { Some(forward) } else { None };
    forward.into_iter().flat_map(|it| it.usable()).map(|(_, cluster)| &cluster.hosts)
}

/// The headers that its service may set, or `None` if that may set any.
fn listed(route: &Route) -> Option<&[String]> {
    match route.guard.as_ref().map(|it| &it.question.dialect) {
        None => Some(&[]),
        Some(Dialect::Http { copied, .. }) if !copied.is_empty() => Some(copied),
        Some(_) => None,
    }
}

fn collect(route: &Route, believed: &mut Believed) {
    if let Action::Split(shares) = &route.action {
        shares.iter().for_each(|(_, share)| collect(share, believed));
    }
    for name in listed(route).into_iter().flatten().filter(|it| !ORDINARY.contains(&it.as_str())) {
        for hosts in backends(route) {
            believed.entry(hosts.clone()).or_default().insert(name.clone());
        }
    }
}

fn clean(route: &mut Route, believed: &Believed) {
    if let Action::Split(shares) = &mut route.action {
        shares.iter_mut().for_each(|(_, share)| clean(share, believed));
    }
    // Removals come after the service has answered, and so must spare what it may have set.
    let Some(own) = listed(route) else { return };
    let names = backends(route).filter_map(|it| believed.get(it)).flatten();
    let mut forged: BTreeSet<_> = names.flat_map(|it| header_spellings(it)).collect();
    forged.retain(|it| !own.contains(it));
    route.request_headers.remove.extend(forged);
}
