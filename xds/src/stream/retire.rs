//! Keeps a removed resource on a proxy until nothing there can use it.

use std::collections::BTreeSet;
use std::sync::Arc;

use chancery_proto::Kind;

use super::watch::Channel;
use super::{Context, Stream};
use crate::model::{Entry, Step, Table, Target, retires, step};
use crate::names::Name;
use crate::time::{Micros, SECOND};

/// A request that matched the old route just before the switch may pick its cluster a little later, on a retry or
/// after a slow filter. It also gives a reconnecting proxy time to ask for its routes.
const LINGER: Micros = SECOND;

pub struct Kept {
    pub entry: Entry,
    /// The proxy must have accepted this revision before the resource can go.
    revision: u64,
    since: Micros,
    /// The snapshot's past does not say which draining listeners use it.
    unexplained: bool,
    /// Known once the proxy has accepted `revision`.
    free_at: Option<Micros>,
    /// When to stop waiting for that, and keep it only while something that the proxy holds names it.
    overdue_at: Micros,
}

type Key = (Kind, Name);

impl Channel {
    /// Moves to a new target, keeping what it drops. Returns whether anything more is kept.
    pub fn rebase(
        &mut self,
        base: Arc<Table>,
        goal: &Target,
        other_snapshot: bool,
        cx: &Context<'_>,
    ) -> bool {
        let old = std::mem::replace(&mut self.base, base.clone());
        let kept_before = self.kept.len();
        // An assignment that a current cluster takes from live endpoints must not be hidden by an old one.
        if self.kind == Kind::Endpoints {
            self.kept.retain(|name, _| !goal.snapshot.wanted.contains(name));
        }
        let mut changed = old.id() != base.id() || self.kept.len() != kept_before;
        let mut keeps_more = false;
        if retires(self.kind) && old.id() != base.id() {
            for change in old.changes(&base) {
                self.kept.remove(change.name);
                if let Some(entry) =
                    change.old.filter(|_| change.new.is_none()).and_then(|old| self.held(old))
                {
                    self.keep(entry, goal, other_snapshot, cx);
                    (changed, keeps_more) = (true, true);
                }
            }
        }
        if changed {
            self.compose(cx.shared);
        }
        keeps_more
    }

    /// What the proxy holds of a resource whose last target was `old`. It is never a body that the proxy rejected,
    /// or a rollback would resend what it undoes; nor a route that it has not had, whose clusters it may lack.
    fn held(&self, old: &Entry) -> Option<Entry> {
        let (name, accepted) = (old.name(), self.accepted.get(old.name()));
        match step(self.kind) {
            Step::Leaves if !self.is_in_doubt(name) => Some(old.clone()),
            Step::Leaves | Step::Clusters => {
                let cannot_be_restored = self.is_in_doubt(name) && accepted?.content.body.is_none();
                if cannot_be_restored { Some(Entry::unknown(name)) } else { accepted.cloned() }
            }
            Step::Routes => {
                let settled = accepted.filter(|_| !self.is_in_flight() && !self.is_in_doubt(name));
                Some(settled.cloned().unwrap_or_else(|| Entry::unknown(name)))
            }
        }
    }

    pub fn keep(&mut self, entry: Entry, goal: &Target, other_snapshot: bool, cx: &Context<'_>) {
        let name = entry.name().clone();
        if self.kind == Kind::Endpoints && goal.snapshot.wanted.contains(&name) {
            return;
        }
        let unexplained =
            other_snapshot || goal.snapshot.past().of_name(self.kind, &name).next().is_none();
        let (since, overdue_at) =
            (cx.now.at, cx.now.at.saturating_add(cx.retire_after.max(LINGER)));
        self.kept.insert(
            name,
            Kept {
                entry,
                revision: goal.revision(),
                since,
                unexplained,
                free_at: None,
                overdue_at,
            },
        );
    }
}

impl Stream {
    pub(super) fn look_at_retiring(&mut self, now: Micros) {
        self.sweep_at = self.channels.iter().any(|channel| !channel.kept.is_empty()).then_some(now);
    }

    /// A retiring cluster that was resent after a reconnect may warm anew, on something that is long gone too.
    pub(super) fn recall_for_retiring_clusters(&mut self, index: usize, cx: &Context<'_>) {
        let (Some(goal), Ok([clusters, leaves])) =
            (&self.goal, self.channels.get_disjoint_mut([0, index]))
        else {
            return;
        };
        if clusters.kind != Kind::Cluster
            || step(leaves.kind) != Step::Leaves
            || leaves.owed.is_empty()
        {
            return;
        }
        let (kind, kept_before) = (leaves.kind, leaves.kept.len());
        for name in clusters.kept.values().flat_map(|kept| kept.entry.content.references_to(kind)) {
            let is_missing = !leaves.base.contains(name) && !leaves.kept.contains_key(name);
            if let Some(retired) =
                goal.snapshot.past().of_name(kind, name).next_back().filter(|_| is_missing)
            {
                leaves.keep(retired.entry.clone(), goal, false, cx);
            }
        }
        if leaves.kept.len() != kept_before {
            leaves.compose(cx.shared);
        }
    }

    /// Sweeps once more if the last sweep ran before this poll's responses were worked out.
    pub(super) fn sweep_again(&mut self, cx: &Context<'_>, swept: bool) -> bool {
        if swept {
            self.look_at_retiring(cx.now.at);
        }
        self.sweep(cx) == Some(true)
    }

