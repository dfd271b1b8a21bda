//! The two quotas: one bounds the data folder, and one what the store keeps in memory.
//!
//! Old versions are dropped to make space for new content. A write is refused only if that is not enough.

use std::ops::Bound::{Excluded, Unbounded};

use super::{
    State,
    usage::{Fill, Usage},
};
use crate::{
    Key,
    format::{Outcome, Urgency, Verdict},
};

/// Makes a transaction's draft fit the quotas. After an error the draft must be dropped.
pub(super) fn fit_quotas(
    state: &mut State,
    before: Fill,
    exempt: Usage,
    urgency: Urgency,
) -> Result<(), Outcome> {
    let has_grown = state.usage().current > before.current + exempt.current;
    if state.version() < 2 {
        return fit_quota_of_version_1(state, before.used, has_grown);
    }
    let limit = |quota: u64, used_before: u64| match urgency {
        Urgency::Vital => u64::MAX,
        Urgency::Ordinary if has_grown => quota.max(used_before + exempt.total()),
        _ => quota.saturating_add((quota / 16).max(64 << 10)).max(used_before + exempt.total()),
    };
    let quota = state.quota;
    let memory_quota = if state.memory_quota == 0 { u64::MAX } else { state.memory_quota };
    let (disk, memory) = (limit(quota, before.used), limit(memory_quota, before.memory));
    if state.usage().current <= disk.min(memory) {
        // A quota that was lowered by mistake must not take all history with it.
        shed_history(state, quota.max(before.used), memory_quota.max(before.memory));
    }
    match state.fill() {
        now if now.used > disk => Err(refusal(Verdict::OverQuota, now.used, quota)),
        now if now.memory > memory => {
            Err(refusal(Verdict::OverMemoryQuota, now.memory, memory_quota))
        }
        _ => Ok(()),
    }
}

/// Drops the oldest version of the record with the largest history, until both quotas are met or none is left.
fn shed_history(state: &mut State, used: u64, memory: u64) {
    let mut below = Unbounded;
    while (state.fill().used > used || state.fill().memory > memory)
        && let Some(largest) =
            state.histories.by_size.range((Unbounded, below.clone())).next_back().cloned()
    {
        match oldest_spare_version(state, &largest.1) {
            Some(number) => state.drop_version(&largest.1, number),
            None => below = Excluded(largest),
        }
    }
}

/// The last two versions stay, so that every record can be rolled back.
fn oldest_spare_version(state: &State, key: &Key) -> Option<u64> {
    let versions = &state.histories.by_key.get(key)?.versions;
    let mut older = versions.keys().take(versions.len().saturating_sub(2)).copied();
    older.find(|number| !state.is_pinned(key, *number))
}

/// Log entries of version 1 must have the outcome that they had when they were written.
fn fit_quota_of_version_1(
    state: &mut State,
    used_before: u64,
    has_grown: bool,
) -> Result<(), Outcome> {
    let allowed = state.quota.max(used_before);
    let cannot_fit = has_grown && state.usage().current > state.quota;
    if !cannot_fit && state.usage().total() > allowed {
        let mut old = Vec::new();
        for (key, history) in &state.histories.by_key {
            for (number, version) in history.versions.iter().rev().skip(1) {
                old.push((version.info.revision, key.clone(), *number));
            }
        }
        old.sort();
        for (_, key, number) in old {
            if state.usage().total() > allowed && !state.is_pinned(&key, number) {
                state.drop_version(&key, number);
            }
        }
    }
    if has_grown && state.usage().total() > allowed {
        return Err(refusal(Verdict::OverQuota, state.usage().total(), state.quota));
    }
    Ok(())
}

fn refusal(verdict: Verdict, needed_bytes: u64, quota_bytes: u64) -> Outcome {
    Outcome { needed_bytes, quota_bytes, ..verdict.into() }
}
