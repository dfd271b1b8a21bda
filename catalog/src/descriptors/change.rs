//! Plans a change of the descriptor sets, which must leave all that is stored decodable.

use std::collections::{BTreeMap, HashSet};

use bytes::Bytes;
use chancery_proto::{Kind, Schema};
use chancery_store::{Item, View};

use crate::model::hosts;
use crate::model::layout::{self, SETS_GROUP};
use crate::model::snapshot;
use crate::model::{Conditions, Error, Subject, rollouts};
use crate::transaction::schemas::{self, SchemaId};
use crate::transaction::{Plan, if_unchanged};

/// Every replica rebuilds its schema from all sets whenever one changes.
const MAX_SETS: usize = 64;
const MAX_BYTES_IN_ALL: usize = 32 << 20;
const MAX_USERS_NAMED: usize = 20;

/// Stores a set, or without a body removes it.
pub struct Change {
    name: String,
    body: Option<Bytes>,
    conditions: Conditions,
    candidate: Option<Candidate>,
}

/// The schema that would result. It is kept between attempts with the bodies that have passed, so that a second
/// attempt is quick enough to get through between snapshot writes.
struct Candidate {
    from: SchemaId,
    schema: Schema,
    passed: HashSet<(Kind, [u8; 32])>,
}

impl Change {
    pub fn new(name: &str, body: Option<Bytes>, conditions: Conditions) -> Change {
        Change { name: name.to_owned(), body, conditions, candidate: None }
    }

    pub fn plan(&mut self, view: &View, schema: &Schema, now_ms: u64) -> Result<Plan, Error> {
        let subject = Subject::Descriptors(self.name.clone());
        let current =
            schemas::sets(view).find(|(name, _)| *name == self.name).map(|(_, item)| item);
        if current.is_none() && self.body.is_none() {
            return Err(Error::NotFound(subject));
        }
        self.conditions.check(&subject, current.map(|item| item.revision))?;
        let from = SchemaId::of(view);
        let mut conditions = vec![from.condition()];
        if let Some(item) = current.filter(|item| Some(&item.body) == self.body.as_ref()) {
            return Ok(Plan::new(conditions, None, now_ms, item.revision));
        }

        let candidate = match self.candidate.take().filter(|candidate| candidate.from == from) {
            Some(candidate) => candidate,
            None => {
                Candidate { from, schema: self.resulting_schema(view)?, passed: HashSet::new() }
            }
        };
        let candidate = self.candidate.insert(candidate);
        if current.is_some() {
            let users = candidate.undecodable(view, schema);
            if !users.is_empty() {
                return Err(Error::DescriptorsInUse { name: self.name.clone(), users });
            }
            conditions.push(if_unchanged(view, layout::descriptor_use_key()));
        }
        let op =
            layout::set_item(layout::descriptors_key(), SETS_GROUP, &self.name, self.body.clone());
        Ok(Plan::new(conditions, Some(op), now_ms, 0))
    }

    fn resulting_schema(&self, view: &View) -> Result<Schema, Error> {
        // In the order of their names, as every replica will load them.
        let mut sets: BTreeMap<&str, &[u8]> =
            schemas::sets(view).map(|(name, item)| (name, &item.content.body[..])).collect();
        let Some(body) = &self.body else {
            sets.remove(self.name.as_str());
            let why = "another descriptor set depends on this one; remove that first";
            return Schema::with_descriptors(sets.into_values())
                .map_err(|problems| Error::invalid("name", format!("{why} ({problems})")));
        };
        sets.insert(&self.name, body);
        let bytes: usize = sets.values().map(|set| set.len()).sum();
        if sets.len() > MAX_SETS || bytes > MAX_BYTES_IN_ALL {
            let mebibytes = MAX_BYTES_IN_ALL >> 20;
            let why = format!("there can be {MAX_SETS} descriptor sets of {mebibytes} MiB in all");
            return Err(Error::TooLarge(why));
        }
        Ok(Schema::with_descriptors(sets.into_values())?)
    }
}

impl Candidate {
    /// The current versions and live assignments that decode today and would not afterwards.
    fn undecodable(&mut self, view: &View, today: &Schema) -> Vec<(Subject, String)> {
        let mut fails = |kind: Kind, name: &str, item: Item<'_>| {
            if self.passed.contains(&(kind, item.hash.0)) {
                return None;
            }
            let resource = layout::resource(kind, name, item);
            match self.schema.to_json(&resource) {
                Err(problems) if today.to_json(&resource).is_ok() => {
                    Some(format!("{kind} {name:?}: {problems}"))
                }
                _ => {
                    self.passed.insert((kind, item.hash.0));
                    None
                }
            }
        };
        let mut found = Vec::new();
        for (snapshot, own) in snapshot::all(view, None) {
            let record = &snapshot::resolve(view, own);
            let of_kind = |kind: Kind| {
                layout::items(record, kind.label()).find_map(|(name, item)| fails(kind, name, item))
            };
            let why = Kind::ALL.into_iter().find_map(of_kind);
            found.extend(why.map(|why| (Subject::Snapshot(snapshot.into()), why)));
        }
        // An undo makes these current again.
        for (snapshot, _) in layout::records(view, layout::ROLLOUT, None) {
            let Some(stored) = rollouts::active(view, snapshot) else { continue };
            let why = Kind::ALL.into_iter().find_map(|kind| {
                stored.replaced(kind).find_map(|(ref content, revision)| {
                    fails(kind, content.name(), Item { content, revision })
                })
            });
            let (snapshot, version) = (snapshot.to_owned(), stored.rollout.last_good.version);
            found.extend(why.map(|why| (Subject::Version { snapshot, version }, why)));
        }
        for (snapshot, record) in layout::records(view, layout::ENDPOINTS, None) {
            let single = layout::items(record, hosts::HOSTS_GROUP);
            let single =
                single.filter_map(|(name, item)| Some((hosts::parse_place(name)?.0, item)));
            for (service, item) in layout::items(record, layout::ENDPOINTS_GROUP).chain(single) {
                let subject =
                    || Subject::Service { snapshot: snapshot.into(), service: service.into() };
                found.extend(fails(Kind::Endpoints, service, item).map(|why| (subject(), why)));
            }
        }
        for (snapshot, record) in layout::records(view, layout::SECRETS, None) {
            for (secret, item) in layout::items(record, Kind::Secret.label()) {
                let subject =
                    || Subject::Secret { snapshot: snapshot.into(), secret: secret.into() };
                found.extend(fails(Kind::Secret, secret, item).map(|why| (subject(), why)));
            }
        }
        found.truncate(MAX_USERS_NAMED);
        found
    }
}
