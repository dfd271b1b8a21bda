//! Snapshot writes as pure functions from a view, a request and the time to a transaction.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::Arc;

use chancery_proto::{Document, Patch, Resource, Schema, Update, canonical_name, content_hash};
use chancery_store::{Key, NewVersion, Op, Put, Record, Txn, VersionInfo, View};

use super::checks::{self, bounded};
use super::lifted::is_lifted;
use super::staging::{self, Draft, Staging};
use super::{in_place, superseded};
use crate::model::layout::{self, ItemMeta, SnapshotMeta};
use crate::model::{
    Conditions, Error, Intent, Outcome, Settings, Subject, WriteOptions, names, redaction,
    rejections, rollouts, snapshot,
};
use crate::transaction::schemas::{self, SchemaId};
use crate::transaction::{Lane, Plan, Runner, if_unchanged};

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
        let current = snapshot::existing(self.view, self.name)?;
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
        let current = snapshot::existing(self.view, self.name)?;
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

    /// Refuses a faulty certificate that the current version does not have, and warns of one that it has.
    fn check_certificates(
        &self,
        resources: &[Resource],
        written: &Document,
    ) -> Result<Vec<String>, Error> {
        let current = self.view.records.get(&layout::snapshot_key(self.name));
        let stored = || current.map(|it| layout::resources(it)).unwrap_or_default();
        Ok(self.schema.check_certificates(resources, Some(written), stored, self.now_ms)?)
    }

    /// For a rollback, which nothing that was stored may stop.
    fn certificate_warnings(&self, resources: &[Resource]) -> Vec<String> {
        let stored = || resources.to_vec();
        self.schema.check_certificates(resources, None, stored, self.now_ms).unwrap_or_default()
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

    pub(crate) fn version(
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
            warnings.extend(checks::unassigned(view, name, resources));
        }

        let mut txn = Txn { time_ms: now_ms, ..Txn::default() };
        txn.conditions = vec![if_unchanged(view, key.clone()), SchemaId::of(view).condition()];
        let mut outcome = Outcome::default();
        if options.dry_run {
            let before = current.map(layout::resources).unwrap_or_default();
            outcome.diff = Some(redaction::diff(schema, &before, resources, options.reveal));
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
            checks::check_size(name, current, resources)?;
        }
        let draft = Draft { view, name, options, hash: &hash, now_ms };
        let mut about_staging = Vec::new();
        let staging = Staging::of(draft, &mut about_staging)?;
        let mut update = Update::default();
        if let Some(current) = current.filter(|_| !staging.undoes(&hash)) {
            if !is_compiled {
                update = in_place::update(view, schema, name, current, resources);
            }
            if !options.force {
                checks::guard(current, resources, &update)?;
            }
        }
        let forced = update.obstacles.iter().map(|it| format!("this write {it}")).collect();
        outcome.warnings = bounded([about_staging, forced, update.warnings, warnings].concat());
        outcome.staged = matches!(staging, Staging::Begin(..));
        let staging = staging.ops(draft, &puts, &removes)?;
        txn.conditions.extend(
            [rollouts::key(name), rollouts::policy_key(name)].map(|key| if_unchanged(view, key)),
        );

        let (author, message, keep) =
            (options.author.clone(), message.to_owned(), settings.history_limit);
        let version = Some(NewVersion { hash: hash.clone(), author, message, keep });
        txn.ops.push(Op::Edit { key, puts, removes, meta: Some(meta), version });
        txn.ops.extend(staging.into_iter().chain(rejections::unpin(view, name)));
        if let Some(current) = current {
            let past = view.records.get(&layout::superseded_key(name)).map(|record| &**record);
            txn.conditions.push(if_unchanged(view, layout::superseded_key(name)));
            txn.ops.extend(superseded::edit(
                name,
                current,
                resources,
                past,
                steady_ms,
                settings.retire_after,
                staging::unexpired(view, name, now_ms, settings.retire_after),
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

/// Removes every record of a snapshot.
pub fn plan_removal(
    view: &View,
    name: &str,
    conditions: &Conditions,
    now_ms: u64,
) -> Result<Plan, Error> {
    let version = snapshot::existing(view, name)?.version.as_ref().map(|info| info.version);
    conditions.check(&Subject::Snapshot(name.to_owned()), version)?;
    let txn = Txn {
        conditions: vec![if_unchanged(view, layout::snapshot_key(name))],
        ops: layout::PARTS.map(|kind| Op::Delete { key: Key::new(kind, name) }).into(),
        time_ms: now_ms,
        ..Txn::default()
    };
    Ok(Plan { txn, outcome: Outcome { changed: true, ..Outcome::default() } })
}

fn holds(record: &Record, resource: &Resource) -> bool {
    record
        .item(resource.kind.label(), &resource.name)
        .is_some_and(|item| layout::is_stored_as(resource, item))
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

/// Planning is linear in the size of the snapshot, so it too runs off the async threads.
pub async fn run_planner(
    runner: &Runner,
    view: Arc<View>,
    name: &str,
    options: &WriteOptions,
    plan: impl FnOnce(&Planner<'_>) -> Result<Plan, Error> + Send + 'static,
) -> Result<Plan, Error> {
    let (schemas, settings, name, options) =
        (runner.schemas.clone(), runner.settings, name.to_owned(), options.clone());
    let clock = runner.store.clock().clone();
    let work = move || {
        let (now_ms, steady_ms) = (clock.now_ms(), clock.steady_ms());
        let schema = &schemas.get(&view);
        plan(&Planner {
            view: &view,
            schema,
            settings,
            now_ms,
            steady_ms,
            name: &name,
            options: &options,
        })
    };
    runner.workers.run(Lane::Configuration, work).await?
}
