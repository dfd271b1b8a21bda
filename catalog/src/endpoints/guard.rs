//! Stops the endpoint writes that take all of a service's hosts away, which is usually a mistake.

use std::collections::HashSet;
use std::sync::Arc;

use chancery_proto::{Kind, hosts};
use chancery_store::{Condition, Record, View};

use super::service::Service;
use super::summary::list;
use super::usage::Usage;
use crate::model::layout::{self, SHARED};
use crate::model::{Error, rollouts, snapshot};

const MAX_LIST_BYTES: usize = 200;

fn has_hosts(assignment: &[u8]) -> bool {
    hosts(assignment).next().is_some()
}

/// If storing `body` is safe whoever uses the service, the conditions under which that stays true.
pub fn fast_path(view: &View, service: &Service, body: &[u8]) -> Option<Vec<Condition>> {
    let shared = service.within(SHARED);
    match service.snapshot() {
        _ if !has_hosts(body) => None,
        None => Some(Vec::new()),
        Some(_) if shared.stored(view).is_none() => Some(vec![shared.if_unchanged(view)]),
        Some(_) => service.stored(view).map(|_| vec![service.if_unchanged(view)]),
    }
}

/// Checks storing `body`, or with `None` deleting the assignment. Returns conditions on the other assignments that the
/// check relied on. A write that passes because nothing uses the service counts as made before anything does.
pub fn check(
    view: &View,
    usage: &Usage,
    service: &Service,
    body: Option<&[u8]>,
    is_patch: bool,
) -> Result<Vec<Condition>, Error> {
    if let Some(conditions) = body.and_then(|body| fast_path(view, service, body)) {
        return Ok(conditions);
    }
    let name = service.name();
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
    let stored = service.stored(view).map(|item| &item.content.body[..]);

    let Some(snapshot) = service.snapshot() else {
        let snapshots = snapshot::all(view, None);
        let users =
            snapshots.filter(|(user, record)| stored.is_some_and(has_hosts) && uses(user, record));
        let (spared, emptied): (Vec<&str>, Vec<&str>) =
            users.map(|user| user.0).partition(|user| layout::live(view, user, name).is_some());
        if !emptied.is_empty() {
            return Err(empties(&emptied));
        }
        return Ok(spared.iter().map(|user| service.within(user).if_unchanged(view)).collect());
    };

    let record = view.records.get(&layout::snapshot_key(snapshot));
    let is_used = record.is_some_and(|record| uses(snapshot, record));
    let shared = service.within(SHARED);
    let fallback = shared.stored(view).map(|item| &item.content.body[..]);
    // The writer of a patch expects to change the hosts that the snapshot gets, so hiding them is a mistake even
    // before a cluster uses them.
    if let (None, Some(fallback), Some(body)) = (stored, fallback, body)
        && (is_patch || is_used)
    {
        let kept: HashSet<String> = hosts(body).map(|host| host.name()).collect();
        let hidden: Vec<_> =
            hosts(fallback).map(|host| host.name()).filter(|host| !kept.contains(host)).collect();
        if !hidden.is_empty() {
            let hidden = list(hidden.iter().cloned(), hidden.len(), MAX_LIST_BYTES);
            return Err(Error::Guard(vec![format!(
                "hides the shared hosts of service {name:?} ({hidden}) from snapshot {snapshot:?}, whose own \
                 endpoints replace the shared ones; to change those, name no snapshot"
            )]));
        }
    }
    let (before, after) = (stored.or(fallback), body.or(fallback));
    if is_used && before.is_some_and(has_hosts) && !after.is_some_and(has_hosts) {
        return Err(empties(&[snapshot]));
    }
    Ok(vec![shared.if_unchanged(view)])
}
