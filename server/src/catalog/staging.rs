//! The part of a transaction that begins, widens or ends a rollout, as pure functions.

use std::time::Duration;

use bytes::Bytes;
use chancery_proto::{Kind, Reference};
use chancery_store::{Op, Put, Record, Txn, View};

use super::layout::{self, DRAIN_GROUP, DrainMeta, PastMeta};
use super::plan::{Planner, as_read};
use super::rollouts::{self, ADDED_GROUP, Stored, WAVES_GROUP};
use super::{Error, Intent};
use crate::rollout::{Cause, Ending, LastGood, Phase, Policy, Rollout, Stages};

const PIN: &str = "last-good";

/// What a new version does about rollouts.
pub enum Staging<'a> {
    AtOnce,
    Begin(Policy, Option<Stored<'a>>),
    /// It ends the active rollout, and goes to all proxies at once.
    End(Stored<'a>, Ending),
}

impl<'a> Staging<'a> {
    /// For content with this hash, which differs from the current version's.
    pub fn of(
        planner: &Planner<'a>,
        hash: &str,
        warnings: &mut Vec<String>,
    ) -> Result<Staging<'a>, Error> {
        let Planner { view, name, options, .. } = *planner;
        let is_return = options.intent != Intent::Release;
        let follows_default = !is_return || !options.rollout.is_empty();
        let default = if follows_default { rollouts::policy(view, name)? } else { None };
        let policy = options.rollout.over(default.as_ref());
        let policy =
            policy.map_err(|why| Error::Invalid { field: "rollout", message: why.into() })?;

        let stored = match rollouts::read(view, name)? {
            Some(stored) if stored.rollout.phase.is_active() => stored,
            _ if !view.records.contains_key(&layout::snapshot_key(name)) => {
                let warning =
                    "a first version has none to fall back on, so it goes to all proxies at once";
                warnings.extend(policy.map(|_| warning.to_owned()));
                return Ok(Staging::AtOnce);
            }
            earlier => return Ok(policy.map_or(Staging::AtOnce, |it| Staging::Begin(it, earlier))),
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
                let message = format!(
                    "the rollout of version {version} of snapshot {name:?} is {}; let it end, or promote or abort it",
                    phase.label()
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
        planner: &Planner<'_>,
        hash: &str,
        puts: &[Put],
        removes: &[(String, String)],
    ) -> Result<Vec<Op>, Error> {
        let Planner { view, name, options, now_ms, .. } = *planner;
        let undoes = self.undoes(hash);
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
                let current = super::plan::existing(view, name)?;
                let last_good = last_good(current, earlier.as_ref());
                let pin = pin(name, Some(last_good.version));
                let rollout = Rollout {
                    hash: hash.to_owned(),
                    author: options.author.clone(),
                    started_ms: now_ms,
                    epoch: view.epoch,
                    ..Rollout::new(policy, last_good)
                };
                let touched = puts.iter().map(|put| (&put.group, &put.name));
                let touched = touched.chain(removes.iter().map(|(group, name)| (group, name)));
                let puts =
                    touched.filter_map(|(group, name)| way_back(current, group, name)).collect();
                let (key, meta) = (rollouts::key(name), Some(rollouts::encode(&rollout)?));
                let edit =
                    Op::Edit { key: key.clone(), puts, removes: Vec::new(), meta, version: None };
                Ok(vec![Op::Delete { key }, edit, pin])
            }
        }
    }
}

fn last_good(current: &Record, earlier: Option<&Stored<'_>>) -> LastGood {
    let info = current.version.clone().unwrap_or_default();
    let revision = |kind: Kind| {
        let written = current.groups.get(kind.label())?.revision;
        let settled = match earlier {
            Some(earlier) if written == earlier.began() => earlier.released(),
            Some(earlier) => earlier.settled(kind),
            None => written,
        };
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
    }
}

fn way_back(current: &Record, group: &str, name: &str) -> Option<Put> {
    let Some(old) = current.item(group, name) else {
        let name =
            layout::drain_name(&Reference { kind: Kind::from_label(group)?, name: name.into() });
        return Some(Put { group: ADDED_GROUP.to_owned(), name, ..Put::default() });
    };
    let meta =
        PastMeta { item: layout::decode(&old.meta), written: old.revision, ..PastMeta::default() };
    Some(Put {
        group: group.into(),
        name: name.into(),
        body: old.body.clone(),
        meta: layout::encode(&meta),
    })
}

fn pin(name: &str, version: Option<u64>) -> Op {
    Op::Pin { key: layout::snapshot_key(name), label: PIN.to_owned(), version }
}

/// Whether the transaction begins a rollout.
pub fn begins(txn: &Txn) -> bool {
    txn.ops.iter().any(|op| matches!(op, Op::Pin { label, version: Some(_), .. } if label == PIN))
}

/// Writes the changed state of an active rollout. `members` are those of its latest wave, if that is new.
fn save(name: &str, stored: &Stored<'_>, members: Option<&[u64]>) -> Result<Vec<Op>, Error> {
    let Stored { rollout, record, .. } = stored;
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

/// The transaction for a change of an active rollout that makes no version.
pub fn update(
    view: &View,
    name: &str,
    stored: &Stored<'_>,
    members: Option<&[u64]>,
    now_ms: u64,
    retire_after: Duration,
) -> Result<Txn, Error> {
    let keys = [rollouts::key(name), layout::snapshot_key(name)];
    let conditions = keys.into_iter().map(|key| as_read(view, key)).collect();
    let mut txn =
        Txn { conditions, ops: save(name, stored, members)?, time_ms: now_ms, idempotency: None };
    if layout::items(stored.record, WAVES_GROUP).count() == stored.rollout.waves.len() {
        return Ok(txn);
    }
    txn.conditions.push(super::freeze::thawed(view)?);

    // The listeners that the version replaces begin to drain only now on this wave's proxies.
    let key = layout::past_key(name);
    let drains =
        view.records.get(&key).into_iter().flat_map(|past| layout::items(past, DRAIN_GROUP));
    let meta = layout::encode(&DrainMeta { until_ms: now_ms + retire_after.as_millis() as u64 });
    let renew = |(name, _): (&str, _)| Put {
        group: DRAIN_GROUP.to_owned(),
        name: name.to_owned(),
        body: Bytes::new(),
        meta: meta.clone(),
    };
    let puts: Vec<_> =
        drains.filter(|(_, item)| item.revision >= stored.began()).map(renew).collect();
    if !puts.is_empty() {
        txn.ops.push(Op::Edit { key, puts, removes: Vec::new(), meta: None, version: None });
    }
    Ok(txn)
}
