//! Snapshot writes as pure functions from a view, a request and the time to a transaction.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use chancery_proto::{
    Document, Kind, MAX_RESOURCES, Patch, Resource, Schema, Update, canonical_name, content_hash,
};
use chancery_store::{Condition, Item, Key, NewVersion, Op, Put, Record, Txn, VersionInfo, View};

use super::layout::{self, ItemMeta, SnapshotMeta};
use super::lifted::is_lifted;
use super::schemas::{self, SchemaId};
use super::staging::Staging;
use super::{
    Conditions, Error, Intent, Outcome, Settings, Subject, WriteOptions, in_place, names, past,
    reads, rollouts,
};

/// Below this many resources, any share of them may go without `force`.
const GUARDED_SIZE: usize = 10;
/// Encoded. With the number of resources, it bounds what one read or write of a snapshot can cost.
const MAX_SNAPSHOT_BYTES: usize = 64 << 20;
const MAX_WARNINGS: usize = 50;
const MAX_WARNING_BYTES: usize = 1000;

/// A transaction, and the outcome if it commits. One without operations need not be sent.
pub struct Plan {
    pub txn: Txn,
    pub outcome: Outcome,
}

/// Everything that a new version of a snapshot depends on, beside its content.
pub struct Planner<'a> {
    pub view: &'a View,
    /// The schema of `view`.
    pub schema: &'a Schema,
    pub settings: Settings,
    pub now_ms: u64,
    pub steady_ms: u64,
    pub name: &'a str,
    pub options: &'a WriteOptions,
}

