//! Sends again whatever a delivered resource names.
//!
//! Envoy keeps one subscription for each name and spelling of its config source, and makes a new one for every
//! changed EDS cluster. A new subscription starts empty. If another has asked for that name already, the stream shows
//! nothing of it: the listener or cluster waits until the resource comes again, and then goes live without it.

use chancery_proto::Kind;

use super::watch::Channel;
use super::{Context, Response, Stream};
use crate::model::{Snapshot, Step, step};
use crate::names::Name;
use crate::response::Named;
use crate::time::{MILLISECOND, Micros, SECOND};

const FIRST_REMINDER: Micros = 100 * MILLISECOND;
/// Well within the 15 seconds that Envoy waits by default.
const LONGEST_REMINDER: Micros = 5 * SECOND;

/// A warming cluster subscribes to its secrets and filters only once it has hosts, by EDS or by DNS. No request need
/// show when that is, so they are sent again, at growing intervals, until the clusters are warm.
#[derive(Clone, Copy)]
pub struct Reminder {
    pub at: Micros,
    interval: Micros,
}

impl Reminder {
    pub fn first(now: Micros) -> Reminder {
        Reminder { at: now + FIRST_REMINDER, interval: FIRST_REMINDER }
    }
}

/// The kinds that are delivered in the same step as `kind`, and before it.
fn preceding(kind: Kind) -> impl Iterator<Item = Kind> {
    let is_route = |kind| step(kind) == Step::Routes;
    Kind::ALL.into_iter().filter(move |other| is_route(kind) && is_route(*other) && *other < kind)
}

/// When anything that can name a resource of `kind` last changed. A response carries at least this revision, which
/// tells the next replica whether the proxy had it after that change or before.
pub fn named_at(kind: Kind, snapshot: &Snapshot) -> u64 {
    preceding(kind).map(|other| snapshot.table(other).revision).max().unwrap_or(0)
}

/// What may have been subscribed to anew since a proxy accepted resources of `kind` at revision `seen`.
pub fn named_since(kind: Kind, seen: u64, snapshot: &Snapshot) -> Named {
    let mut named = Named::default();
    for other in preceding(kind) {
        let table = snapshot.table(other);
        let is_resent =
            named.covers_all(other) || (other == Kind::Route && named.of(other).next().is_some());
        if is_resent || table.revision > seen {
            let new = table.entries().filter(|entry| is_resent || entry.revision > seen);
            new.for_each(|entry| named.add(other, entry));
        }
    }
    named
}

impl Stream {
    /// Makes the other channels owe what the last response of channel `index` names. Returns those of them that
    /// have had their turn in this poll.
    pub(super) fn owe_named(&mut self, index: usize, named: &Named, now: Micros) -> Vec<usize> {
        let (sender, judged) = (self.channels[index].kind, self.channels[index].judged());
        let mut passed = Vec::new();
        for (position, channel) in self.channels.iter_mut().enumerate() {
            if channel.owe_again(named, judged) && position <= index {
                passed.push(position);
            }
        }
        if sender == Kind::Cluster && named.names.iter().any(|to| to.0 != Kind::Endpoints) {
            self.reminder = Some(Reminder::first(now));
        }
        passed
    }

    /// A returning proxy may ask for a kind only after the response that names some of it has left.
    pub(super) fn owe_named_in_flight(&mut self, index: usize) {
        let channels = self.channels.iter();
        let in_flight: Vec<_> = channels.flat_map(|it| it.unanswered().cloned()).collect();
        for summary in in_flight {
            self.channels[index].owe_again(&summary.named, 0);
        }
    }

    /// Whether Envoy has asked for routes or filters, or is about to, that it has yet to be sent. Behind the next
    /// clusters they could wait for longer than a listener does.
    pub(super) fn may_have_warming_listeners(&self) -> bool {
        let is_unasked = |(kind, name): &(Kind, Name)| {
            step(*kind) == Step::Routes
                && self.channel(*kind).is_none_or(|channel| !channel.subscription.covers(name))
        };
        let waits = |channel: &Channel| {
            (channel.asked && !channel.is_idle())
                || channel.unanswered().flat_map(|it| &it.named.names).any(is_unasked)
        };
        self.warm
            && self.is_envoy()
            && self.only.is_none()
            && self.channels.iter().filter(|it| step(it.kind) == Step::Routes).any(waits)
    }

    /// The secrets and filters that clusters may be warming on.
    fn awaited_by_clusters(&self, now: Micros) -> Named {
        let (mut named, clusters) = (Named::default(), self.channel(Kind::Cluster));
        // A starting Envoy answers clusters at once, and shows that they are warm by asking for listeners.
        let is_arriving = self.lacks_clusters() || self.channel(Kind::Listener).is_none();
        let may_warm = is_arriving && self.is_envoy() && now < self.patience_ends();
        let is_awaited = |to: &&(Kind, Name)| matches!(to.0, Kind::Secret | Kind::Extension);
        if let Some(goal) = self.goal.as_ref().filter(|_| may_warm && self.only.is_none()) {
            let earlier = goal.snapshot.past().of_kind(Kind::Cluster).map(|it| &it.entry);
            let all = goal.snapshot.table(Kind::Cluster).entries().chain(earlier);
            named
                .names
                .extend(all.flat_map(|it| &it.content.references).filter(is_awaited).cloned());
        }
        let unanswered = clusters.into_iter().flat_map(Channel::unanswered);
        named.names.extend(unanswered.flat_map(|it| &it.named.names).filter(is_awaited).cloned());
        named
    }

    pub(super) fn remind(&mut self, now: Micros) {
        let Some(due) = self.reminder.take_if(|reminder| reminder.at <= now) else { return };
        let mut awaited = self.awaited_by_clusters(now);
        if awaited.names.is_empty() {
            return;
        }
        let interval = (due.interval * 2).min(LONGEST_REMINDER);
        self.reminder = Some(Reminder { at: now + interval, interval });
        // Nothing piles up for a proxy that does not answer, and what it rejected is not tried in a loop.
        awaited.names.retain(|(kind, name)| {
            self.channel(*kind).is_some_and(|it| !it.is_in_flight() && !it.is_in_doubt(name))
        });
        let judged = self.channel(Kind::Cluster).map_or(0, Channel::judged);
        self.channels.iter_mut().for_each(|channel| _ = channel.owe_again(&awaited, judged));
    }

    /// Filters wait for the clusters' ACK, except those of the clusters themselves: that ACK waits for them.
    pub(super) fn send_filters_of_clusters(
        &mut self,
        index: usize,
        cx: &Context<'_>,
        out: &mut Vec<Response>,
    ) {
        if self.channels[index].owed.is_empty() {
            return;
        }
        let awaited = self.awaited_by_clusters(cx.now.at);
        let Some(goal) = &self.goal else { return };
        self.channels[index].send_ahead(awaited.of(Kind::Extension), self.mode, goal, cx, out);
    }
}
