//! The part of a transaction that begins, widens or ends a rollout, as pure functions.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_api::policy::{Policy, Stages};
use chancery_proto::{Kind, Reference};
use chancery_store::{Op, Put, Record, Store, Txn, View};

use crate::model::layout::{self, DRAIN_GROUP, DrainMeta, SupersededMeta};
use crate::model::rollout_state::{Cause, Ending, LastGood, Opened, Phase, Rollout};
use crate::model::rollouts::{self, ADDED_GROUP, StoredRollout, WAVES_GROUP};
use crate::model::{Error, Intent, WriteOptions, snapshot};
use crate::transaction::{if_unchanged, require_unfrozen};

const PIN: &str = "last-good";
const MAX_REPLACED: usize = 16;

/// A version that is being planned.
#[derive(Clone, Copy)]
pub struct Draft<'a> {
    pub view: &'a View,
    pub name: &'a str,
    pub options: &'a WriteOptions,
    /// The hash of its content, which differs from the current version's.
    pub hash: &'a str,
    pub now_ms: u64,
    pub shared: Option<&'a SharedRollout>,
    pub is_layer: bool,
}

/// One rollout for all the records that a change of layers gives a version.
pub struct SharedRollout {
    /// The layer whose record has the decisions.
    pub leader: String,
    pub policy: Policy,
}

