//! Snapshot writes as pure functions from a view, a request and the time to a transaction.

use std::borrow::Cow;
use std::sync::Arc;

use chancery_proto::{Diff, Document, Patch, Resource, Schema, Update, canonical_name};
use chancery_store::{Key, NewVersion, Op, Record, Txn, VersionInfo, View};

use super::checks::{self, bounded};
use super::items::{self, Edits, Stored};
use super::staging::{self, Draft, SharedRollout, Staging};
use super::{in_place, live_secrets, superseded};
use crate::model::{
    Conditions, Error, Intent, Outcome, Settings, Subject, WriteOptions, layout, names, redaction,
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
    /// Set if the version goes out with a layer's rollout.
    pub shared: Option<&'a SharedRollout>,
}

impl Planner<'_> {
    /// `document` has been checked as a whole already, but for the secrets that it names.
    pub fn put(&self, document: &Document) -> Result<Plan, Error> {
        self.check_conditions()?;
        let external = self.external_clusters(document.external_clusters.clone())?;
        let (resources, mut warnings) = self.with_secrets(document)?;
        warnings.extend(self.check_certificates(&resources, document)?);
        self.with_live_secrets(&resources, Some(document), external, warnings)
    }

    /// Plans the version if live secrets supply the names that it lacks.
    fn with_live_secrets(
        &self,
        resources: &[Resource],
        written: Option<&Document>,
        external_clusters: Vec<String>,
        mut warnings: Vec<String>,
    ) -> Result<Plan, Error> {
        let Planner { view, schema, name, options, .. } = *self;
        let uses = live_secrets::uses_of_version(schema, resources, written);
        warnings.extend(live_secrets::check(view, name, options, &uses)?);
        let stored = Stored::plain(resources, external_clusters);
        let mut plan = self.version(resources, stored, warnings)?;
        if !uses.is_empty() {
            live_secrets::hold(view, name, &mut plan.txn);
        }
        Ok(plan)
    }

    /// The document's resources with the current version's secrets in place of placeholders, and its warnings.
    fn with_secrets<'d>(
        &self,
        document: &'d Document,
    ) -> Result<(Cow<'d, [Resource]>, Vec<String>), Error> {
        let stored = |new: &Resource| {
            let item = self.own()?.item(new.kind.label(), &new.name)?;
            Some(layout::resource(new.kind, &new.name, item))
        };
        let (resources, warnings) = self.schema.restore(&document.resources, stored)?;
        Ok((resources, [document.warnings.clone(), warnings].concat()))
    }

    pub fn patch(&self, patch: &Patch) -> Result<Plan, Error> {
        let current = snapshot::existing(self.view, self.name)?;
        self.check_conditions()?;
        let (put, mut warnings) = self.with_secrets(&patch.put)?;
        let resources =
            items::patched(layout::resources(current), &put, &patch.remove, &mut warnings);
        let declared =
            [layout::external_clusters(current), patch.put.external_clusters.clone()].concat();
        let external = self.external_clusters(declared)?;
        warnings.extend(self.schema.check_part(
            &resources,
            &external,
            Some(&patch.put),
            &live_secrets::is_secret,
        )?);
        warnings.extend(self.check_certificates(&resources, &patch.put)?);
        self.with_live_secrets(&resources, Some(&patch.put), external, warnings)
    }

    /// Makes the content of `target`, an earlier version of this snapshot, the next version.
    pub fn rollback(&self, target: &Record) -> Result<Plan, Error> {
        let resources = layout::resources(target);
        let external = self.external_clusters(layout::external_clusters(target))?;
        self.with_live_secrets(&resources, None, external, self.certificate_warnings(&resources))
    }

    /// A descriptor set that an old version needs may have been removed since.
    pub fn check_decodable(&self, version: u64, target: &Record) -> Result<(), Error> {
        let current = snapshot::existing(self.view, self.name)?;
        for resource in
            layout::resources(target).iter().filter(|resource| !items::holds(current, resource))
        {
            self.schema.to_json(resource).map_err(|problems| Error::Undecodable {
                subject: Subject::Version { snapshot: self.name.to_owned(), version },
                problems: problems.into(),
            })?;
        }
        Ok(())
    }

    /// What manifests compile to is whole and checked already, and `edits` lead to it. The outcome has no diff.
    pub fn compiled(
        &self,
        resources: &[Resource],
        hash: String,
        edits: Edits,
    ) -> Result<Plan, Error> {
        let stored = Stored { hash, meta: Default::default(), items: None, is_relinked: false };
        self.plan_version(self.own(), resources, stored, edits, Vec::new())
    }

    /// How the snapshot would change, in a dry run.
    pub fn diff(&self, current: Option<&Record>, resources: &[Resource]) -> Diff {
        let before = current.map(layout::resources).unwrap_or_default();
        redaction::diff(self.schema, &before, resources, self.options.reveal)
    }

    /// Refuses a faulty certificate that the current version does not have, and warns of one that it has.
    fn check_certificates(
        &self,
        resources: &[Resource],
        written: &Document,
    ) -> Result<Vec<String>, Error> {
        let current = self.view.records.get(&layout::snapshot_key(self.name));
        let stored = || current.map(|record| layout::resources(record)).unwrap_or_default();
        Ok(self.schema.check_certificates(resources, Some(written), stored, self.now_ms)?)
    }

    /// A rollback only warns of faulty certificates, since it must always be possible.
    pub fn certificate_warnings(&self, resources: &[Resource]) -> Vec<String> {
        let stored = || resources.to_vec();
        self.schema.check_certificates(resources, None, stored, self.now_ms).unwrap_or_default()
    }

    /// The snapshot's own record, without what it inherits.
    pub fn own(&self) -> Option<&Record> {
        self.view.records.get(&layout::snapshot_key(self.name)).map(|record| &**record)
    }

    pub fn check_conditions(&self) -> Result<(), Error> {
        let version = snapshot::current_version(self.view, self.name);
        self.options.conditions.check(&Subject::Snapshot(self.name.to_owned()), version)
    }

    pub fn external_clusters(&self, mut declared: Vec<String>) -> Result<Vec<String>, Error> {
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

    /// `resources` is all that the version serves, and `stored` how its record holds that.
    pub(crate) fn version(
        &self,
        resources: &[Resource],
        stored: Stored,
        warnings: Vec<String>,
    ) -> Result<Plan, Error> {
        let current = snapshot::current(self.view, self.name);
        let current = current.as_deref();
        let edits = items::resource_edits(current, resources, &[]);
        let mut plan = self.plan_version(current, resources, stored, edits, warnings)?;
        plan.outcome.diff = self.options.dry_run.then(|| self.diff(current, resources));
        Ok(plan)
    }

    fn plan_version(
        &self,
        current: Option<&Record>,
        resources: &[Resource],
        Stored { hash, meta, items, is_relinked }: Stored,
        (puts, removes): Edits,
        mut warnings: Vec<String>,
    ) -> Result<Plan, Error> {
        let Planner { view, name, options, now_ms, steady_ms, settings, schema, shared } = *self;
        let key = layout::snapshot_key(name);
        let info = current.and_then(|record| record.version.as_ref());
        // The assignments of a compiled snapshot may come in the same transaction.
        let is_compiled = name.starts_with(names::RESERVED_PREFIX) && !snapshot::is_stack(name);
        let is_layer = meta.is_layer;
        if !name.starts_with(names::RESERVED_PREFIX) && !is_layer {
            warnings.extend(checks::unassigned(view, name, resources));
        }

        let mut txn = Txn { time_ms: now_ms, ..Txn::default() };
        txn.conditions = vec![if_unchanged(view, key.clone()), SchemaId::of(view).condition()];
        let mut outcome = Outcome::default();

        let meta = layout::encode(&meta);
        let same_items = items.is_none()
            && puts.is_empty()
            && removes.is_empty()
            && current.is_some_and(|record| record.meta == meta);
        if let Some(info) = info.filter(|info| same_items || (info.hash == hash && !is_relinked)) {
            let VersionInfo { version, revision, hash, .. } = info.clone();
            (outcome.warnings, outcome.staged) =
                (bounded(warnings), rollouts::active(view, name).is_some());
            return Ok(Plan { txn, outcome: Outcome { version, revision, hash, ..outcome } });
        }
        if options.intent == Intent::Release {
            checks::check_size(name, current, resources)?;
        }
        let draft = Draft { view, name, options, hash: &hash, now_ms, shared, is_layer };
        let mut about_staging = Vec::new();
        let staging = Staging::of(draft, &mut about_staging)?;
        let mut update = Update::default();
        if let Some(current) = current.filter(|_| !staging.undoes(&hash)) {
            if !is_compiled && !is_layer {
                update = in_place::update(view, schema, name, current, resources);
            }
            if !options.force {
                checks::guard(current, resources, &update)?;
            }
        }
        let forced =
            update.obstacles.iter().map(|obstacle| format!("this write {obstacle}")).collect();
        outcome.warnings = bounded([about_staging, forced, update.warnings, warnings].concat());
        outcome.staged = matches!(staging, Staging::Begin(..));
        let staging = staging.ops(draft, &puts, &removes)?;
        txn.conditions.extend(
            [rollouts::key(name), rollouts::policy_key(name)].map(|key| if_unchanged(view, key)),
        );

        let (author, message, keep) =
            (options.author.clone(), options.message.clone(), settings.history_limit);
        // The versions that it has inherited since its own last one have taken their numbers.
        let skip = current.zip(self.own()).map_or(0, |(current, own)| {
            layout::version_number(current) - layout::version_number(own)
        });
        // History is trimmed by number, and those versions must not lose the own one that they build on.
        let keep = keep.saturating_add(skip.try_into().unwrap_or(u32::MAX));
        let version = Some(NewVersion { hash: hash.clone(), author, message, keep, skip });
        let edits = (puts, removes);
        let superseded = current.filter(|_| !is_layer).and_then(|current| {
            txn.conditions.push(if_unchanged(view, layout::superseded_key(name)));
            let record = view.records.get(&layout::superseded_key(name)).map(|record| &**record);
            let spared = staging::unexpired(view, name, now_ms, settings.retire_after);
            superseded::edit(
                name,
                current,
                &edits,
                record,
                steady_ms,
                settings.retire_after,
                spared,
            )
        });
        let (puts, mut removes) = items.map_or(edits, |items| items::item_edits(self.own(), items));
        txn.ops.extend(
            current
                .filter(|_| is_relinked)
                .map(|current| items::touch(key.clone(), current, &mut removes)),
        );
        txn.ops.push(Op::Edit { key, puts, removes, meta: Some(meta), version });
        txn.ops.extend(staging.into_iter().chain(rejections::unpin(view, name)));
        txn.ops.extend(superseded);
        if schemas::sets(view).next().is_some() {
            // No two writes of one snapshot commit from one view, so this differs from what is there.
            let meta = format!("{}/{name}", view.revision).into();
            txn.ops.push(layout::set_meta(layout::descriptor_use_key(), meta));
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
    snapshot::existing(view, name)?;
    conditions.check(&Subject::Snapshot(name.to_owned()), snapshot::current_version(view, name))?;
    let txn = Txn {
        conditions: vec![if_unchanged(view, layout::snapshot_key(name))],
        ops: layout::PARTS.map(|kind| Op::Delete { key: Key::new(kind, name) }).into(),
        time_ms: now_ms,
        ..Txn::default()
    };
    Ok(Plan { txn, outcome: Outcome { changed: true, ..Outcome::default() } })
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
            shared: None,
        })
    };
    runner.workers.run(Lane::Configuration, work).await?
}
