//! Descriptor sets that teach every replica further extension types.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::{Kind, Schema};
use chancery_store::{Item, Op, Put, Txn, View};
use parking_lot::Mutex;

use super::audit::{Action, Event};
use super::layout::{self, SETS_GROUP};
use super::plan::{Plan, as_read};
use super::schemas::{self, SchemaId};
use super::workers::Lane;
use super::{Catalog, Conditions, Consistency, Error, Outcome, Subject, names};

/// Every replica rebuilds its schema from all sets whenever one changes.
const MAX_SETS: usize = 64;
const MAX_BYTES_IN_ALL: usize = 32 << 20;
const MAX_USERS_NAMED: usize = 20;

pub struct DescriptorSet {
    pub name: String,
    /// An encoded `FileDescriptorSet`.
    pub body: Bytes,
    pub revision: u64,
}

impl Catalog {
    pub async fn put_descriptors(
        &self,
        name: &str,
        body: Bytes,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        if body.is_empty() {
            let message =
                "is empty; send a FileDescriptorSet, as `protoc --include_imports -o` writes"
                    .to_owned();
            return Err(Error::Invalid { field: "body", message });
        }
        self.write_descriptors(name, Some(body), conditions).await
    }

    pub async fn delete_descriptors(
        &self,
        name: &str,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        self.write_descriptors(name, None, conditions).await
    }

    /// All sets, sorted by name.
    pub async fn descriptor_sets(
        &self,
        consistency: Consistency,
    ) -> Result<Vec<DescriptorSet>, Error> {
        let view = self.view(consistency).await?;
        let set = |(name, item): (&str, &Item)| DescriptorSet {
            name: name.to_owned(),
            body: item.body.clone(),
            revision: item.revision,
        };
        Ok(schemas::sets(&view).map(set).collect())
    }

    pub async fn descriptor_set(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<DescriptorSet, Error> {
        names::check_name("name", name)?;
        let set = self.descriptor_sets(consistency).await?.into_iter().find(|set| set.name == name);
        set.ok_or_else(|| Error::NotFound(Subject::Descriptors(name.to_owned())))
    }

    async fn write_descriptors(
        &self,
        name: &str,
        body: Option<Bytes>,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        names::check_writable_name("name", name)?;
        let (action, operation) = match body {
            Some(_) => (Action::DescriptorsPut, "put"),
            None => (Action::DescriptorsDelete, "delete"),
        };
        let subject = Subject::Descriptors(name.to_owned());
        let event = Event::new(action, &subject);
        let write = self
            .begin(subject, event, &conditions, operation, &body.clone().unwrap_or_default())
            .await?;
        let cost = DESCRIPTOR_MEMORY * body.as_ref().map_or(0, Bytes::len) as u64;
        let change =
            Arc::new(Mutex::new(Change { name: name.to_owned(), body, conditions, trial: None }));
        let plan = |view: Arc<View>| {
            let (change, schemas) = (change.clone(), self.schemas.clone());
            let now_ms = self.now_ms();
            let plan = move || change.lock().plan(&view, &schemas.get(&view), now_ms);
            async move { self.workers.run(Lane::Configuration, plan).await? }
        };
        self.memory.reserving(Lane::Configuration, cost, write.commit(plan)).await
    }
}

/// The memory that a byte of a set takes once it is decoded.
const DESCRIPTOR_MEMORY: u64 = 20;

/// Stores a set, or without a body removes it.
struct Change {
    name: String,
    body: Option<Bytes>,
    conditions: Conditions,
    trial: Option<Trial>,
}

/// The schema that would result. It is kept between attempts with the bodies that have passed, so that a second
/// attempt is quick enough to get through between snapshot writes.
struct Trial {
    from: SchemaId,
    schema: Schema,
    passed: HashSet<(Kind, [u8; 32])>,
}

impl Change {
    fn plan(&mut self, view: &View, schema: &Schema, now_ms: u64) -> Result<Plan, Error> {
        let subject = Subject::Descriptors(self.name.clone());
        let current =
            schemas::sets(view).find(|(name, _)| *name == self.name).map(|(_, item)| item);
        if current.is_none() && self.body.is_none() {
            return Err(Error::NotFound(subject));
        }
        self.conditions.check(&subject, current.map(|item| item.revision))?;
        let mut txn = Txn {
            conditions: vec![SchemaId::of(view).condition()],
            time_ms: now_ms,
            ..Txn::default()
        };
        if let Some(item) = current.filter(|item| Some(&item.body) == self.body.as_ref()) {
            return Ok(Plan {
                txn,
                outcome: Outcome { revision: item.revision, ..Outcome::default() },
            });
        }

        let trial = match self.trial.take().filter(|trial| trial.from == SchemaId::of(view)) {
            Some(trial) => trial,
            None => Trial {
                from: SchemaId::of(view),
                schema: self.resulting_schema(view)?,
                passed: HashSet::new(),
            },
        };
        let trial = self.trial.insert(trial);
        if current.is_some() {
            let users = trial.casualties(view, schema);
            if !users.is_empty() {
                return Err(Error::DescriptorsInUse { name: self.name.clone(), users });
            }
            txn.conditions.push(as_read(view, layout::descriptor_use_key()));
        }

        let (group, name) = (SETS_GROUP.to_owned(), self.name.clone());
        let (puts, removes) = match self.body.clone() {
            Some(body) => (vec![Put { group, name, body, meta: Bytes::new() }], Vec::new()),
            None => (Vec::new(), vec![(group, name)]),
        };
        txn.ops.push(Op::Edit {
            key: layout::descriptors_key(),
            puts,
            removes,
            meta: None,
            version: None,
        });
        Ok(Plan { txn, outcome: Outcome { changed: true, ..Outcome::default() } })
    }