impl Planner<'_> {
    /// `document` has been checked as a whole already.
    pub fn put(&self, document: &Document) -> Result<Plan, Error> {
        self.check_conditions()?;
        let external = self.external_clusters(document.external_clusters.clone())?;
        let (resources, mut warnings) = self.with_secrets(document)?;
        warnings.extend(self.check_certificates(&resources, document)?);
        self.version(&resources, external, warnings, &self.options.message)
    }

    /// The document's resources with the current version's secrets in place of placeholders, and its warnings.
    fn with_secrets<'d>(
        &self,
        document: &'d Document,
    ) -> Result<(Cow<'d, [Resource]>, Vec<String>), Error> {
        let stored = |new: &Resource| {
            let item = self.current()?.item(new.kind.label(), &new.name)?;
            Some(layout::resource(new.kind, &new.name, item))
        };
        let (resources, warnings) = self.schema.restore(&document.resources, stored)?;
        Ok((resources, [document.warnings.clone(), warnings].concat()))
    }

    pub fn patch(&self, patch: &Patch) -> Result<Plan, Error> {
        let current = existing(self.view, self.name)?;
        self.check_conditions()?;
        let (put, mut warnings) = self.with_secrets(&patch.put)?;
        let place = |resource: &Resource| (resource.kind, resource.name.clone());
        let mut merged: BTreeMap<_, _> =
            layout::resources(current).into_iter().map(|it| (place(&it), it)).collect();
        let mut gone = Vec::new();
        for target in &patch.remove {
            match merged.remove(&(target.kind, target.name.clone())) {
                Some(resource) => gone.push(resource),
                None => warnings
                    .push(format!("there is no {} {:?} to remove", target.kind, target.name)),
            }
        }
        gone.extend(put.iter().filter_map(|it| merged.insert(place(it), it.clone())));

        // What was lifted out of a listener or cluster goes with it: the user never wrote that name.
        let mut orphans: BTreeSet<_> = gone
            .iter()
            .flat_map(|it| it.references.iter().filter(|to| is_lifted(&it.name, to)))
            .collect();
        for used in merged.values().flat_map(|it| &it.references) {
            orphans.remove(used);
        }
        for orphan in orphans {
            merged.remove(&(orphan.kind, orphan.name.clone()));
        }

        let resources: Vec<Resource> = merged.into_values().collect();
        let declared =
            [layout::external_clusters(current), patch.put.external_clusters.clone()].concat();
        let external = self.external_clusters(declared)?;
        warnings.extend(self.schema.check(&resources, &external, Some(&patch.put))?);
        warnings.extend(self.check_certificates(&resources, &patch.put)?);
        self.version(&resources, external, warnings, &self.options.message)
    }

    /// Makes the content of `target`, which was `version` of this snapshot, the next version.
    pub fn rollback(&self, version: u64, target: &Record) -> Result<Plan, Error> {
        self.check_conditions()?;
        let resources = layout::resources(target);
        // A descriptor set that the old version needs may have been removed since.
        let current = existing(self.view, self.name)?;
        for resource in resources.iter().filter(|it| !holds(current, it)) {
            self.schema.to_json(resource).map_err(|problems| Error::Undecodable {
                subject: Subject::Version { snapshot: self.name.to_owned(), version },
                problems: problems.into(),
            })?;
        }
        let external = self.external_clusters(layout::external_clusters(target))?;
        let message = match self.options.message.as_str() {
            "" => format!("Roll back to version {version}"),
            given => given.to_owned(),
        };
        let options = &WriteOptions { intent: Intent::Rollback, ..self.options.clone() };
        let warnings = self.certificate_warnings(&resources);
        Planner { options, ..*self }.version(&resources, external, warnings, &message)
    }

    /// What manifests compile to is whole and checked already.
    pub fn compiled(&self, resources: &[Resource]) -> Result<Plan, Error> {
        self.version(resources, Vec::new(), Vec::new(), &self.options.message)
    }

    fn current(&self) -> Option<&Record> {
        self.view.records.get(&layout::snapshot_key(self.name)).map(|record| &**record)
    }

    fn check_conditions(&self) -> Result<(), Error> {
        let version =
            self.current().and_then(|record| record.version.as_ref()).map(|info| info.version);
        self.options.conditions.check(&Subject::Snapshot(self.name.to_owned()), version)
    }

    fn external_clusters(&self, mut declared: Vec<String>) -> Result<Vec<String>, Error> {
        declared.extend(
            self.options.external_clusters.iter().map(|name| canonical_name(name).into_owned()),
        );
        declared.sort();
        declared.dedup();
        if declared.len() > names::MAX_EXTERNAL_CLUSTERS {
            let message = format!(
                "there are {}; the limit is {}",
                declared.len(),
                names::MAX_EXTERNAL_CLUSTERS
            );
            return Err(Error::Invalid { field: "external_clusters", message });
        }
        Ok(declared)
    }

    pub(super) fn version(
        &self,
        resources: &[Resource],
        external_clusters: Vec<String>,
        mut warnings: Vec<String>,
        message: &str,
    ) -> Result<Plan, Error> {
        let Planner { view, name, options, now_ms, steady_ms, settings, schema } = *self;
        let (key, current) = (layout::snapshot_key(name), self.current());
        let info = current.and_then(|record| record.version.as_ref());
        let hash = content_hash(resources, &external_clusters);
        // The assignments of a compiled snapshot may come in the same transaction.
        let is_compiled = name.starts_with(names::RESERVED_PREFIX);
        if !is_compiled {
            warnings.extend(unassigned(view, name, resources));
        }

        let mut txn = Txn { time_ms: now_ms, ..Txn::default() };
        txn.conditions = vec![as_read(view, key.clone()), SchemaId::of(view).condition()];
        let mut outcome = Outcome::default();
        if options.dry_run {
            let before = current.map(layout::resources).unwrap_or_default();
            outcome.diff = Some(reads::diff(schema, &before, resources, options.reveal));
        }

        let meta = layout::encode(&SnapshotMeta { external_clusters });
        let (puts, removes) = changes(current, resources);
        let same_items = puts.is_empty()
            && removes.is_empty()
            && current.is_some_and(|record| record.meta == meta);
        if let Some(info) = info.filter(|info| same_items || info.hash == hash) {
            let VersionInfo { version, revision, hash, .. } = info.clone();
            (outcome.warnings, outcome.staged) =
                (bounded(warnings), rollouts::active(view, name).is_some());
            return Ok(Plan { txn, outcome: Outcome { version, revision, hash, ..outcome } });
        }
        if options.intent == Intent::Release {
            check_size(name, current, resources)?;
        }
        let mut about_staging = Vec::new();
        let staging = Staging::of(self, &hash, &mut about_staging)?;
        let mut update = Update::default();
        if let Some(current) = current.filter(|_| !staging.undoes(&hash)) {
            if !is_compiled {
                update = in_place::update(self, current, resources);
            }
            if !options.force {
                guard(current, resources, &update)?;
            }
        }
        let forced = update.obstacles.iter().map(|it| format!("this write {it}")).collect();
        outcome.warnings = bounded([about_staging, forced, update.warnings, warnings].concat());
        outcome.staged = matches!(staging, Staging::Begin(..));
        let staging = staging.ops(self, &hash, &puts, &removes)?;
        txn.conditions.extend(
            [rollouts::key(name), rollouts::policy_key(name)].map(|key| as_read(view, key)),
        );

        let (author, message, keep) =
            (options.author.clone(), message.to_owned(), settings.history_limit);
        let version = Some(NewVersion { hash: hash.clone(), author, message, keep });
        txn.ops.push(Op::Edit { key, puts, removes, meta: Some(meta), version });
        txn.ops.extend(staging.into_iter().chain(super::rejections::unpin(view, name)));
        if let Some(current) = current {
            let past = view.records.get(&layout::past_key(name)).map(|record| &**record);
            txn.conditions.push(as_read(view, layout::past_key(name)));
            txn.ops.extend(past::edit_sparing(
                name,
                current,
                resources,
                past,
                steady_ms,
                settings.retire_after,
                super::staging::unexpired(view, name, now_ms, settings.retire_after),
            ));
        }
        if schemas::sets(view).next().is_some() {
            // No two writes of one snapshot commit from one view, so this differs from what is there.
            let meta = Some(format!("{}/{name}", view.revision).into());
            let key = layout::descriptor_use_key();
            txn.ops.push(Op::Edit {
                key,
                puts: Vec::new(),
                removes: Vec::new(),
                meta,
                version: None,
            });
        }
        let version = info.map_or(1, |info| info.version + 1);
        let (revision, created) = (view.revision, current.is_none());
        Ok(Plan {
            txn,
            outcome: Outcome { revision, changed: true, created, version, hash, ..outcome },
        })
    }
}

