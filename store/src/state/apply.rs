//! Applying a command. The steps, in order: repeated requests, idempotency keys, conditions, ops, quotas.

use std::collections::HashMap;

use bytes::Bytes;

use super::{State, edit::Draft, quota::fit_quotas, uploads::UploadId};
use crate::{
    BodyHash, Key,
    format::{self as pb, Action, Outcome, Verdict},
};

/// The bodies that a command may bring back from history. [`apply`] needs them in memory.
pub fn bodies_to_recall(state: &State, command: &pb::Command) -> Vec<BodyHash> {
    let (ops, puts) = match &command.action {
        Some(Action::Txn(txn)) => (&txn.ops[..], &[][..]),
        Some(Action::Part(part)) => (&[][..], &part.puts[..]),
        _ => return Vec::new(),
    };
    let puts = ops.iter().filter_map(pb::Op::edit).flat_map(|edit| &edit.puts).chain(puts);
    // The bodies that come with it are in the order of their puts.
    let mut carried = command.action.iter().flat_map(Action::bodies).peekable();
    let puts = puts.filter(|put| carried.next_if(|body| body.hash == put.hash).is_none());
    let hashes = puts.filter_map(|put| BodyHash::parse(&put.hash));
    let mut on_disk: Vec<_> = hashes
        .filter(|hash| state.bodies.by_hash.get(hash).is_some_and(|body| body.content.is_none()))
        .collect();
    on_disk.sort_unstable();
    on_disk.dedup();
    on_disk
}

/// What becomes of a transaction that is refused after it has begun to change the state.
#[derive(Clone, Copy, PartialEq)]
pub enum Undo {
    /// It is undone from a copy. While that is kept, each change copies the nodes of the maps that it passes.
    FromCopy,
    /// The caller has an earlier copy to start again from, and is told to by `None`.
    ByCaller,
}

/// `stamp` is the proposal that the command came in.
pub fn apply(
    state: &mut State,
    stamp: &pb::Proposal,
    command: &pb::Command,
    recalled: HashMap<BodyHash, Bytes>,
    undo: Undo,
) -> Option<Outcome> {
    if state.epoch == 0 {
        state.epoch = (stamp.time_ms / 1000).max(1);
    }
    (state.quota, state.memory_quota) = (stamp.quota_bytes, stamp.memory_quota_bytes);
    state.steady_ms = state.steady_ms.max(stamp.steady_ms);
    state.version = state.version.max(stamp.version);
    state.replies.expire(stamp.age_ms());
    if let Some(outcome) = state.sessions.earlier_outcome(command) {
        return Some(outcome);
    }
    state.drop_abandoned_uploads(stamp.age_ms());
    let outcome = match &command.action {
        Some(Action::Txn(txn)) => {
            let id = (command.member, command.boot, txn.upload);
            let outcome = match refusal_or_replay(state, txn) {
                Some(outcome) => outcome,
                None => {
                    let copy = (undo == Undo::FromCopy).then(|| state.clone());
                    match transact(state, stamp, txn, &id, recalled) {
                        Ok(outcome) => outcome,
                        Err(refusal) => {
                            *state = copy?;
                            refusal
                        }
                    }
                }
            };
            state.drop_upload(&id);
            outcome
        }
        Some(Action::Part(part)) => {
            let (sender, time_ms) = ((command.member, command.boot), stamp.age_ms());
            let added = with_bodies(recalled, &part.bodies)
                .and_then(|supplied| state.add_part(sender, part, &supplied, time_ms));
            added.err().unwrap_or_else(|| Verdict::Done.into())
        }
        Some(Action::Admit(admit)) => {
            let member = state.member_row(admit.member);
            if member.instance.is_empty() {
                member.instance.clone_from(&admit.instance);
            }
            Verdict::Done.into()
        }
        Some(Action::Announce(region)) => {
            state.member_row(command.member).region.clone_from(region);
            Verdict::Done.into()
        }
        Some(Action::Prefer(region)) => {
            let changed = std::mem::replace(&mut state.preferred_region, region.clone()) != *region;
            Outcome { changed, ..Verdict::Done.into() }
        }
        None => Outcome::invalid("a command of an unknown kind"),
    };
    // After a missing body the writer sends the same request again, whole.
    if outcome.verdict() != Verdict::MissingBody {
        state.sessions.keep_outcome(command, &outcome);
    }
    Some(outcome)
}

fn refusal_or_replay(state: &State, txn: &pb::Txn) -> Option<Outcome> {
    let request = txn.idempotency.as_ref();
    let replay = request.and_then(|it| state.replies.replay(&it.key, &it.fingerprint));
    let all_hold = || txn.conditions.iter().all(|condition| holds(state, condition));
    replay.or_else(|| (!all_hold()).then(|| Verdict::Conflict.into()))
}

/// After an error the state must be dropped.
fn transact(
    state: &mut State,
    stamp: &pb::Proposal,
    txn: &pb::Txn,
    upload: &UploadId,
    recalled: HashMap<BodyHash, Bytes>,
) -> Result<Outcome, Outcome> {
    let (supplied, revision, before) =
        (with_bodies(recalled, &txn.bodies)?, state.revision, state.fill());
    let upload = state.uploads.remove(upload).unwrap_or_default();
    let Draft { versions, exempt, .. } = Draft::run(state, supplied, &upload, txn)?;
    // History is trimmed only now, so that a transaction can pin the version that its own edit would push out.
    for op in &txn.ops {
        trim(state, &op.key);
    }
    fit_quotas(state, before, exempt, txn.urgency())?;

    let changed = state.revision != revision;
    let outcome = Outcome { revision: state.revision, changed, versions, ..Verdict::Done.into() };
    if let Some(request) = &txn.idempotency {
        state.replies.remember(request, &outcome, stamp.age_ms());
    }
    Ok(outcome)
}

fn with_bodies(
    mut supplied: HashMap<BodyHash, Bytes>,
    bodies: &[pb::Body],
) -> Result<HashMap<BodyHash, Bytes>, Outcome> {
    supplied.reserve(bodies.len());
    for body in bodies {
        let (hash, bytes) = body
            .plain_content()
            .ok_or_else(|| Outcome::invalid("a body in an unknown envelope"))?;
        supplied.insert(hash, bytes);
    }
    Ok(supplied)
}

fn holds(state: &State, condition: &pb::Condition) -> bool {
    let record = state.records.get(&condition.key);
    let revision = record.and_then(|record| match &condition.item {
        None => Some(record.revision),
        Some(item) => record.item(&item.group, &item.name).map(|item| item.revision),
    });
    revision == condition.revision
}

/// Drops the unpinned versions beyond the record's limit.
fn trim(state: &mut State, key: &Key) {
    let Some(history) = state.histories.by_key.get(key) else { return };
    let latest = history.versions.get_max().map_or(0, |(number, _)| *number);
    let beyond = history.versions.range(..=latest.saturating_sub(history.keep.max(1).into()));
    let excess: Vec<u64> =
        beyond.map(|(number, _)| *number).filter(|n| !state.is_pinned(key, *n)).collect();
    for number in excess {
        state.drop_version(key, number);
    }
}