/// What a new version does about rollouts.
pub enum Staging<'a> {
    AtOnce,
    /// With the snapshot's latest rollout. If that is active it has no wave yet, and this one takes its place.
    Begin(Policy, Option<StoredRollout<'a>>),
    /// It ends the active rollout, and goes to all proxies at once.
    End(StoredRollout<'a>, Ending),
}

impl<'a> Staging<'a> {
    pub fn of(draft: Draft<'a>, warnings: &mut Vec<String>) -> Result<Staging<'a>, Error> {
        let Draft { view, name, options, hash, .. } = draft;
        let is_return = options.intent != Intent::Release;
        let latest = rollouts::read(view, name)?;
        if let Some(shared) = draft.shared {
            // A new layer falls back on an empty one.
            let has_last_good = draft.is_layer || snapshot::existing(view, name).is_ok();
            return Ok(if has_last_good {
                Staging::Begin(shared.policy.clone(), latest)
            } else {
                Staging::AtOnce
            });
        }
        let follows_default = !is_return || !options.rollout.is_empty();
        let unopened = latest.as_ref().map(|stored| &stored.rollout);
        let unopened =
            unopened.filter(|rollout| rollout.phase.is_active() && rollout.waves.is_empty());
        let default = match unopened {
            _ if !follows_default => None,
            Some(replaced) => Some(replaced.policy.clone()),
            None => rollouts::policy(view, name)?,
        };
        let policy = options.rollout.over(default.as_ref());
        let policy =
            policy.map_err(|why| Error::Invalid { field: "rollout", message: why.into() })?;

        let stored = match latest {
            Some(stored) if stored.rollout.phase.is_active() => stored,
            _ if !view.records.contains_key(&layout::snapshot_key(name)) => {
                let warning =
                    "a first version has none to fall back on, so it goes to all proxies at once";
                warnings.extend(policy.map(|_| warning.to_owned()));
                return Ok(Staging::AtOnce);
            }
            earlier => {
                return Ok(policy.map_or(Staging::AtOnce, |policy| Staging::Begin(policy, earlier)));
            }
        };
        let Rollout { version, phase, ref last_good, .. } = stored.rollout;
        let by = |what: &str| match options.author.as_str() {
            "" => Ending::new(Cause::Operator, what),
            author => Ending::new(Cause::Operator, format!("{what} by {author:?}")),
        };
        let ending = match &options.intent {
            Intent::Undo(ending, _) => ending.clone(),
            _ if hash == last_good.hash => by("it was rolled back"),
            _ if policy.is_none()
                && (is_return || options.rollout.stages == Some(Stages::None)) =>
            {
                by(&format!("it was replaced with version {}", version + 1))
            }
            _ => {
                if let Some(policy) = policy.filter(|_| stored.rollout.waves.is_empty()) {
                    warnings.push(format!("no proxy of {name:?} has version {version} yet, so this one takes its place"));
                    return Ok(Staging::Begin(policy, Some(stored)));
                }
                let message = format!(
                    "the rollout of version {version} of snapshot {name:?} is {phase}; let it end, or promote or abort it"
                );
                if !options.dry_run {
                    return Err(Error::Rollout(message));
                }
                warnings.push(format!("this write would be refused: {message}"));
                return Ok(Staging::AtOnce);
            }
        };
        Ok(Staging::End(stored, ending))
    }

    /// Whether the version only brings the last good content back, which no guard may stop.
    pub fn undoes(&self, hash: &str) -> bool {
        matches!(self, Staging::End(stored, _) if stored.rollout.last_good.hash == hash)
    }

    /// The operations that follow the version's edit, which makes these changes.
    pub fn ops(
        self,
        draft: Draft<'_>,
        puts: &[Put],
        removes: &[(String, String)],
    ) -> Result<Vec<Op>, Error> {
        let Draft { view, name, options, hash, now_ms, shared, .. } = draft;
        let undoes = self.undoes(hash) || matches!(options.intent, Intent::Undo(..));
        match self {
            Staging::AtOnce => Ok(Vec::new()),
            Staging::End(mut stored, ending) => {
                let rollout = &mut stored.rollout;
                if let (Intent::Undo(_, Some(counts)), Some(wave)) =
                    (&options.intent, rollout.waves.last_mut())
                {
                    wave.counts = *counts;
                }
                rollout.end(ending, now_ms);
                rollout.undo_version = undoes.then_some(rollout.version + 1);
                save(name, &stored, None)
            }
            Staging::Begin(policy, earlier) => {
                let own = snapshot::existing(view, name).cloned().unwrap_or_default();
                let current = &*snapshot::resolve(view, &own);
                let mut rollout = Rollout {
                    version: current.version.as_ref().map_or(1, |info| info.version + 1),
                    hash: hash.to_owned(),
                    author: options.author.clone(),
                    started_ms: now_ms,
                    epoch: view.epoch,
                    led_by: shared
                        .map(|shared| shared.leader.clone())
                        .filter(|leader| leader != name),
                    ..Rollout::new(policy, last_good(view, current, earlier.as_ref()))
                };
                let is_unreleased = |stored: &&StoredRollout<'_>| {
                    stored.rollout.phase.is_active()
                        || stored.rollout.undo_version == Some(rollout.version - 1)
                };
                rollout.first_tried =
                    earlier.as_ref().filter(is_unreleased).map(StoredRollout::unreleased_since);
                let replaced = earlier.filter(|stored| stored.rollout.phase.is_active());
                let touched = puts.iter().map(|put| (&put.group, &put.name));
                let touched = touched.chain(removes.iter().map(|(group, name)| (group, name)));
                let puts =
                    undo_items(current, replaced.as_ref().map(|stored| stored.record), touched);
                // The pin is on the snapshot's own version. It stays where it is if this one takes another's place.
                let pinned = own
                    .version
                    .as_ref()
                    .filter(|_| replaced.is_none())
                    .map(|info| pin(name, Some(info.version)));
                if let Some(replaced) = replaced {
                    let earlier = [replaced.began()].into_iter().chain(replaced.rollout.replaces);
                    rollout.replaces = earlier.take(MAX_REPLACED).collect();
                    (rollout.phase, rollout.last_good) =
                        (replaced.rollout.phase, replaced.rollout.last_good);
                }
                let (key, meta) = (rollouts::key(name), Some(rollouts::encode(&rollout)?));
                let edit =
                    Op::Edit { key: key.clone(), puts, removes: Vec::new(), meta, version: None };
                Ok([Op::Delete { key }, edit].into_iter().chain(pinned).collect())
            }
        }
    }
}

fn last_good(view: &View, current: &Record, earlier: Option<&StoredRollout<'_>>) -> LastGood {
    let info = current.version.clone().unwrap_or_default();
    let of_stack =
        layout::meta(current).link.and_then(|link| rollouts::read(view, &link.stack).ok()?);
    let revision = |kind: Kind| {
        let written = current.groups.get(kind.label())?.revision;
        let settled = earlier
            .into_iter()
            .chain(&of_stack)
            .map(|stored| stored.settled(kind))
            .fold(written, u64::max);
        Some((kind.label().to_owned(), settled))
    };
    let revisions: std::collections::BTreeMap<_, _> =
        Kind::ALL.into_iter().filter_map(revision).collect();
    LastGood {
        version: info.version,
        revision: revisions.values().copied().fold(info.revision, u64::max),
        hash: info.hash,
        external_clusters: layout::external_clusters(current),
        revisions,
        is_layered: snapshot::is_layered(current),
    }
}

/// The items that lead from the new version back to the last good one. `known` is the record of the rollout that it
/// replaces.
fn undo_items<'a>(
    current: &Record,
    known: Option<&Record>,
    touched: impl Iterator<Item = (&'a String, &'a String)>,
) -> Vec<Put> {
    let put = |group: &str, name: &str, body, meta| Put {
        group: group.into(),
        name: name.into(),
        body,
        meta,
    };
    let is_known =
        |group: &str, name: &str| known.is_some_and(|record| record.item(group, name).is_some());
    let mut puts = Vec::new();
    for (group, items) in known.iter().flat_map(|record| &record.groups) {
        puts.extend(
            items
                .items
                .iter()
                .map(|(name, item)| put(group, name, item.body.clone(), item.meta.clone())),
        );
    }
    for (group, name) in touched {
        let Some(kind) = Kind::from_label(group) else { continue };
        let added = layout::qualified_name(&Reference { kind, name: name.clone() });
        if is_known(group, name) || is_known(ADDED_GROUP, &added) {
            continue;
        }
        puts.push(match current.item(group, name) {
            None => put(ADDED_GROUP, &added, Bytes::new(), Bytes::new()),
            Some(old) => {
                let (item, written) = (layout::decode(&old.meta), old.revision);
                let meta =
                    layout::encode(&SupersededMeta { item, written, ..SupersededMeta::default() });
                put(group, name, old.body.clone(), meta)
            }
        });
    }
    puts
}

