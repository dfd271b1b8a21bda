//! Moves a watch to a new version's resources. Those that the version removes start to retire.

use std::sync::Arc;

use chancery_proto::Kind;

use super::state::{Context, Watch};
use crate::model::{Entry, Phase, Table, Target, phase, retires};

/// Makes `base` the watch's resources. Returns whether any resource has started to retire.
pub fn rebase(
    watch: &mut Watch,
    base: Arc<Table>,
    goal: &Target,
    other_snapshot: bool,
    cx: &Context<'_>,
) -> bool {
    let old = std::mem::replace(&mut watch.base, base.clone());
    let count_before = watch.retiring.len();
    // A retiring assignment must not hide the live endpoints that a current cluster uses.
    if watch.kind == Kind::Endpoints {
        watch.retiring.retain(|name, _| !goal.snapshot.assignments.live.contains(name));
    }
    let changed = old.id() != base.id() || watch.retiring.len() != count_before;
    let mut retires_more = false;
    if retires(watch.kind) && old.id() != base.id() {
        for change in old.changes(&base) {
            watch.retiring.remove(change.name);
            let removed = change.old.filter(|_| change.new.is_none());
            if let Some(entry) = removed.and_then(|old| entry_to_keep(watch, &old)) {
                watch.retire(entry, goal, other_snapshot, cx);
                retires_more = true;
            }
        }
    }
    if changed {
        watch.compose(cx.caches);
    }
    retires_more
}

/// The entry to keep for `old`, which has been removed. It is never a body that the proxy rejected, because a rollback
/// would then resend what it undoes. Nor is it a route that the proxy has not had, whose clusters it may lack.
fn entry_to_keep(watch: &Watch, old: &Entry) -> Option<Entry> {
    let (name, accepted) = (old.name(), watch.accepted.get(old.name()));
    match phase(watch.kind) {
        Phase::Dependencies if !watch.is_uncertain(name) => Some(old.clone()),
        Phase::Dependencies | Phase::Clusters => {
            let cannot_be_restored =
                watch.is_uncertain(name) && accepted.as_ref()?.content.body.is_none();
            if cannot_be_restored { Some(Entry::unknown(name)) } else { accepted }
        }
        Phase::Routes => {
            let settled = accepted.filter(|_| !watch.is_in_flight() && !watch.is_uncertain(name));
            Some(settled.unwrap_or_else(|| Entry::unknown(name)))
        }
    }
}
