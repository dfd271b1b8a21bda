//! Sends again whatever a delivered resource names.
//!
//! Envoy keeps one subscription for each name and spelling of its config source, and makes a new one for every
//! changed EDS cluster. A new subscription starts empty. If another has asked for that name already, the stream shows
//! nothing of it: the listener or cluster waits until the resource comes again, and then goes live without it.

use chancery_proto::Kind;

use super::state::{Reminder, Stream};
use crate::model::{Step, step};
use crate::names::Name;
use crate::response::Named;
use crate::time::Micros;
use crate::watch::{Channel, Context, Response, send};

/// Makes the other channels owe what the last response of channel `index` names. Returns those of them that
/// have had their turn in this poll.
pub fn owe_named(stream: &mut Stream, index: usize, named: &Named, now: Micros) -> Vec<usize> {
    let (sender, judged) = (stream.channels[index].kind, stream.channels[index].judged());
    let mut passed = Vec::new();
    for (position, channel) in stream.channels.iter_mut().enumerate() {
        if channel.owe_again(named, judged) && position <= index {
            passed.push(position);
        }
    }
    if sender == Kind::Cluster && named.names.iter().any(|to| to.0 != Kind::Endpoints) {
        stream.reminder = Some(Reminder::first(now));
    }
    passed
}

/// A returning proxy may ask for a kind only after the response that names some of it has left.
pub fn owe_named_in_flight(stream: &mut Stream, index: usize) {
    let channels = stream.channels.iter();
    let in_flight: Vec<_> = channels.flat_map(|it| it.unanswered().cloned()).collect();
    for summary in in_flight {
        stream.channels[index].owe_again(&summary.named, 0);
    }
}

/// Whether Envoy has asked for routes or filters, or is about to, that it has yet to be sent. Behind the next
/// clusters they could wait for longer than a listener does.
pub fn may_have_warming_listeners(stream: &Stream) -> bool {
    let is_unasked = |(kind, name): &(Kind, Name)| {
        step(*kind) == Step::Routes
            && stream.channel(*kind).is_none_or(|channel| !channel.subscription.covers(name))
    };
    let waits = |channel: &Channel| {
        (channel.asked && !channel.is_idle())
            || channel.unanswered().flat_map(|it| &it.named.names).any(is_unasked)
    };
    stream.warm
        && stream.is_envoy()
        && stream.only.is_none()
        && stream.channels.iter().filter(|it| step(it.kind) == Step::Routes).any(waits)
}

/// The secrets and filters that clusters may be warming on.
fn awaited_by_clusters(stream: &Stream, now: Micros) -> Named {
    let (mut named, clusters) = (Named::default(), stream.channel(Kind::Cluster));
    // A starting Envoy answers clusters at once, and shows that they are warm by asking for listeners.
    let is_arriving = stream.lacks_clusters() || stream.channel(Kind::Listener).is_none();
    let may_warm = is_arriving && stream.is_envoy() && now < stream.patience_ends();
    let is_awaited = |to: &&(Kind, Name)| matches!(to.0, Kind::Secret | Kind::Extension);
    if let Some(goal) = stream.goal.as_ref().filter(|_| may_warm && stream.only.is_none()) {
        let earlier = goal.snapshot.past().of_kind(Kind::Cluster).map(|it| &it.entry);
        let all = goal.snapshot.table(Kind::Cluster).entries().chain(earlier);
        named.names.extend(all.flat_map(|it| &it.content.references).filter(is_awaited).cloned());
    }
    let unanswered = clusters.into_iter().flat_map(Channel::unanswered);
    named.names.extend(unanswered.flat_map(|it| &it.named.names).filter(is_awaited).cloned());
    named
}

pub fn remind(stream: &mut Stream, now: Micros) {
    let Some(due) = stream.reminder.take_if(|reminder| reminder.at <= now) else { return };
    let mut awaited = awaited_by_clusters(stream, now);
    if awaited.names.is_empty() {
        return;
    }
    stream.reminder = Some(due.next(now));
    // Nothing piles up for a proxy that does not answer, and what it rejected is not tried in a loop.
    awaited.names.retain(|(kind, name)| {
        stream.channel(*kind).is_some_and(|it| !it.is_in_flight() && !it.is_in_doubt(name))
    });
    let judged = stream.channel(Kind::Cluster).map_or(0, Channel::judged);
    stream.channels.iter_mut().for_each(|channel| _ = channel.owe_again(&awaited, judged));
}

/// Filters wait for the clusters' ACK, except those of the clusters themselves: that ACK waits for them.
pub fn send_filters_of_clusters(
    stream: &mut Stream,
    index: usize,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) {
    if stream.channels[index].owed.is_empty() {
        return;
    }
    let awaited = awaited_by_clusters(stream, cx.now.at);
    let Some(goal) = &stream.goal else { return };
    send::send_ahead(
        &mut stream.channels[index],
        awaited.of(Kind::Extension),
        stream.mode,
        goal,
        cx,
        out,
    );
}