    /// If it is time, lets go of what is no longer needed, and says whether there was any.
    pub(super) fn sweep(&mut self, cx: &Context<'_>) -> Option<bool> {
        let now = cx.now.at;
        self.sweep_at.take_if(|at| *at <= now)?;
        // After a NACK nobody knows which clusters the proxy holds. Its next answer brings us back here.
        if self.channel(Kind::Cluster).is_some_and(|it| it.rejection.is_some() || it.is_in_flight())
        {
            return Some(false);
        }
        self.set_free_times(cx);
        let in_use = self.in_use(cx);

        let mut released = false;
        for channel in &mut self.channels {
            let unused =
                |name: &Name, _: &mut Kept| !in_use.contains(&(channel.kind, name.clone()));
            let gone: Vec<Kept> =
                channel.kept.extract_if(.., unused).map(|(_, kept)| kept).collect();
            // A removal that needs no grace is part of its version: that is not live until the proxy has answered.
            if let Some(revision) =
                gone.iter().filter(|kept| kept.since == now).map(|kept| kept.revision).min()
            {
                channel.reached = channel.reached.min(revision.saturating_sub(1));
            }
            if !gone.is_empty() {
                channel.compose(cx.shared);
                released = true;
            }
        }
        let holds =
            self.all_kept().filter_map(|(channel, kept)| self.held_until(channel, kept, cx));
        let patience = self.awaits_clusters(now).then(|| self.patience_ends());
        self.sweep_at = holds.chain(patience).filter(|at| *at > now).min();
        Some(released)
    }

    fn all_kept(&self) -> impl Iterator<Item = (&Channel, &Kept)> {
        self.channels
            .iter()
            .flat_map(|channel| channel.kept.values().map(move |kept| (channel, kept)))
    }

    /// The channels whose resources can use a retiring one.
    fn users(&self) -> impl Iterator<Item = &Channel> {
        self.channels.iter().filter(|channel| step(channel.kind) != Step::Leaves)
    }

    fn set_free_times(&mut self, cx: &Context<'_>) {
        if self.awaits_clusters(cx.now.at)
            || self.users().any(|channel| channel.rejection.is_some())
        {
            return;
        }
        let accepted = self.users().map(Channel::judged).min().unwrap_or(u64::MAX);
        // Without ADS the routes travel on a stream that we cannot see from here.
        let quiet_since = if self.only.is_some() { cx.now.at } else { self.last_route_activity };
        let all_kept = self.channels.iter_mut().flat_map(|channel| channel.kept.values_mut());
        for kept in all_kept.filter(|kept| kept.free_at.is_none() && kept.revision <= accepted) {
            let may_drain =
                kept.unexplained && self.listeners_replaced_at.is_some_and(|at| at >= kept.since);
            let drained = if may_drain { kept.since.saturating_add(cx.retire_after) } else { 0 };
            kept.free_at = Some(drained.max(quiet_since + LINGER.min(cx.retire_after)));
        }
    }

    /// Until when the resource stays for its own sake, as things stand.
    fn held_until(&self, channel: &Channel, kept: &Kept, cx: &Context<'_>) -> Option<Micros> {
        let Some(free_at) = kept.free_at else { return Some(kept.overdue_at) };
        let name = kept.entry.name();
        let has_listeners = self.channel(Kind::Listener).is_some();
        if !channel.subscription.covers(name) || !(has_listeners || self.only.is_some()) {
            return Some(free_at);
        }
        let draining = self.goal.as_ref()?.snapshot.past().drains_until(channel.kind, name);
        let draining = draining.map(|until| cx.now.at_steady_ms(until));
        // A client that names its clusters, as gRPC does, says itself when it is done with one.
        let named = channel.kind == Kind::Cluster
            && has_listeners
            && !channel.subscription.wildcard
            && channel.subscription.names.contains(name);
        let named = named.then(|| kept.since.saturating_add(cx.retire_after));
        [Some(free_at), draining, named].into_iter().flatten().max()
    }

    /// The entries that hold others in place.
    fn roots(&self, cx: &Context<'_>) -> Vec<(Kind, &Entry)> {
        let is_held = |channel, kept| {
            self.held_until(channel, kept, cx).is_some_and(|until| until > cx.now.at)
        };
        let held = self.all_kept().filter(|(channel, kept)| is_held(channel, kept));
        let mut roots: Vec<_> = held.map(|(channel, kept)| (channel.kind, &kept.entry)).collect();

        // Whatever the time, a resource stays while the proxy has not accepted the change that stops using it.
        for channel in self.users() {
            let outdated = [&channel.accepted, &channel.sent.table]
                .into_iter()
                .flat_map(|it| it.changes(&channel.base));
            let outdated = outdated.filter(|change| !channel.kept.contains_key(change.name));
            roots.extend(outdated.filter_map(|change| Some((channel.kind, change.old?))));
        }
        roots
    }

    fn in_use(&self, cx: &Context<'_>) -> BTreeSet<Key> {
        let (mut open, mut in_use) = (self.roots(cx), BTreeSet::new());
        while let Some((kind, entry)) = open.pop() {
            if entry.is_unknown() && step(kind) != Step::Leaves {
                return self
                    .all_kept()
                    .map(|(channel, kept)| (channel.kind, kept.entry.name().clone()))
                    .collect();
            }
            in_use.insert((kind, entry.name().clone()));
            for key in &entry.content.references {
                let kept = self.channel(key.0).and_then(|channel| channel.kept.get(&key.1));
                open.extend(
                    kept.filter(|_| in_use.insert(key.clone())).map(|kept| (key.0, &kept.entry)),
                );
            }
        }
        in_use
    }
}
