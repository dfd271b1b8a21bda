//! The half of a write that turns workloads into live endpoints.

use std::collections::BTreeMap;

use bytes::Bytes;
use chancery_manifests::{Assignment, Assignments, ObjectId, assignments};
use chancery_proto::{Kind, Resource};
use chancery_store::{Txn, View};

use super::edits::{self, Edited};
use super::stored::{Edit, ORPHAN, Shelf, VACANCY};
use super::{Change, State};
use crate::catalog::Error;
use crate::catalog::layout::{self, ENDPOINTS_GROUP, SHARED};

#[derive(Default)]
pub struct Hosts {
    pub txn: Txn,
    pub edits: Vec<Edited>,
    /// The assignments that the request's objects bear on, each with what is missing if it has no hosts.
    pub concerned: BTreeMap<String, Option<String>>,
    /// Those that change, as they were and as they will be.
    pub before: Vec<Resource>,
    pub after: Vec<Resource>,
}

/// `services` are the request's edits of that shelf, which the other half stores.
pub fn plan(
    state: &State,
    view: &View,
    change: &Change,
    services: &[Edited],
    now_ms: u64,
) -> Result<Hosts, Error> {
    let before = state.hosts.at(view)?.objects;
    let edits = edits::edits(change, true, &before, now_ms)?;
    let all = || edits.iter().chain(services);
    let after = edits::after(&before, all());
    state.hosts.expect(&after);

    let named: Vec<ObjectId> = all().map(|it| it.id.clone()).collect();
    let Assignments { current, orphaned } = assignments(&before, &after, &named);
    let mut hosts = Hosts::default();
    let is_change = all().any(Edited::is_change);
    if is_change || !edits.is_empty() {
        hosts.txn.conditions = vec![Shelf::Workloads.as_read(view), Shelf::Services.as_read(view)];
    }
    if is_change {
        hosts.txn.ops = edits::store(view, &[Shelf::Workloads], &edits)?;
        hosts.assign(view, &current, &orphaned, now_ms)?;
    }
    hosts.concerned = current.into_iter().map(|it| (it.resource.name, it.vacancy)).collect();
    Ok(Hosts { edits, ..hosts })
}

impl Hosts {
    /// Only holders of the workloads' record write these assignments, so its condition covers them too.
    fn assign(
        &mut self,
        view: &View,
        current: &[Assignment],
        orphaned: &[String],
        now_ms: u64,
    ) -> Result<(), Error> {
        let workloads = Shelf::Workloads.read(view)?;
        let (mut live, mut notes) = (Edit::default(), Edit::default());
        let now = Bytes::from(now_ms.to_string());
        for Assignment { resource, vacancy } in current {
            let name = resource.name.as_str();
            let stored = layout::live(view, SHARED, name);
            if stored.is_none_or(|item| item.body != resource.body) {
                live.put(ENDPOINTS_GROUP, name, resource.body.clone(), Bytes::new());
                self.before.extend(stored.map(|it| layout::resource(Kind::Endpoints, name, it)));
                self.after.push(resource.clone());
            }
            match (vacancy, workloads.item(VACANCY, name)) {
                (Some(why), known) if known.is_none_or(|item| item.body != why.as_bytes()) => {
                    notes.put(
                        VACANCY,
                        name,
                        why.clone(),
                        known.map_or(&now, |it| &it.meta).clone(),
                    );
                }
                (None, Some(_)) => notes.remove(VACANCY, name),
                _ => {}
            }
            if workloads.item(ORPHAN, name).is_some() {
                notes.remove(ORPHAN, name);
            }
        }
        // Emptying one now would fail the requests of proxies that still have the routes to it.
        for name in orphaned {
            notes.put(ORPHAN, name, Bytes::new(), now.clone());
        }
        self.txn
            .ops
            .extend(live.on_shared_endpoints().into_iter().chain(notes.on(Shelf::Workloads)));
        Ok(())
    }
}
