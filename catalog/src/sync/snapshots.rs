//! The half of a sync that plans snapshots and layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use chancery_api::policy::{Request, Stages};
use chancery_api::sync::{SyncAction, SyncChange, SyncKind};
use chancery_proto::{Diff, reading};
use chancery_store::{Txn, View};

use super::files::{self, Folder, Written};
use crate::deleted::{self, Deletion};
use crate::layers::{self, Changes};
use crate::model::definition::Definition;
use crate::model::ownership::{self, Before, Mark, Owner};
use crate::model::rollouts::{self, ReleaseState};
use crate::model::synced::Report;
use crate::model::{Error, Outcome, WriteOptions, layout, redaction, snapshot, stored_json};
use crate::transaction::{Plan, if_unchanged};
use crate::versions::Planner;

/// A snapshot or layer that the files hold.
struct Entry<'a> {
    written: &'a Written,
    new: Arc<Definition>,
    old: Option<Definition>,
    /// The mark that it gets, unless it has that already.
    mark: Option<Mark>,
    change: Option<SyncChange>,
    /// Why the store lacks the content that the last sync wrote, and that the files still hold.
    undone: Option<String>,
}

impl Entry<'_> {
    fn gets_version(&self) -> bool {
        self.change.as_ref().is_some_and(|change| change.action != SyncAction::Adopted)
    }
}

/// The plan so far.
#[derive(Default)]
struct Draft {
    txn: Txn,
    report: Report,
    warnings: Vec<String>,
    /// What has to be composed.
    layered: Changes,
}

fn kind(definition: &Definition) -> SyncKind {
    if definition.layering().layer { SyncKind::Layer } else { SyncKind::Snapshot }
}

/// Why a rollout has taken back what the sync that left this mark wrote, if one has.
pub fn undone(view: &View, name: &str, mark: &Mark) -> Option<String> {
    let ReleaseState::Undone { reason } = rollouts::release_state(view, name)? else { return None };
    let stored = Definition::of(name, snapshot::existing(view, name).ok()?).ok()?;
    (stored.hash() != mark.hash)
        .then(|| format!("the rollout of {} was undone: {reason}", stored.label()))
}

/// `planner.name` is not used. `proxies` says how many get each snapshot.
pub fn plan(
    planner: &Planner<'_>,
    owner: &Owner,
    folder: &Folder,
    proxies: &BTreeMap<String, usize>,
) -> Result<Plan, Error> {
    let mut draft = Draft::default();
    let entries = each(planner, folder.snapshots.iter(), |planner, written| {
        draft.entry(planner, owner, written)
    })?;
    let options = &draft.options(planner, &entries)?;
    let planner = &Planner { options, ..*planner };

    let mut plain = Vec::new();
    for entry in entries.values() {
        let name = &entry.new.name;
        let was_layered = entry.old.as_ref().is_some_and(|old| old.layering().is_used());
        let is_layered = was_layered || entry.new.layering().is_used();
        // Composing is slow, so what is stored as the files have it is left out.
        if is_layered && entry.gets_version() {
            draft.layered.insert(name.clone(), Some(entry.new.clone()));
        } else if entry.gets_version() {
            plain.push((name, entry.written));
        }
    }
    let mut outcomes = each(planner, plain.into_iter(), |planner, written| {
        let Plan { txn, outcome } = planner.put(&written.document)?;
        draft.append(txn);
        Ok(outcome)
    })?;
    let left = draft.leave(planner, owner, folder, proxies)?;
    outcomes.extend(draft.compose(planner)?);
    for (name, entry) in entries {
        draft.finish(planner, entry, outcomes.remove(&name).unwrap_or_default())?;
    }
    left.into_iter().for_each(|change| draft.report.add(Some(change)));
    let Draft { txn, report, warnings, .. } = draft;
    Ok(Plan { txn, outcome: Outcome { warnings, sync: Some(report), ..Outcome::default() } })
}

