//! Moves a watch to a new version's resources. Those that the version removes start to retire.

use std::sync::Arc;

use chancery_proto::Kind;

use super::context::Context;
use super::state::Channel;
use crate::model::{Entry, Step, Table, Target, retires, step};

/// Moves to a new target, keeping what it drops. Returns whether anything more is kept.
pub fn rebase(
    channel: &mut Channel,
    base: Arc<Table>,
    goal: &Target,
    other_snapshot: bool,
    cx: &Context<'_>,
) -> bool {
    let old = std::mem::replace(&mut channel.base, base.clone());
    let kept_before = channel.kept.len();
    // An assignment that a current cluster takes from live endpoints must not be hidden by an old one.
    if channel.kind == Kind::Endpoints {
        channel.kept.retain(|name, _| !goal.snapshot.wanted.contains(name));
    }
    let mut changed = old.id() != base.id() || channel.kept.len() != kept_before;
    let mut keeps_more = false;
    if retires(channel.kind) && old.id() != base.id() {
        for change in old.changes(&base) {
            channel.kept.remove(change.name);
            if let Some(entry) =
                change.old.filter(|_| change.new.is_none()).and_then(|old| held(channel, old))
            {
                channel.keep(entry, goal, other_snapshot, cx);
                (changed, keeps_more) = (true, true);
            }
        }
    }
    if changed {
        channel.compose(cx.shared);
    }
    keeps_more
}

/// What the proxy holds of a resource whose last target was `old`. It is never a body that the proxy rejected,
/// or a rollback would resend what it undoes; nor a route that it has not had, whose clusters it may lack.
fn held(channel: &Channel, old: &Entry) -> Option<Entry> {
    let (name, accepted) = (old.name(), channel.accepted.get(old.name()));
    match step(channel.kind) {
        Step::Leaves if !channel.is_in_doubt(name) => Some(old.clone()),
        Step::Leaves | Step::Clusters => {
            let cannot_be_restored = channel.is_in_doubt(name) && accepted?.content.body.is_none();
            if cannot_be_restored { Some(Entry::unknown(name)) } else { accepted.cloned() }
        }
        Step::Routes => {
            let settled =
                accepted.filter(|_| !channel.is_in_flight() && !channel.is_in_doubt(name));
            Some(settled.cloned().unwrap_or_else(|| Entry::unknown(name)))
        }
    }
}