pub fn delete(
    view: &View,
    name: &str,
    conditions: &Conditions,
    now_ms: u64,
) -> Result<Plan, Error> {
    let version = existing(view, name)?.version.as_ref().map(|info| info.version);
    conditions.check(&Subject::Snapshot(name.to_owned()), version)?;
    let txn = Txn {
        conditions: vec![as_read(view, layout::snapshot_key(name))],
        ops: layout::PARTS.map(|kind| Op::Delete { key: Key::new(kind, name) }).into(),
        time_ms: now_ms,
        ..Txn::default()
    };
    Ok(Plan { txn, outcome: Outcome { changed: true, ..Outcome::default() } })
}

pub fn existing<'a>(view: &'a View, name: &str) -> Result<&'a std::sync::Arc<Record>, Error> {
    view.records
        .get(&layout::snapshot_key(name))
        .ok_or_else(|| Error::NotFound(Subject::Snapshot(name.to_owned())))
}

/// Holds while the record is as the view has it, or is still absent.
pub fn as_read(view: &View, key: Key) -> Condition {
    Condition::Record { revision: view.records.get(&key).map(|record| record.revision), key }
}

pub fn is_stored_as(resource: &Resource, item: &Item) -> bool {
    resource.body == item.body && layout::encode(&ItemMeta::of(resource)) == item.meta
}

fn holds(record: &Record, resource: &Resource) -> bool {
    record
        .item(resource.kind.label(), &resource.name)
        .is_some_and(|item| is_stored_as(resource, item))
}