    fn resulting_schema(&self, view: &View) -> Result<Schema, Error> {
        // In the order of their names, as every replica will load them.
        let mut sets: BTreeMap<&str, &[u8]> =
            schemas::sets(view).map(|(name, item)| (name, &item.body[..])).collect();
        let Some(body) = &self.body else {
            sets.remove(self.name.as_str());
            return Schema::with_descriptors(sets.into_values()).map_err(|problems| {
                Error::Invalid {
                    field: "name",
                    message: format!(
                        "another descriptor set depends on this one; remove that first ({problems})"
                    ),
                }
            });
        };
        sets.insert(&self.name, body);
        if sets.len() > MAX_SETS
            || sets.values().map(|set| set.len()).sum::<usize>() > MAX_BYTES_IN_ALL
        {
            let mebibytes = MAX_BYTES_IN_ALL >> 20;
            return Err(Error::TooLarge(format!(
                "there can be {MAX_SETS} descriptor sets of {mebibytes} MiB in all"
            )));
        }
        Ok(Schema::with_descriptors(sets.into_values())?)
    }
}

impl Trial {
    /// The current versions and live assignments that decode today and would not afterwards.
    fn casualties(&mut self, view: &View, today: &Schema) -> Vec<(Subject, String)> {
        let mut fails = |kind: Kind, name: &str, item: &Item| {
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
        for (snapshot, record) in layout::records(view, layout::SNAPSHOT, None) {
            let of_kind = |kind: Kind| {
                layout::items(record, kind.label()).find_map(|(name, it)| fails(kind, name, it))
            };
            found.extend(
                Kind::ALL
                    .into_iter()
                    .find_map(of_kind)
                    .map(|why| (Subject::Snapshot(snapshot.into()), why)),
            );
        }
        // An undo makes these current again.
        for (snapshot, _) in layout::records(view, layout::ROLLOUT, None) {
            let Some(stored) = super::rollouts::active(view, snapshot) else { continue };
            let mut replaced = Kind::ALL.into_iter().flat_map(|kind| stored.replaced(kind));
            let why = replaced.find_map(|(it, item, _)| {
                let meta = layout::encode(&layout::ItemMeta::of(&it));
                fails(
                    it.kind,
                    &it.name,
                    &Item::new(it.name.as_str().into(), item.body.clone(), meta, 0),
                )
            });
            let (snapshot, version) = (snapshot.to_owned(), stored.rollout.last_good.version);
            found.extend(why.map(|why| (Subject::Version { snapshot, version }, why)));
        }
        for (snapshot, record) in layout::records(view, layout::ENDPOINTS, None) {
            for (service, item) in layout::items(record, layout::ENDPOINTS_GROUP) {
                let subject =
                    || Subject::Service { snapshot: snapshot.into(), service: service.into() };
                found.extend(fails(Kind::Endpoints, service, item).map(|why| (subject(), why)));
            }
        }
        found.truncate(MAX_USERS_NAMED);
        found
    }
}