/// Superseded resources after this revision must not expire yet: a staged version replaces them on a proxy only when
/// that proxy's wave opens.
pub fn unexpired(view: &View, name: &str, now_ms: u64, keep: Duration) -> Option<u64> {
    let rollout = rollouts::read(view, name).ok()??.rollout;
    let is_recent = |ended_ms: u64| u128::from(now_ms.saturating_sub(ended_ms)) < keep.as_millis();
    rollout.ended_ms.is_none_or(is_recent).then_some(rollout.last_good.revision)
}

fn pin(name: &str, version: Option<u64>) -> Op {
    Op::Pin { key: layout::snapshot_key(name), label: PIN.to_owned(), version }
}

/// The snapshot's own record at the last good version of its active rollout.
pub async fn pinned(store: &Store, view: &View, name: &str) -> Result<Arc<Record>, Error> {
    let version = snapshot::existing(view, name)?.pins.get(PIN).copied().unwrap_or(0);
    snapshot::own_record_at(store, view, name, version).await
}

/// Ends an active rollout without making a version.
pub fn end(view: &View, name: &str, ending: Ending, now_ms: u64) -> Result<Vec<Op>, Error> {
    let Some(mut stored) = rollouts::active(view, name) else { return Ok(Vec::new()) };
    stored.rollout.end(ending, now_ms);
    save(name, &stored, None)
}

