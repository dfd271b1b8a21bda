//! Applying a command. The steps, in order: repeated requests, idempotency keys, conditions, ops, quotas.

use std::collections::HashMap;

use bytes::Bytes;

use super::{
    State,
    edit::{Draft, invalid},
    quota::fit_quotas,
};
use crate::{
    BodyHash, Key,
    format::{self as pb, Action, Outcome, Verdict},
};

/// The bodies that a command may bring back from history. [`apply`] needs them in memory.
pub fn bodies_to_recall(state: &State, command: &pb::Command) -> Vec<BodyHash> {
    let Some(Action::Txn(txn)) = &command.action else { return Vec::new() };
    let edits = txn.ops.iter().filter_map(|op| match &op.change {
        Some(pb::Change::Edit(edit)) => Some(edit),
        _ => None,
    });
    let hashes = edits.flat_map(|edit| &edit.puts).filter_map(|put| BodyHash::parse(&put.hash));
    let mut on_disk: Vec<_> = hashes
        .filter(|hash| state.bodies.by_hash.get(hash).is_some_and(|body| body.content.is_none()))
        .collect();
    on_disk.sort_unstable();
    on_disk.dedup();
    on_disk
}

/// `stamp` is the proposal that the command came in.
pub fn apply(
    state: &mut State,
    stamp: &pb::Proposal,
    command: &pb::Command,
    recalled: HashMap<BodyHash, Bytes>,
) -> Outcome {
    if state.epoch == 0 {
        state.epoch = (stamp.time_ms / 1000).max(1);
    }
    (state.quota, state.memory_quota) = (stamp.quota_bytes, stamp.memory_quota_bytes);
    state.steady_ms = state.steady_ms.max(stamp.steady_ms);
    state.version = state.version.max(stamp.version);
    state.replies.expire(stamp.age_ms());
    if let Some(outcome) = state.sessions.earlier_outcome(command) {
        return outcome;
    }
    let outcome = match &command.action {
        Some(Action::Txn(txn)) => {
            transact(state, stamp, txn, recalled).unwrap_or_else(|refusal| refusal)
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
        None => invalid("a command of an unknown kind"),
    };
    // After a missing body the writer sends the same request again, whole.
    if outcome.verdict() != Verdict::MissingBody {
        state.sessions.keep_outcome(command, &outcome);
    }
    outcome
}

fn transact(
    state: &mut State,
    stamp: &pb::Proposal,
    txn: &pb::Txn,
    mut supplied: HashMap<BodyHash, Bytes>,
) -> Result<Outcome, Outcome> {
    if let Some(request) = &txn.idempotency
        && let Some(replay) = state.replies.replay(&request.key, &request.fingerprint)
    {
        return Ok(replay);
    }
    if !txn.conditions.iter().all(|condition| holds(state, condition)) {
        return Err(Verdict::Conflict.into());
    }
    for body in &txn.bodies {
        let (hash, bytes) =
            body.plain_content().ok_or_else(|| invalid("a body in an unknown envelope"))?;
        supplied.insert(hash, bytes);
    }
    let Draft { state: mut next, versions, exempt, .. } = Draft::run(state, supplied, txn)?;
    // History is trimmed only now, so that a transaction can pin the version that its own edit would push out.
    for op in &txn.ops {
        trim(&mut next, &op.key);
    }
    fit_quotas(&mut next, state, exempt, txn.urgency())?;

    let changed = next.revision != state.revision;
    let outcome = Outcome { revision: next.revision, changed, versions, ..Verdict::Done.into() };
    *state = next;
    if let Some(request) = &txn.idempotency {
        state.replies.remember(request, &outcome, stamp.age_ms());
    }
    Ok(outcome)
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
