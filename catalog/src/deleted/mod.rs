//! Deleting snapshots, and bringing them back.
//!
//! A deletion renames each record of the snapshot, so that nothing serves it, and adds a record that says when.
//! The message of that record's version is the time by the steady clock.

use std::future::ready;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Clock, Key, NewVersion, Op, Put, Record, Txn, VersionInfo, View};

use super::audit::{Action, Event};
use super::layout::{self, DELETION, PARTS, UNDELETED_GROUP};
use super::plan::{self, Plan, Planner, as_read};
use super::version::{self, Feature};
use super::{
    Catalog, Conditions, Consistency, Error, Outcome, Page, Scope, Subject, WriteOptions, names,
    reads,
};

const KEPT_MS: u64 = 7 * 24 * 3600 * 1000;
const SWEEP_EVERY: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Default)]
pub struct Deletion {
    /// How many proxies get the snapshot. With any, the guard stops the deletion.
    pub proxies: usize,
    /// Keeps nothing, and also removes what an earlier deletion kept.
    pub purge: bool,
}

/// A snapshot that can be brought back.
pub struct Deleted {
    pub name: String,
    pub version: u64,
    pub deleted_ms: u64,
    pub until_ms: u64,
}

fn marker_key(name: &str) -> Key {
    Key::new(DELETION, name)
}

fn kept_key(kind: &str, name: &str) -> Key {
    Key::new(format!("deleted-{kind}"), name)
}

fn kept<'a>(view: &'a View, name: &str) -> Option<(&'a Record, &'a VersionInfo)> {
    let record = view.records.get(&kept_key(layout::SNAPSHOT, name))?;
    Some((record, record.version.as_ref()?))
}

fn deleted(view: &View, name: &str) -> Option<Deleted> {
    let deleted_ms = view.records.get(&marker_key(name))?.version.as_ref()?.time_ms;
    let (name, version) = (name.to_owned(), kept(view, name)?.1.version);
    Some(Deleted { name, version, deleted_ms, until_ms: deleted_ms.saturating_add(KEPT_MS) })
}

fn all<'a>(view: &'a View, after: Option<&str>) -> impl Iterator<Item = Deleted> + use<'a> {
    layout::records(view, DELETION, after).filter_map(|(name, _)| deleted(view, name))
}

/// Removes what a deletion has kept.
fn forget(name: &str) -> impl Iterator<Item = Op> {
    let keys = PARTS.map(|kind| kept_key(kind, name)).into_iter().chain([marker_key(name)]);
    keys.map(|key| Op::Delete { key })
}

fn plan_purge(view: &View, name: &str, time_ms: u64) -> Plan {
    let conditions = [marker_key(name), layout::snapshot_key(name)].map(|key| as_read(view, key));
    let (conditions, ops) = (conditions.into(), forget(name).collect());
    let txn = Txn { conditions, ops, time_ms, ..Txn::default() };
    Plan { txn, outcome: Outcome { changed: true, ..Outcome::default() } }
}

fn plan_delete(
    view: &View,
    name: &str,
    conditions: &Conditions,
    deletion: Deletion,
    clock: &Clock,
) -> Result<Plan, Error> {
    let now_ms = clock.now_ms();
    if let Some((_, info)) = kept(view, name)
        && deletion.purge
        && plan::existing(view, name).is_err()
    {
        conditions.check(&Subject::Snapshot(name.to_owned()), Some(info.version))?;
        return Ok(plan_purge(view, name, now_ms));
    }
    let mut plan = plan::delete(view, name, conditions, now_ms)?;
    deletion.guard(name)?;
    if deletion.purge {
        plan.txn.ops.extend(forget(name));
    } else if version::supports(view, Feature::Undelete) {
        let keep = |kind| Op::Rename { key: Key::new(kind, name), to: kept_key(kind, name) };
        let entry =
            NewVersion { keep: 1, message: clock.steady_ms().to_string(), ..NewVersion::default() };
        let marker = Op::Note { key: marker_key(name), entry };
        plan.txn.ops = forget(name).chain(PARTS.map(keep)).chain([marker]).collect();
        plan.outcome.kept_until_ms = Some(now_ms.saturating_add(KEPT_MS));
    }
    Ok(plan)
}

impl Deletion {
    fn guard(self, name: &str) -> Result<(), Error> {
        let who = match self.proxies {
            0 => return Ok(()),
            1 => "1 proxy gets".to_owned(),
            many => format!("{many} proxies get"),
        };
        Err(Error::Guard(vec![format!("deletes snapshot {name:?}, which {who}")]))
    }
}

