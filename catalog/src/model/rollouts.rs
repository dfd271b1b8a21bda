//! How a snapshot's latest rollout and its default policy are stored.
//!
//! While a rollout is active the snapshot's record holds the new version, and the rollout's record holds the way back:
//! each resource of the last good version that the new one replaces or removes, and the name of each that it adds. So
//! both sides are in every view, and need neither a quorum nor the disk.
//!
//! The record is created by the transaction that writes the version, and a wave is an item that is never written
//! twice. The store's own revisions therefore say when each of them happened.

use std::sync::Arc;

use chancery_api::policy::Policy;
use chancery_proto::{Kind, Reference, Resource};
use chancery_store::{Content, Item, Key, Record, View};
use serde::de::DeserializeOwned;

use super::error::Error;
use super::layout::{self, SupersededMeta};
use super::rollout_state::{Phase, Rollout};
pub(crate) use super::stored_json::encode;
use super::{snapshot, stored_json};

pub(crate) const ADDED_GROUP: &str = "added";
/// An item for each open wave. Its body is its members' keys, eight bytes each, little-endian and sorted.
pub(crate) const WAVES_GROUP: &str = "waves";

pub fn key(snapshot: &str) -> Key {
    Key::new(layout::ROLLOUT, snapshot)
}

pub fn policy_key(snapshot: &str) -> Key {
    Key::new(layout::ROLLOUT_POLICY, snapshot)
}

fn decode<T: DeserializeOwned>(key: &Key, record: &Record) -> Result<T, Error> {
    stored_json::decode(&record.meta)
        .map_err(|why| Error::Internal(format!("the record {key} cannot be read: {why}")))
}

pub fn policy(view: &View, snapshot: &str) -> Result<Option<Policy>, Error> {
    let key = policy_key(snapshot);
    view.records.get(&key).map(|record| decode(&key, record)).transpose()
}

pub struct StoredRollout<'a> {
    pub rollout: Rollout,
    pub(crate) record: &'a Record,
    /// The snapshot's own record.
    snapshot: &'a Arc<Record>,
    view: &'a View,
}

/// The snapshot's latest rollout.
pub fn read<'a>(view: &'a View, name: &str) -> Result<Option<StoredRollout<'a>>, Error> {
    let (key, snapshot) = (key(name), view.records.get(&layout::snapshot_key(name)));
    let (Some(record), Some(snapshot)) = (view.records.get(&key), snapshot) else {
        return Ok(None);
    };
    Ok(Some(StoredRollout { rollout: decode(&key, record)?, record, snapshot, view }))
}

/// The latest rollout that decided what the snapshot's proxies get: its own, or that of its stack.
pub fn governing<'a>(view: &'a View, name: &str) -> Option<StoredRollout<'a>> {
    let own = snapshot::existing(view, name).ok()?;
    let written = own.version.as_ref()?.revision;
    let inherited =
        snapshot::stack(view, own).and_then(|(link, _)| read(view, &link.stack).ok()?);
    inherited.filter(|stored| stored.began() > written).or_else(|| read(view, name).ok()?)
}

/// The other parts of the rollout that a layer began at that revision.
pub fn followers<'a>(
    view: &'a View,
    leader: &str,
    began: u64,
) -> Vec<(&'a str, StoredRollout<'a>)> {
    if !snapshot::is_layer(view, leader) {
        return Vec::new();
    }
    let begun =
        layout::records(view, layout::ROLLOUT, None).filter(|(_, record)| record.created == began);
    let begun = begun.filter_map(|(name, _)| Some((name, active(view, name)?)));
    begun.filter(|(_, stored)| stored.rollout.led_by.as_deref() == Some(leader)).collect()
}

/// The snapshot's rollout, if one is running or paused.
pub fn active<'a>(view: &'a View, name: &str) -> Option<StoredRollout<'a>> {
    read(view, name).ok()?.filter(|stored| stored.rollout.phase.is_active())
}

impl<'a> StoredRollout<'a> {
    /// The revision that wrote its version.
    pub fn began(&self) -> u64 {
        self.record.created
    }

    /// The revision since which changes have been waiting for this rollout, or for one that it replaced.
    pub fn unreleased_since(&self) -> u64 {
        self.rollout.first_tried.unwrap_or(self.began())
    }

    /// Whether its version is still the snapshot's newest.
    pub fn is_current(&self) -> bool {
        snapshot::version(self.view, self.snapshot)
            .is_some_and(|info| info.revision == self.began())
    }

    fn current_version(&self) -> Option<u64> {
        Some(snapshot::version(self.view, self.snapshot)?.version)
    }