/// Writes the changed state of an active rollout. `members` are those of its latest wave, if that is new.
fn save(name: &str, stored: &StoredRollout<'_>, members: Option<&[u64]>) -> Result<Vec<Op>, Error> {
    let StoredRollout { rollout, record, .. } = stored;
    let wave = |index: usize| {
        let members = members.filter(|_| index + 1 == rollout.waves.len()).unwrap_or_default();
        let body: Bytes = members.iter().flat_map(|key| key.to_le_bytes()).collect();
        Put { group: WAVES_GROUP.to_owned(), name: format!("{index:02}"), body, meta: Bytes::new() }
    };
    let puts =
        (layout::items(record, WAVES_GROUP).count()..rollout.waves.len()).map(wave).collect();
    let mut removes = Vec::new();
    // The waves of a completed rollout stay, since they say when each proxy got the version.
    let is_spent = |group: &&String| match rollout.phase {
        Phase::Running | Phase::Paused => false,
        Phase::Completed => *group != WAVES_GROUP,
        Phase::Reverted | Phase::Aborted => true,
    };
    for group in record.groups.keys().filter(is_spent) {
        removes
            .extend(layout::items(record, group).map(|(name, _)| (group.clone(), name.to_owned())));
    }
    let (key, meta) = (rollouts::key(name), Some(rollouts::encode(rollout)?));
    let edit = Op::Edit { key, puts, removes, meta, version: None };
    Ok([edit].into_iter().chain((!rollout.phase.is_active()).then(|| pin(name, None))).collect())
}

/// The transaction for a change of an active rollout that makes no version. A new wave, or its completion, is repeated in the records that follow it.
pub fn update(
    view: &View,
    name: &str,
    stored: &StoredRollout<'_>,
    members: Option<&[u64]>,
    now_ms: u64,
    drained_ms: u64,
) -> Result<Txn, Error> {
    let mut txn = update_one(view, name, stored, members, now_ms, drained_ms)?;
    let Rollout { waves, ended_ms, .. } = &stored.rollout;
    for (name, mut follower) in rollouts::followers(view, name, stored.began()) {
        if follower.rollout.waves.len() < waves.len() || ended_ms.is_some() {
            follower.rollout.waves.resize(waves.len(), Opened::default());
            ended_ms.inspect(|ended_ms| follower.rollout.complete(*ended_ms));
            let mut part = update_one(view, name, &follower, members, now_ms, drained_ms)?;
            txn.conditions.append(&mut part.conditions);
            txn.ops.append(&mut part.ops);
        }
    }
    Ok(txn)
}

fn update_one(
    view: &View,
    name: &str,
    stored: &StoredRollout<'_>,
    members: Option<&[u64]>,
    now_ms: u64,
    drained_ms: u64,
) -> Result<Txn, Error> {
    let keys = [rollouts::key(name), layout::snapshot_key(name)];
    let conditions = keys.into_iter().map(|key| if_unchanged(view, key)).collect();
    let mut txn =
        Txn { conditions, ops: save(name, stored, members)?, time_ms: now_ms, ..Txn::default() };
    if layout::items(stored.record, WAVES_GROUP).count() == stored.rollout.waves.len() {
        return Ok(txn);
    }
    txn.conditions.push(require_unfrozen(view)?);

    // The listeners that the version replaces begin to drain only now on this wave's proxies.
    let key = layout::superseded_key(name);
    let drains =
        view.records.get(&key).into_iter().flat_map(|past| layout::items(past, DRAIN_GROUP));
    let meta = layout::encode(&DrainMeta { until_ms: drained_ms });
    let renew = |(name, _): (&str, _)| Put {
        group: DRAIN_GROUP.to_owned(),
        name: name.to_owned(),
        body: Bytes::new(),
        meta: meta.clone(),
    };
    let puts: Vec<_> = drains
        .filter(|(_, item)| item.revision > stored.rollout.last_good.revision)
        .map(renew)
        .collect();
    if !puts.is_empty() {
        txn.ops.push(layout::edit_items(key, puts, Vec::new()));
    }
    Ok(txn)
}