impl Planner<'_> {
    fn undelete(&self) -> Result<Plan, Error> {
        let Planner { view, name, options, schema, now_ms, .. } = *self;
        version::require(view, Feature::Undelete)?;
        if !options.rollout.is_empty() {
            let message = "an undeleted snapshot has no version to fall back on".to_owned();
            return Err(Error::Invalid { field: "rollout", message });
        }
        let subject = Subject::Snapshot(name.to_owned());
        if plan::existing(view, name).is_ok() {
            return Err(Error::Exists(subject));
        }
        let missing = || Error::NotFound(Subject::Deleted(name.to_owned()));
        let (record, info) = kept(view, name).ok_or_else(missing)?;
        options.conditions.check(&subject, Some(info.version))?;

        let Plan { mut txn, .. } = plan_purge(view, name, now_ms);
        let restore = |kind| Op::Rename { key: kept_key(kind, name), to: Key::new(kind, name) };
        // A record that has been written under the name since is newer, and stays.
        let is_free = |kind: &&str| !view.records.contains_key(&Key::new(*kind, name));
        txn.ops.splice(..0, PARTS.into_iter().filter(is_free).map(restore));
        txn.conditions.extend(PARTS.map(|kind| as_read(view, Key::new(kind, name))));
        // The item's revision says when the content became the proxies' target again.
        let meta = view.revision.to_string().into();
        let puts = vec![Put { group: UNDELETED_GROUP.to_owned(), meta, ..Put::default() }];
        let key = layout::past_key(name);
        txn.ops.push(Op::Edit { key, puts, removes: Vec::new(), meta: None, version: None });

        let diff = || reads::diff(schema, &[], &layout::resources(record), options.reveal);
        let outcome = Outcome {
            revision: view.revision,
            changed: true,
            version: info.version,
            hash: info.hash.clone(),
            diff: options.dry_run.then(diff),
            ..Outcome::default()
        };
        Ok(Plan { txn, outcome })
    }
}

impl Catalog {
    /// Deletes a snapshot with its history and its own live endpoints. A compiled one is not kept: its objects are.
    pub async fn delete_snapshot(
        &self,
        name: &str,
        conditions: Conditions,
        deletion: Deletion,
    ) -> Result<Outcome, Error> {
        if let Some(role) = chancery_manifests::Role::of_snapshot(name) {
            if plan::existing(&self.store.view(), name).is_ok() {
                deletion.guard(name)?;
            }
            return self.delete_role(role, conditions).await;
        }
        names::check_writable_name("name", name)?;
        let subject = Subject::Snapshot(name.to_owned());
        let (action, request) = match deletion.purge {
            true => (Action::SnapshotPurge, "purge"),
            false => (Action::SnapshotDelete, "delete"),
        };
        let event = Event::new(action, &subject);
        let write = self.begin(subject, event, &conditions, request, &Bytes::new()).await?;
        write
            .commit(|view| {
                ready(plan_delete(&view, name, &conditions, deletion, self.store.clock()))
            })
            .await
    }

    /// Brings a deleted snapshot back as it was.
    pub async fn undelete(&self, name: &str, options: WriteOptions) -> Result<Outcome, Error> {
        names::check_writable_name("name", name)?;
        let (action, body) = (Action::SnapshotUndelete, Bytes::new());
        let write = self.begin_change(name, action, "undelete", &body, &options).await?;
        let plan = |view| self.plan(view, name, &options, |planner| planner.undelete());
        if options.dry_run {
            return match plan(self.store.view()).await {
                Ok(plan) => Ok(plan.outcome),
                Err(error) => Err(self.naming_members(error).await),
            };
        }
        write.commit(plan).await
    }

    /// Sorted by name.
    pub async fn deleted_snapshots(
        &self,
        scope: &Scope,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Deleted>, Error> {
        let view = self.view(consistency).await?;
        Ok(Page::first(limit, all(&view, after).filter(|it| scope.covers(&it.name))))
    }

    /// Runs for as long as the replica does.
    pub async fn purge_in_time(self) {
        loop {
            tokio::time::sleep(SWEEP_EVERY).await;
            if self.store.is_leader()
                && let Err(error) = self.purge_expired(self.steady_ms()).await
            {
                tracing::debug!(%error, "deleted snapshots were not purged");
            }
        }
    }

    pub async fn purge_expired(&self, steady_ms: u64) -> Result<(), Error> {
        let view = self.store.view();
        let is_expired = |marker: &Record| {
            let deleted_ms = marker.version.as_ref().and_then(|it| it.message.parse::<u64>().ok());
            deleted_ms.is_some_and(|it| it + KEPT_MS <= steady_ms)
        };
        let expired = layout::records(&view, DELETION, None).filter(|(_, it)| is_expired(it));
        let expired: Vec<_> = expired.map(|(name, _)| name.to_owned()).collect();
        for name in expired {
            let written = self.store.write(plan_purge(&view, &name, self.now_ms()).txn).await;
            written.map_err(|error| Error::of_write(error, &Subject::Deleted(name)))?;
        }
        Ok(())
    }
}
