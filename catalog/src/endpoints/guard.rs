//! Stops the endpoint writes that take all of a service's hosts away, which is usually a mistake.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use chancery_proto::{Kind, hosts};
use chancery_store::{Condition, Record, View};

use super::summary::list;
use super::usage::Usage;
use crate::model::hosts::Stored;
use crate::model::layout::{self, ENDPOINTS_GROUP, SHARED};
use crate::model::{Error, Service, rollouts, snapshot};

const MAX_LIST_BYTES: usize = 200;

/// What a write leaves of a service.
#[derive(Default)]
pub struct Effect {
    pub exists: bool,
    pub has_hosts: bool,
    /// The names of its hosts, if the write creates it.
    pub names: HashSet<String>,
    /// The writer names single hosts, and expects the others to stay.
    pub is_patch: bool,
}

fn has_hosts(service: Stored<'_>) -> bool {
    service.all_hosts().next().is_some()
}

/// Refuses the writes that no `force` could make sense of.
pub fn check_scope(view: &View, service: &Service) -> Result<(), Error> {
    if snapshot::is_layer(view, service.scope()) {
        let why = "no proxy is served from a layer; name no snapshot, to set the shared endpoints";
        return Err(Error::invalid("name", why));
    }
    Ok(())
}

/// If storing the whole assignment `body` is safe whoever uses the service, the conditions under which that stays true.
pub fn fast_path(view: &View, service: &Service, body: &[u8]) -> Option<Vec<Condition>> {
    hosts(body).next().and_then(|_| while_it_has_hosts(view, service))
}

/// The same for any write that leaves the service a host.
pub fn while_it_has_hosts(view: &View, service: &Service) -> Option<Vec<Condition>> {
    let [own, shared] =
        [service.scope(), SHARED].map(|scope| Stored::new(view, scope, service.name()));
    match service.snapshot() {
        None => Some(Vec::new()),
        Some(_) if !shared.exists() => Some(shared.if_unchanged().into()),
        Some(_) if own.written().is_some() => Some(vec![own.if_group_unchanged(ENDPOINTS_GROUP)]),
        // It has only leases, which may all end by themselves at any time.
        Some(_) => own.exists().then(Vec::new),
    }
}

/// Returns conditions on the other assignments that the check relied on. A write that passes because nothing uses the
/// service counts as made before anything does.
pub fn check(
    view: &View,
    usage: &Usage,
    service: &Service,
    after: &Effect,
) -> Result<Vec<Condition>, Error> {
    let name = service.name();
    let [own, shared] = [service.scope(), SHARED].map(|scope| Stored::new(view, scope, name));
    let uses = |snapshot: &str, own: &Arc<Record>| {
        let record = snapshot::resolve(view, own);
        let meta = layout::meta(&record);
        let is_named = usage.is_used(snapshot, name)
            || meta.external_clusters.iter().any(|cluster| cluster == name);
        // The last good side of a rollout may lack the version's assignment.
        let is_live = || {
            record.item(Kind::Endpoints.label(), name).is_none()
                || rollouts::governing(view, snapshot)
                    .is_some_and(|stored| stored.rollout.phase.is_active())
        };
        !meta.is_layer && is_named && is_live()
    };
    let empties = |users: &[&str]| {
        let users = list(users.iter().map(|user| format!("{user:?}")), users.len(), MAX_LIST_BYTES);
        Error::Guard(vec![format!("leaves service {name:?} without hosts in snapshot {users}")])
    };

    let Some(snapshot) = service.snapshot() else {
        if !has_hosts(shared) {
            return Ok(Vec::new());
        }
        let dependants: Vec<_> =
            shared.includers().filter(|compiled| !has_hosts(*compiled)).collect();
        let (mut conditions, mut emptied) = (Vec::new(), Vec::new());
        for (user, record) in snapshot::all(view, None) {
            let own = Stored::new(view, user, name);
            match uses(user, record) {
                true if own.exists() => conditions.extend(own.if_unchanged()),
                true => emptied.push(user),
                false if dependants.iter().any(|it| usage.is_used(user, it.name)) => {
                    emptied.push(user)
                }
                false => {}
            }
        }
        return if emptied.is_empty() { Ok(conditions) } else { Err(empties(&emptied)) };
    };

    let record = view.records.get(&layout::snapshot_key(snapshot));
    let is_used = record.is_some_and(|record| uses(snapshot, record));
    // The writer of a patch expects to change the hosts that the snapshot gets, so hiding them is a mistake even
    // before a cluster uses them.
    if !own.exists() && after.exists && (after.is_patch || is_used) {
        let names = shared.all_hosts().map(|host| host.name());
        let hidden: BTreeSet<_> = names.filter(|host| !after.names.contains(host)).collect();
        if !hidden.is_empty() {
            let hidden = list(hidden.iter().cloned(), hidden.len(), MAX_LIST_BYTES);
            return Err(Error::Guard(vec![format!(
                "hides the shared hosts of service {name:?} ({hidden}) from snapshot {snapshot:?}, whose own \
                 endpoints replace the shared ones; to change those, name no snapshot"
            )]));
        }
    }
    let had_hosts = has_hosts(if own.exists() { own } else { shared });
    if is_used && had_hosts && !(if after.exists { after.has_hosts } else { has_hosts(shared) }) {
        return Err(empties(&[snapshot]));
    }
    Ok(shared.if_unchanged().into())
}