/// Runs a step for each snapshot, and reports the problems of all their files together.
fn each<'a, T>(
    planner: &Planner<'_>,
    snapshots: impl Iterator<Item = (&'a String, &'a Written)>,
    mut step: impl FnMut(&Planner<'_>, &'a Written) -> Result<T, Error>,
) -> Result<BTreeMap<String, T>, Error> {
    let (mut done, mut report) = (BTreeMap::new(), reading::Report::default());
    for (name, written) in snapshots {
        match step(&Planner { name, ..*planner }, written) {
            Ok(result) => drop(done.insert(name.clone(), result)),
            Err(Error::Input(problems)) => files::collect(&mut report, &problems, &written.file),
            Err(error) => return Err(error.in_snapshot(name)),
        }
    }
    report.finish()?;
    Ok(done)
}

impl Draft {
    fn append(&mut self, mut txn: Txn) {
        self.txn.conditions.append(&mut txn.conditions);
        self.txn.ops.append(&mut txn.ops);
    }

    fn entry<'a>(
        &mut self,
        planner: &Planner<'_>,
        owner: &Owner,
        written: &'a Written,
    ) -> Result<Entry<'a>, Error> {
        let Planner { view, name, options, .. } = *planner;
        let caller = &options.conditions.caller;
        if !caller.scope().covers(name) {
            return Err(ownership::beyond_limits(caller, &format!("{name:?} in {}", written.file)));
        }
        let (new, warnings) = layers::define(planner, &written.document)?;
        self.warnings.extend(warnings);
        let record = snapshot::existing(view, name).ok();
        let old = record.map(|record| Definition::of(name, record)).transpose()?;
        let (old_hash, old_mark) =
            (old.as_ref().map(Definition::hash), Mark::of_snapshot(view, name)?);
        let mark = owner.mark(new.hash());
        // An undo may have cut it off from its layers. It then does not serve what its file says.
        let is_detached = record.is_some_and(|record| {
            let meta = layout::meta(record);
            !meta.is_layer && !meta.layers.is_empty() && meta.link.is_none()
        });
        let hash = old_hash.as_deref().map(|hash| if is_detached { "" } else { hash });
        let before = Before { kind: kind(&new), name, hash, mark: old_mark.as_ref() };
        let change = owner.write(&before, &mark.hash)?;
        let is_marked = old_mark.as_ref() == Some(&mark);
        let undone = is_marked.then(|| undone(view, name, &mark)).flatten();
        let mark = (!is_marked).then_some(mark);
        Ok(Entry { written, new: Arc::new(new), old, mark, change, undone })
    }

    /// The files still hold what a rollout has undone. Running the same job again must not release that again, and
    /// another change must not take it to all proxies at once.
    fn options(
        &mut self,
        planner: &Planner<'_>,
        entries: &BTreeMap<String, Entry<'_>>,
    ) -> Result<WriteOptions, Error> {
        let mut options = WriteOptions { prunes: true, ..planner.options.clone() };
        let undone = entries.iter().find_map(|(name, entry)| Some((name, entry.undone.as_ref()?)));
        let Some((name, why)) = undone.filter(|_| !options.force) else { return Ok(options) };
        if entries.values().all(|entry| entry.mark.is_none()) {
            let why = format!(
                "{why}; mend or revert the files, or release them again as they are (force=true)"
            );
            if !options.dry_run {
                return Err(Error::Undone(why));
            }
            self.warnings.push(format!("this write would be refused: {why}"));
        } else if let Some(stored) = rollouts::read(planner.view, name)?
            && options.rollout.is_empty()
            && !options.conditions.caller.scope().is_limited()
        {
            options.rollout = Request::from(stored.rollout.policy);
            self.warnings.push(format!("{why}; it goes out again, in the same waves"));
        }
        Ok(options)
    }

    /// Lists or deletes what the owner has and the files no longer hold.
    fn leave(
        &mut self,
        planner: &Planner<'_>,
        owner: &Owner,
        folder: &Folder,
        proxies: &BTreeMap<String, usize>,
    ) -> Result<Vec<SyncChange>, Error> {
        let Planner { view, schema, options, steady_ms, .. } = *planner;
        let (caller, mut left) = (&options.conditions.caller, Vec::new());
        for (name, mark) in ownership::snapshots(view, &owner.name)? {
            if folder.snapshots.contains_key(name) {
                continue;
            }
            if !caller.scope().covers(name) {
                return Err(owner.beyond_limits(caller));
            }
            let old = Definition::of(name, snapshot::existing(view, name)?)?;
            let before =
                Before { kind: kind(&old), name, hash: Some(&old.hash()), mark: Some(&mark) };
            let mut change = owner.leave(&before);
            if owner.prune {
                let proxies = proxies.get(name).copied().filter(|_| !options.force).unwrap_or(0);
                Deletion { proxies, ..Deletion::default() }.guard(name)?;
                self.txn.conditions.extend(conditions(view, name));
                self.txn.ops.extend(deleted::set_aside(name, steady_ms));
                self.layered.extend(old.layering().is_used().then(|| (name.to_owned(), None)));
                let diff = || redaction::diff(schema, &old.resources, &[], options.reveal);
                change.diff = options.dry_run.then(diff);
                if old.layering().layer && matches!(options.rollout.stages, Some(Stages::In(_))) {
                    self.warnings.push(format!("{} is deleted at once, not in waves", old.label()));
                }
            } else if undone(view, name, &mark).is_some() {
                // What was undone has left the files, so it no longer counts against them.
                let mark = stored_json::encode(&owner.mark(old.hash()))?;
                self.txn.conditions.extend(conditions(view, name));
                self.txn.ops.push(layout::set_meta(ownership::mark_key(name), mark));
            }
            left.push(change);
        }
        Ok(left)
    }

    fn compose(&mut self, planner: &Planner<'_>) -> Result<BTreeMap<String, Outcome>, Error> {
        if self.layered.is_empty() {
            return Ok(BTreeMap::new());
        }
        let planned = layers::plan(planner, &self.layered)?;
        let indirect = planned.users.iter().filter(|user| !self.layered.contains_key(&user.name));
        self.report.indirect = indirect.filter(|user| user.changed).count();
        // What is served shows the resources of others, which a limited token may not be allowed to read.
        let scope = planner.options.conditions.caller.scope();
        if planned.users.iter().all(|user| scope.covers(&user.name)) {
            self.report.indirect_diff = planned.served_diff;
        }
        self.append(planned.txn);
        self.warnings.extend(planned.warnings);
        Ok(planned.outcomes)
    }

    /// Marks and reports a snapshot whose version, if it gets one, has been planned.
    fn finish(
        &mut self,
        planner: &Planner<'_>,
        mut entry: Entry<'_>,
        outcome: Outcome,
    ) -> Result<(), Error> {
        let Planner { view, schema, options, .. } = *planner;
        let name = &entry.new.name;
        if entry.mark.is_some() || entry.change.is_some() {
            self.txn.conditions.extend(conditions(view, name));
        }
        if let Some(mark) = &entry.mark {
            let mark = stored_json::encode(mark)?;
            self.txn.ops.push(layout::set_meta(ownership::mark_key(name), mark));
        }
        let label = entry.new.label();
        let own =
            outcome.warnings.iter().filter(|warning| !warning.starts_with(&entry.written.file));
        self.warnings.extend(own.map(|warning| format!("{label}: {warning}")));
        if let Some(change) = entry.change.as_mut().filter(|_| outcome.version > 0) {
            change.version = Some(outcome.version);
            if options.dry_run {
                let old = entry.old.unwrap_or_default();
                let mut diff: Diff = outcome.diff.unwrap_or_default();
                diff.changes.splice(..0, entry.new.head_change(&old, schema, options.reveal));
                change.diff = Some(diff);
            }
        }
        self.report.add(entry.change);
        Ok(())
    }
}

/// What is left as it is needs none, so the transaction follows the change and not the fleet.
fn conditions(view: &View, name: &str) -> [chancery_store::Condition; 2] {
    [layout::snapshot_key(name), ownership::mark_key(name)].map(|key| if_unchanged(view, key))
}
