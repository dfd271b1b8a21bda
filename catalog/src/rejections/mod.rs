//! Marks on the versions that proxies have rejected.
//!
//! While the current version has one, the last accepted version is pinned, and is what a starting proxy falls back on.

use std::collections::HashSet;

use chancery_store::{Key, Op, Put, Record, Txn, Urgency, VersionInfo, View};
use serde::{Deserialize, Serialize};

use super::layout::{self, REJECTIONS};
use super::plan::{self, as_read};
use super::version::{self, Feature};
use super::{Catalog, Error, Subject};

const GROUP: &str = "versions";
const PIN: &str = "last-accepted";
const MAX_MESSAGE_BYTES: usize = 1000;

/// Its JSON is a stored format.
#[derive(Clone, Debug, Serialize, Deserialize, utoipa::ToSchema)]
#[schema(as = RejectedVersion)]
pub struct Mark {
    /// The first proxy that rejected the version.
    pub proxy: String,
    /// In the proxy's words, without sensitive values and cut to 1,000 bytes.
    pub message: String,
}

fn key(snapshot: &str) -> Key {
    Key::new(REJECTIONS, snapshot)
}

pub fn mark(view: &View, snapshot: &str, version: u64) -> Option<Mark> {
    let item = view.records.get(&key(snapshot))?.item(GROUP, &version.to_string())?;
    serde_json::from_slice(&item.body).ok()
}

fn number(record: &Record) -> u64 {
    record.version.as_ref().map_or(0, |info| info.version)
}

/// The snapshots whose current version is marked, each with that version and its mark.
pub fn current(view: &View) -> impl Iterator<Item = (&str, u64, Mark)> {
    layout::records(view, REJECTIONS, None).filter_map(|(name, _)| {
        let version = number(plan::existing(view, name).ok()?);
        Some((name, version, mark(view, name, version)?))
    })
}

/// The version for a starting proxy that rejects the current one.
pub fn fallback(view: &View, snapshot: &str) -> Option<u64> {
    let record = plan::existing(view, snapshot).ok()?;
    let pinned = *record.pins.get(PIN)?;
    mark(view, snapshot, number(record)).map(|_| pinned)
}

/// For a new version: once one that nobody rejected has stood, the pinned one is of no more use.
pub(super) fn unpin(view: &View, snapshot: &str) -> Option<Op> {
    let is_pinned = plan::existing(view, snapshot).ok()?.pins.contains_key(PIN);
    (is_pinned && fallback(view, snapshot).is_none()).then(|| pin(snapshot, None))
}

fn pin(snapshot: &str, version: Option<u64>) -> Op {
    Op::Pin { key: layout::snapshot_key(snapshot), label: PIN.to_owned(), version }
}

/// The newest version up to `newest` whose content has not been rejected, as that version or any other.
pub(super) fn newest_sound(
    history: &[VersionInfo],
    newest: u64,
    is_marked: impl Fn(u64) -> bool,
) -> Option<u64> {
    let marked = history.iter().filter(|info| is_marked(info.version));
    let rejected: HashSet<_> = marked.map(|info| &info.hash).collect();
    let is_sound = |info: &&VersionInfo| info.version <= newest && !rejected.contains(&info.hash);
    history.iter().find(is_sound).map(|info| info.version)
}

impl Catalog {
    /// Marks a version, unless it has a mark or is gone. `accepted` is the last one that the proxy took whole.
    pub async fn mark_rejected(
        &self,
        snapshot: &str,
        version: u64,
        accepted: Option<u64>,
        new: Mark,
    ) -> Result<(), Error> {
        let view = self.store.view();
        let history = self.store.history(&layout::snapshot_key(snapshot), None, usize::MAX).await?;
        let kept: HashSet<_> = history.iter().map(|info| info.version.to_string()).collect();
        let is_marked = |version| mark(&view, snapshot, version).is_some();
        if !version::supports(&view, Feature::RejectedVersions)
            || !kept.contains(&version.to_string())
            || is_marked(version)
        {
            return Ok(());
        }
        let record = self.record_at(snapshot, plan::existing(&view, snapshot)?, version).await?;
        let (catalog, seen) = (self.clone(), view.clone());
        let scrub = move || {
            let secrets = catalog.schema(&seen).secrets(&layout::resources(&record));
            let mut message = secrets.scrub(&new.message);
            message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
            Mark { message, ..new }
        };
        let new = self.render(scrub).await?;
        let body = serde_json::to_vec(&new).map_err(|it| Error::Internal(it.to_string()))?.into();
        let put =
            Put { group: GROUP.to_owned(), name: version.to_string(), body, ..Put::default() };
        let marks = view.records.get(&key(snapshot)).into_iter();
        let outlived = marks.flat_map(|it| layout::items(it, GROUP)).map(|(name, _)| name);
        let outlived = outlived.filter(|name| !kept.contains(*name)).map(str::to_owned).collect();
        let newest = accepted.unwrap_or(version);
        let fallback = newest_sound(&history, newest, |it| it == version || is_marked(it));
        self.edit_marks(&view, snapshot, vec![put], outlived, fallback).await
    }

    /// Takes the mark off the current version.
    pub async fn unmark_rejected(&self, view: &View, snapshot: &str) -> Result<(), Error> {
        let version = number(plan::existing(view, snapshot)?).to_string();
        self.edit_marks(view, snapshot, Vec::new(), vec![version], None).await
    }

    /// Passes a freeze, since it changes no configuration.
    async fn edit_marks(
        &self,
        view: &View,
        snapshot: &str,
        puts: Vec<Put>,
        removes: Vec<String>,
        fallback: Option<u64>,
    ) -> Result<(), Error> {
        let removes = removes.into_iter().map(|name| (GROUP.to_owned(), name)).collect();
        let edit = Op::Edit { key: key(snapshot), puts, removes, meta: None, version: None };
        let keys = [key(snapshot), layout::snapshot_key(snapshot)];
        let conditions = keys.map(|key| as_read(view, key)).into();
        let ops = vec![edit, pin(snapshot, fallback)];
        let written = self.store.write(Txn {
            conditions,
            ops,
            time_ms: self.now_ms(),
            urgency: Urgency::Vital,
            ..Txn::default()
        });
        let subject = Subject::Snapshot(snapshot.to_owned());
        written.await.map(drop).map_err(|error| Error::of_write(error, &subject))
    }
}
