//! Moves a watch to a new version's resources. Those that the version removes start to retire.

use std::sync::Arc;

use chancery_proto::Kind;

use super::context::Context;
use super::state::Watch;
use crate::model::{Entry, Phase, Table, Target, phase, retires};

/// Moves to a new target, keeping what it drops. Returns whether anything more is kept.
pub fn rebase(
    watch: &mut Watch,
    base: Arc<Table>,
    goal: &Target,
    other_snapshot: bool,
    cx: &Context<'_>,
) -> bool {
    let old = std::mem::replace(&mut watch.base, base.clone());
    let count_before = watch.retiring.len();
    // An assignment that a current cluster takes from live endpoints must not be hidden by an old one.
    if watch.kind == Kind::Endpoints {
        watch.retiring.retain(|name, _| !goal.snapshot.required_assignments.contains(name));
    }
    let mut changed = old.id() != base.id() || watch.retiring.len() != count_before;
    let mut keeps_more = false;
    if retires(watch.kind) && old.id() != base.id() {
        for change in old.changes(&base) {
            watch.retiring.remove(change.name);
            if let Some(entry) =
                change.old.filter(|_| change.new.is_none()).and_then(|old| held(watch, old))
            {
                watch.retire(entry, goal, other_snapshot, cx);
                (changed, keeps_more) = (true, true);
            }
        }
    }
    if changed {
        watch.compose(cx.caches);
    }
    keeps_more
}

/// What the proxy holds of a resource whose last target was `old`. It is never a body that the proxy rejected,
/// or a rollback would resend what it undoes; nor a route that it has not had, whose clusters it may lack.
fn held(watch: &Watch, old: &Entry) -> Option<Entry> {
    let (name, accepted) = (old.name(), watch.accepted.get(old.name()));
    match phase(watch.kind) {
        Phase::Dependencies if !watch.is_uncertain(name) => Some(old.clone()),
        Phase::Dependencies | Phase::Clusters => {
            let cannot_be_restored = watch.is_uncertain(name) && accepted?.content.body.is_none();
            if cannot_be_restored { Some(Entry::unknown(name)) } else { accepted.cloned() }
        }
        Phase::Routes => {
            let settled = accepted.filter(|_| !watch.is_in_flight() && !watch.is_uncertain(name));
            Some(settled.cloned().unwrap_or_else(|| Entry::unknown(name)))
        }
    }
}