    /// The latest revision at which it changed what some proxy gets.
    pub fn released(&self) -> u64 {
        match self.rollout.phase {
            Phase::Reverted | Phase::Aborted => self.record.revision,
            _ => self.waves().last().map_or(self.began(), |wave| wave.revision),
        }
    }

    /// The revision at which the snapshot's current resources of a kind became the target of the last proxy. An xDS
    /// version with a lower revision would let a replica that is behind take a proxy back.
    pub fn settled(&self, kind: Kind) -> u64 {
        let written = self.snapshot.groups.get(kind.label()).map_or(0, |group| group.revision);
        let was_staged = written > self.rollout.last_good.revision && written <= self.began();
        if was_staged { self.released() } else { written.max(self.last_good_revision(kind)) }
    }

    /// Whether `revision` wrote this rollout's version, or one that it replaced.
    pub fn carries(&self, revision: u64) -> bool {
        revision == self.began() || self.rollout.replaces.contains(&revision)
    }

    pub fn last_good_revision(&self, kind: Kind) -> u64 {
        self.rollout.last_good.revisions.get(kind.label()).copied().unwrap_or(0)
    }

    fn waves(&self) -> impl Iterator<Item = Item<'a>> + use<'a> {
        layout::items(self.record, WAVES_GROUP).map(|(_, item)| item)
    }

    /// For each open wave, the keys of the proxies that were connected when it took them.
    pub fn members(&self) -> Vec<Vec<u64>> {
        let keys = |wave: Item<'_>| {
            wave.body.as_chunks().0.iter().copied().map(u64::from_le_bytes).collect()
        };
        self.waves().map(keys).collect()
    }

    /// For each open wave, the revision that opened it.
    pub fn wave_revisions(&self) -> impl Iterator<Item = u64> + use<'a> {
        self.waves().map(|wave| wave.revision)
    }

    /// The rollout, and the revision of its last step.
    pub fn with_revision(self) -> (Rollout, u64) {
        (self.rollout, self.record.revision)
    }

    /// What the new version has and the last good one has not.
    pub fn added(&self) -> impl Iterator<Item = Reference> + use<'a> {
        layout::items(self.record, ADDED_GROUP).filter_map(|(name, _)| layout::reference(name))
    }

    /// What the new version replaces or removes, as the snapshot held it, with the revision that wrote it.
    pub fn replaced(&self, kind: Kind) -> impl Iterator<Item = (Arc<Content>, u64)> + use<'a> {
        layout::items(self.record, kind.label()).map(move |(_, item)| {
            let meta: SupersededMeta = layout::decode(&item.meta);
            (item.with_meta(layout::encode(&meta.item)), meta.written)
        })
    }

    /// A record with the resources of the last good version. Only an active rollout has them.
    pub fn last_good(&self) -> Record {
        let mut groups = snapshot::resolve(self.view, self.snapshot).groups.clone();
        for kind in Kind::ALL {
            for (content, revision) in self.replaced(kind) {
                groups.entry(kind.label().to_owned()).or_default().items.insert(content, revision);
            }
        }
        for Reference { kind, name } in self.added() {
            groups.entry(kind.label().to_owned()).or_default().items.remove(&name);
        }
        Record { groups, ..Record::default() }
    }
}

/// Whether a snapshot's latest content is still on its way to proxies, or was undone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ReleaseState {
    Running,
    /// The snapshot's current version is the one that undid it.
    Undone {
        reason: String,
    },
}

pub fn release_state(view: &View, name: &str) -> Option<ReleaseState> {
    let stored = read(view, name).ok()??;
    let (current, rollout) = (stored.current_version(), stored.rollout);
    if rollout.phase.is_active() {
        return Some(ReleaseState::Running);
    }
    let is_undone = rollout.undo_version? == current?;
    is_undone.then_some(ReleaseState::Undone { reason: rollout.ending?.in_full() })
}

/// The last good version, if the current one is a rollout's or has taken its place. Those between them were never
/// released to all.
pub fn last_good_version(view: &View, name: &str) -> Option<u64> {
    let stored = read(view, name).ok()??;
    let Rollout { phase, version, undo_version, ref last_good, .. } = stored.rollout;
    let is_replaced = phase == Phase::Aborted && undo_version.is_none();
    let is_next = stored.current_version()? == version + 1;
    (stored.is_current() || (is_replaced && is_next)).then_some(last_good.version)
}

/// What the proxies outside the waves are served, while a rollout is active.
pub fn last_good(view: &View, name: &str) -> Option<Vec<Resource>> {
    Some(layout::resources(&active(view, name)?.last_good()))
}