fn changes(current: Option<&Record>, resources: &[Resource]) -> (Vec<Put>, Vec<(String, String)>) {
    let put = |resource: &Resource| Put {
        group: resource.kind.label().to_owned(),
        name: resource.name.clone(),
        body: resource.body.clone(),
        meta: layout::encode(&ItemMeta::of(resource)),
    };
    let puts = resources
        .iter()
        .filter(|it| !current.is_some_and(|record| holds(record, it)))
        .map(put)
        .collect();

    let wanted: HashSet<(&str, &str)> =
        resources.iter().map(|it| (it.kind.label(), it.name.as_str())).collect();
    let mut removes = Vec::new();
    for (label, group) in current.iter().flat_map(|record| &record.groups) {
        let unwanted =
            group.items.keys().filter(|name| !wanted.contains(&(label.as_str(), &***name)));
        removes.extend(unwanted.map(|name| (label.clone(), name.to_string())));
    }
    (puts, removes)
}

/// A snapshot that is over a limit already may still change, as long as it does not grow.
fn check_size(name: &str, current: Option<&Record>, resources: &[Resource]) -> Result<(), Error> {
    let (count, bytes) = (resources.len(), resources.iter().map(|it| it.body.len()).sum::<usize>());
    let stored =
        || current.iter().flat_map(|it| it.groups.values()).flat_map(|it| it.items.values());
    if (count > MAX_RESOURCES && count > stored().count())
        || (bytes > MAX_SNAPSHOT_BYTES && bytes > stored().map(|it| it.body.len()).sum())
    {
        return Err(Error::TooLarge(format!(
            "snapshot {name:?} would have {count} resources of {} MiB, and can have {MAX_RESOURCES} of {} MiB; split it",
            bytes >> 20,
            MAX_SNAPSHOT_BYTES >> 20
        )));
    }
    Ok(())
}

/// Stops what is far more often a truncated or wrong file than a decision, and what running proxies cannot take.
fn guard(current: &Record, resources: &[Resource], update: &Update) -> Result<(), Error> {
    let mut reasons = bounded(update.obstacles.clone());
    let had_listener = layout::items(current, Kind::Listener.label()).next().is_some();
    if had_listener && !resources.iter().any(|it| it.kind == Kind::Listener) {
        reasons.push("removes the snapshot's last listener".to_owned());
    }
    let (before, after) = (layout::resource_count(current), resources.len());
    if before >= GUARDED_SIZE && after * 2 < before {
        reasons.push(format!("shrinks the snapshot from {before} resources to {after}"));
    }
    if reasons.is_empty() { Ok(()) } else { Err(Error::Guard(reasons)) }
}

/// A warning for each EDS cluster that would be served an empty assignment.
fn unassigned(view: &View, name: &str, resources: &[Resource]) -> Vec<String> {
    let of_kind = |kind| resources.iter().filter(move |it| it.kind == kind);
    let in_version: HashSet<&str> = of_kind(Kind::Endpoints).map(|it| it.name.as_str()).collect();
    let is_live = |service| {
        [name, layout::SHARED].iter().any(|scope| layout::live(view, scope, service).is_some())
    };
    let mut warnings = Vec::new();
    for cluster in of_kind(Kind::Cluster) {
        for service in cluster
            .references
            .iter()
            .filter(|to| to.kind == Kind::Endpoints)
            .map(|to| to.name.as_str())
        {
            if !in_version.contains(service) && !is_live(service) {
                warnings.push(format!(
                    "cluster {:?} has no endpoints: neither this version nor the live endpoints hold an assignment \
                     {service:?}, so proxies get an empty one",
                    cluster.name
                ));
            }
        }
    }
    warnings
}

/// Warnings are replicated with an idempotency key, so there is a bound on them.
pub(super) fn bounded(mut warnings: Vec<String>) -> Vec<String> {
    let mut seen = HashSet::new();
    warnings.retain(|warning| seen.insert(warning.clone()));
    let left_out = warnings.len().saturating_sub(MAX_WARNINGS);
    warnings.truncate(MAX_WARNINGS);
    for warning in warnings.iter_mut().filter(|warning| warning.len() > MAX_WARNING_BYTES) {
        warning.truncate(warning.floor_char_boundary(MAX_WARNING_BYTES));
        warning.push_str("...");
    }
    if left_out > 0 {
        warnings.push(format!("and {left_out} more warnings"));
    }
    warnings
}
