//! Resends the resources that a delivered resource refers to.
//!
//! Envoy keeps one subscription for each name and each spelling of its config source, and makes a new one for every
//! changed EDS cluster. A new subscription starts empty, and causes no request if the name is already subscribed to.
//! Unless the resource is resent, the listener or cluster waits for it, times out and goes live without it.

use chancery_proto::Kind;

use super::state::{ResendTimer, Stream};
use crate::model::{Phase, phase};
use crate::names::Name;
use crate::response::References;
use crate::time::Micros;
use crate::watch::{Context, Response, Sender, Watch};

/// Marks as pending the `references` of the response that watch `index` has just sent. Returns the affected watches
/// that this poll has already visited.
pub fn resend_references(
    stream: &mut Stream,
    index: usize,
    references: &References,
    now: Micros,
) -> Vec<usize> {
    let (sender, answered_revision) =
        (stream.watches[index].kind, stream.watches[index].answered_revision());
    let mut already_polled = Vec::new();
    for (position, watch) in stream.watches.iter_mut().enumerate() {
        if watch.mark_referenced(references, answered_revision) && position <= index {
            already_polled.push(position);
        }
    }
    if sender == Kind::Cluster && references.names.iter().any(|to| to.0 != Kind::Endpoints) {
        stream.resend_timer = Some(ResendTimer::first(now));
    }
    already_polled
}

/// Does the same for a watch that a resumed proxy opened after the referring response was sent.
pub fn resend_references_in_flight(stream: &mut Stream, index: usize) {
    let watches = stream.watches.iter();
    let summaries: Vec<_> = watches.flat_map(|watch| watch.unanswered().cloned()).collect();
    for summary in summaries {
        stream.watches[index].mark_referenced(&summary.references, 0);
    }
}

/// Whether Envoy has asked for routes or filters that are still unsent, or is about to. If the next clusters went
/// first, its listeners could time out waiting for them.
pub fn may_have_warming_listeners(stream: &Stream) -> bool {
    let is_unasked = |(kind, name): &(Kind, Name)| {
        phase(*kind) == Phase::Routes
            && stream.watch(*kind).is_none_or(|watch| !watch.subscription.covers(name))
    };
    let waits = |watch: &Watch| {
        (watch.has_new_names && !watch.is_idle())
            || watch.unanswered().flat_map(|summary| &summary.references.names).any(is_unasked)
    };
    stream.warm
        && stream.is_envoy()
        && stream.only_kind.is_none()
        && stream.watches.iter().filter(|watch| phase(watch.kind) == Phase::Routes).any(waits)
}

/// The secrets and filters that clusters may be warming on.
fn awaited_by_clusters(stream: &Stream, now: Micros) -> References {
    let (mut references, clusters) = (References::default(), stream.watch(Kind::Cluster));
    // A starting Envoy answers clusters at once, and shows that they are warm by asking for listeners.
    let is_arriving = stream.lacks_clusters() || stream.watch(Kind::Listener).is_none();
    let may_warm = is_arriving && stream.is_envoy() && now < stream.startup_deadline();
    let is_awaited = |to: &&(Kind, Name)| matches!(to.0, Kind::Secret | Kind::Extension);
    if let Some(goal) = stream.goal.as_ref().filter(|_| may_warm && stream.only_kind.is_none()) {
        let retired = goal.snapshot.recent_changes().of_kind(Kind::Cluster);
        let current = goal.snapshot.table(Kind::Cluster).contents();
        let all = current.chain(retired.map(|retired| &retired.entry.content));
        let names = all.flat_map(|cluster| cluster.references.iter());
        references.names.extend(names.filter(is_awaited).cloned());
    }
    let unanswered = clusters.into_iter().flat_map(Watch::unanswered);
    let names = unanswered.flat_map(|summary| &summary.references.names);
    references.names.extend(names.filter(is_awaited).cloned());
    references
}

pub fn resend_if_due(stream: &mut Stream, now: Micros) {
    let Some(due) = stream.resend_timer.take_if(|timer| timer.at <= now) else { return };
    let mut awaited = awaited_by_clusters(stream, now);
    if awaited.names.is_empty() {
        return;
    }
    stream.resend_timer = Some(due.next(now));
    // Nothing is resent to a proxy that has not answered, and nothing that it has rejected.
    awaited.names.retain(|(kind, name)| {
        stream.watch(*kind).is_some_and(|watch| !watch.is_in_flight() && !watch.is_uncertain(name))
    });
    let answered_revision = stream.watch(Kind::Cluster).map_or(0, Watch::answered_revision);
    for watch in &mut stream.watches {
        watch.mark_referenced(&awaited, answered_revision);
    }
}

/// Sends the filters that clusters refer to. Other filters wait for the clusters' ACK, but that ACK waits for these.
pub fn send_filters_of_clusters(
    stream: &mut Stream,
    index: usize,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) {
    if stream.watches[index].pending.is_empty() {
        return;
    }
    let awaited = awaited_by_clusters(stream, cx.now.at);
    let Some(goal) = &stream.goal else { return };
    let mut sender = Sender { mode: stream.mode, goal, cx, out };
    sender.send_ahead(&mut stream.watches[index], awaited.of(Kind::Extension));
}
