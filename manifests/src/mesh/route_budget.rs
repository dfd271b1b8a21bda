//! The limit on the routes that VirtualServices add to every sidecar. A wildcard repeats its rules for each service.

use crate::hash::HashMap;
use crate::istio::find_delegate;
use crate::objects::istio::VirtualService;
use crate::objects::{Object, Objects, qualify};
use crate::services::hosts_under;
use crate::status::{ACCEPTED, Statuses};

const MAX_ROUTES: usize = 100_000;

/// Returns `objects` without the mesh VirtualServices that exceed the limit. The oldest are kept.
pub fn within_budget(objects: &Objects, statuses: &mut Statuses) -> Objects {
    let (mut kept, mut budget, mut covered) = (objects.clone(), MAX_ROUTES, HashMap::default());
    let all = objects.oldest_first::<VirtualService>();
    for (object, spec) in all.into_iter().filter(|(_, spec)| spec.is_for_mesh()) {
        let hosts = spec.hosts.iter().map(|host| qualify(host, &object.id.namespace));
        let hosts = hosts.map(|host| {
            *covered.entry(host).or_insert_with_key(|pattern| hosts_under(objects, pattern).len())
        });
        match budget.checked_sub(hosts.sum::<usize>().saturating_mul(size(objects, object, spec))) {
            Some(left) => budget = left,
            None => {
                let message = format!(
                    "it is left out of the mesh, which would have more than {MAX_ROUTES} routes over all its hosts"
                );
                statuses.fault(&object.id, ACCEPTED, "TooManyRoutes", message);
                kept.remove(&object.id);
            }
        }
    }
    kept
}

/// An upper bound on the routes that a VirtualService makes for one host.
fn size(objects: &Objects, object: &Object, spec: &VirtualService) -> usize {
    let own = |spec: &VirtualService| {
        spec.http.iter().map(|rule| rule.r#match.len().max(1)).sum::<usize>()
    };
    let delegated = spec.http.iter().filter_map(|rule| {
        let (_, delegate) = find_delegate(objects, object, rule.delegate.as_ref()?).ok()?;
        Some(rule.r#match.len().max(1) * own(delegate))
    });
    own(spec) + delegated.sum::<usize>() + spec.tls.len() + spec.tcp.len()
}
