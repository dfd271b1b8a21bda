//! Keeps a removed resource on a proxy until nothing there can use it.

use std::collections::BTreeSet;

use chancery_proto::Kind;

use super::state::Stream;
use crate::model::{Entry, Step, step};
use crate::names::Name;
use crate::time::Micros;
use crate::watch::{Channel, Context, Kept, LINGER};

type Key = (Kind, Name);

/// A retiring cluster that was resent after a reconnect may warm anew, on something that is long gone too.
pub fn recall_for_retiring_clusters(stream: &mut Stream, index: usize, cx: &Context<'_>) {
    let (Some(goal), Ok([clusters, leaves])) =
        (&stream.goal, stream.channels.get_disjoint_mut([0, index]))
    else {
        return;
    };
    if clusters.kind != Kind::Cluster || step(leaves.kind) != Step::Leaves || leaves.owed.is_empty()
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
pub fn sweep_again(stream: &mut Stream, cx: &Context<'_>, swept: bool) -> bool {
    if swept {
        stream.look_at_retiring(cx.now.at);
    }
    sweep(stream, cx) == Some(true)
}

/// If it is time, lets go of what is no longer needed, and says whether there was any.
pub fn sweep(stream: &mut Stream, cx: &Context<'_>) -> Option<bool> {
    let now = cx.now.at;
    stream.sweep_at.take_if(|at| *at <= now)?;
    // After a NACK nobody knows which clusters the proxy holds. Its next answer brings us back here.
    if stream.channel(Kind::Cluster).is_some_and(|it| it.rejection.is_some() || it.is_in_flight()) {
        return Some(false);
    }
    set_free_times(stream, cx);
    let in_use = in_use(stream, cx);

    let mut released = false;
    for channel in &mut stream.channels {
        let unused = |name: &Name, _: &mut Kept| !in_use.contains(&(channel.kind, name.clone()));
        let gone: Vec<Kept> = channel.kept.extract_if(.., unused).map(|(_, kept)| kept).collect();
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
        all_kept(stream).filter_map(|(channel, kept)| held_until(stream, channel, kept, cx));
    let patience = stream.awaits_clusters(now).then(|| stream.patience_ends());
    stream.sweep_at = holds.chain(patience).filter(|at| *at > now).min();
    Some(released)
}

fn all_kept(stream: &Stream) -> impl Iterator<Item = (&Channel, &Kept)> {
    stream
        .channels
        .iter()
        .flat_map(|channel| channel.kept.values().map(move |kept| (channel, kept)))
}

/// The channels whose resources can use a retiring one.
fn users(stream: &Stream) -> impl Iterator<Item = &Channel> {
    stream.channels.iter().filter(|channel| step(channel.kind) != Step::Leaves)
}

fn set_free_times(stream: &mut Stream, cx: &Context<'_>) {
    if stream.awaits_clusters(cx.now.at) || users(stream).any(|channel| channel.rejection.is_some())
    {
        return;
    }
    let accepted = users(stream).map(Channel::judged).min().unwrap_or(u64::MAX);
    // Without ADS the routes travel on a stream that we cannot see from here.
    let quiet_since = if stream.only.is_some() { cx.now.at } else { stream.last_route_activity };
    let all_kept = stream.channels.iter_mut().flat_map(|channel| channel.kept.values_mut());
    for kept in all_kept.filter(|kept| kept.free_at.is_none() && kept.revision <= accepted) {
        let may_drain =
            kept.unexplained && stream.listeners_replaced_at.is_some_and(|at| at >= kept.since);
        let drained = if may_drain { kept.since.saturating_add(cx.retire_after) } else { 0 };
        kept.free_at = Some(drained.max(quiet_since + LINGER.min(cx.retire_after)));
    }
}

/// Until when the resource stays for its own sake, as things stand.
fn held_until(stream: &Stream, channel: &Channel, kept: &Kept, cx: &Context<'_>) -> Option<Micros> {
    let Some(free_at) = kept.free_at else { return Some(kept.overdue_at) };
    let name = kept.entry.name();
    let has_listeners = stream.channel(Kind::Listener).is_some();
    if !channel.subscription.covers(name) || !(has_listeners || stream.only.is_some()) {
        return Some(free_at);
    }
    let draining = stream.goal.as_ref()?.snapshot.past().drains_until(channel.kind, name);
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
fn roots<'a>(stream: &'a Stream, cx: &Context<'_>) -> Vec<(Kind, &'a Entry)> {
    let is_held = |channel, kept| {
        held_until(stream, channel, kept, cx).is_some_and(|until| until > cx.now.at)
    };
    let held = all_kept(stream).filter(|(channel, kept)| is_held(channel, kept));
    let mut roots: Vec<_> = held.map(|(channel, kept)| (channel.kind, &kept.entry)).collect();

    // Whatever the time, a resource stays while the proxy has not accepted the change that stops using it.
    for channel in users(stream) {
        let outdated = [&channel.accepted, &channel.sent.table]
            .into_iter()
            .flat_map(|it| it.changes(&channel.base));
        let outdated = outdated.filter(|change| !channel.kept.contains_key(change.name));
        roots.extend(outdated.filter_map(|change| Some((channel.kind, change.old?))));
    }
    roots
}

fn in_use(stream: &Stream, cx: &Context<'_>) -> BTreeSet<Key> {
    let (mut open, mut in_use) = (roots(stream, cx), BTreeSet::new());
    while let Some((kind, entry)) = open.pop() {
        if entry.is_unknown() && step(kind) != Step::Leaves {
            return all_kept(stream)
                .map(|(channel, kept)| (channel.kind, kept.entry.name().clone()))
                .collect();
        }
        in_use.insert((kind, entry.name().clone()));
        for key in &entry.content.references {
            let kept = stream.channel(key.0).and_then(|channel| channel.kept.get(&key.1));
            open.extend(
                kept.filter(|_| in_use.insert(key.clone())).map(|kept| (key.0, &kept.entry)),
            );
        }
    }
    in_use
}
