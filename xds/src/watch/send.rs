//! Decides when a watch sends a response, and which resources go into it.

use std::sync::Arc;

use chancery_proto::Kind;

use super::context::{Context, Response};
use super::revisions::{emptied_at, named_at};
use super::state::{Channel, Flight};
use crate::model::{Entry, Holding, Step, Table, Target, is_listed_whole, step};
use crate::names::Name;
use crate::response::{Order, Owed, Plan, Shared, Summary, heartbeat};
use crate::time::{MILLISECOND, Micros, micros};
use crate::version;
use crate::wire::methods::Mode;

/// A proxy that does not answer still gets its endpoints this often.
const LEAF_PATIENCE: Micros = 500 * MILLISECOND;
const MAX_FLIGHTS: usize = 8;
const MIN_HEARTBEAT: Micros = 100 * MILLISECOND;

/// Sends what the proxy lacks, if the flow allows, and says what that was.
pub fn advance(
    channel: &mut Channel,
    mode: Mode,
    goal: &Target,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) -> Option<Arc<Summary>> {
    let mut summary = None;
    if !channel.is_idle() {
        if channel.holds_unknown_clusters || opens_at(channel).is_none_or(|at| at > cx.now.at) {
            return None;
        }
        summary = send_changes(channel, mode, goal, cx, out);
    }
    channel.reached = goal.revision();
    channel.cause = None;
    if channel.flights.is_empty()
        && channel.rejection.is_none()
        && !Arc::ptr_eq(&channel.accepted, &channel.sent.table)
    {
        channel.accepted = channel.sent.table.clone();
    }
    summary
}

/// When the next response may go. One of a kind is outstanding: two sent to a warming Envoy get one reply, with
/// the first's error on the second's nonce, and changes are better merged here than queued in a slow proxy.
fn opens_at(channel: &Channel) -> Option<Micros> {
    let Some(last) = channel.flights.last().filter(|_| !channel.asked) else { return Some(0) };
    let at = if channel.owed.is_empty() { last.sent_at + LEAF_PATIENCE } else { 0 };
    (step(channel.kind) == Step::Leaves).then_some(at)
}

pub fn deadlines(channel: &Channel) -> [Option<Micros>; 2] {
    [channel.beat_at, opens_at(channel).filter(|at| *at > 0 && !channel.is_sent())]
}

fn send_changes(
    channel: &mut Channel,
    mode: Mode,
    goal: &Target,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) -> Option<Arc<Summary>> {
    let mut owed = std::mem::take(&mut channel.owed);
    // Envoy stops at the first bad assignment or secret, so one that is still bad must not ride with good ones.
    let mut retry_apart = Owed::default();
    if let Some(rejection) =
        channel.rejection.as_ref().filter(|_| step(channel.kind) == Step::Leaves)
    {
        let doubted = rejection.doubt.iter().filter(|name| owed.names.remove(name));
        retry_apart.names = doubted.cloned().collect();
    }
    let mut plan = build_response(channel, mode, goal, &channel.desired, &owed, cx.shared);
    let moves = |name| {
        channel.sent.get(name).map(|it| it.hash()) != channel.desired.get(name).map(|it| it.hash())
    };
    let may_be_mended =
        channel.rejection.as_ref().is_some_and(|rejection| rejection.doubt.iter().any(moves));
    channel.forget_doubts(|channel, name| match channel.desired.get(name) {
        Some(entry) => entry.content.body.is_some(),
        None => mode == Mode::Delta || is_listed_whole(channel.kind),
    });

    // What was rejected is tried again when something changes, and only then: resending on a NACK would loop.
    match &channel.rejection {
        Some(rejection)
            if step(channel.kind) != Step::Leaves && (may_be_mended || plan.is_some()) =>
        {
            owed.names.extend(rejection.doubt.iter().cloned());
            plan = build_response(channel, mode, goal, &channel.desired, &owed, cx.shared);
        }
        Some(rejection) if may_be_mended => {
            retry_apart.names.extend(rejection.doubt.iter().cloned())
        }
        _ => {}
    }
    if let Some(plan) = plan.as_ref().filter(|_| !retry_apart.is_empty()) {
        plan.summary.names.iter().for_each(|name| _ = retry_apart.names.remove(name));
    }

    channel.sent = channel.desired.clone();
    channel.asked = false;
    if let Some(plan) = &plan {
        launch(channel, plan, cx, out);
    }
    if !retry_apart.is_empty()
        && let Some(retry) =
            build_response(channel, mode, goal, &channel.sent, &retry_apart, cx.shared)
    {
        launch(channel, &retry, cx, out);
    }
    plan.map(|plan| plan.summary.clone())
}

/// Sends those of `names` that are owed, while the channel's other changes have to wait.
pub fn send_ahead<'a>(
    channel: &mut Channel,
    names: impl Iterator<Item = &'a Name>,
    mode: Mode,
    goal: &Target,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) {
    if std::mem::take(&mut channel.owed.everything) {
        channel.owed.names.extend(channel.subscription.names.iter().cloned());
    }
    let names = names.filter(|name| channel.owed.names.remove(name)).cloned().collect();
    let owed = Owed { everything: false, names };
    if owed.is_empty() {
        return;
    }
    let mut table = Table::clone(&channel.sent.table);
    owed.names.iter().filter_map(|name| channel.desired.get(name)).for_each(|it| table.insert(it));
    let to = Holding { table: Arc::new(table), live: None };
    let plan = build_response(channel, mode, goal, &to, &owed, cx.shared);
    channel.sent = to;
    if let Some(plan) = plan {
        launch(channel, &plan, cx, out);
    }
}

/// Renews TTLs three times in the shortest of them.
pub fn beat(
    channel: &mut Channel,
    mode: Mode,
    goal: &Target,
    cx: &Context<'_>,
    out: &mut Vec<Response>,
) {
    if !channel.sent.table.has_ttl() || channel.last_nonce == 0 {
        channel.beat_at = None;
        return;
    }
    let table = channel.sent.table.clone();
    let entries: Vec<&Entry> =
        table.with_ttl().filter(|entry| channel.subscription.covers(entry.name())).collect();
    let period =
        entries.iter().filter_map(|entry| entry.content.ttl).min().map(|ttl| micros(ttl) / 3);
    let next = period.map(|period| cx.now.at.saturating_add(period.max(MIN_HEARTBEAT)));
    let due = channel.beat_at.is_some_and(|at| at <= cx.now.at);
    channel.beat_at =
        if due { next } else { next.map(|next| channel.beat_at.map_or(next, |at| at.min(next))) };
    if !due || entries.is_empty() {
        return;
    }

    // In state of the world Envoy drops a heartbeat before it looks at the TTL, so there the body is sent again.
    if mode == Mode::Delta && channel.flights.is_empty() && channel.rejection.is_none() {
        let plan = heartbeat(channel.kind, goal.epoch, channel.shown, &entries, cx.shared);
        launch(channel, &plan, cx, out);
    } else if channel.flights.is_empty() || step(channel.kind) == Step::Leaves {
        let sound =
            entries.iter().map(|entry| entry.name()).filter(|name| !channel.is_in_doubt(name));
        let owed = Owed { everything: false, names: sound.cloned().collect() };
        if let Some(plan) = build_response(channel, mode, goal, &channel.sent, &owed, cx.shared) {
            launch(channel, &plan, cx, out);
        }
    }
}

fn build_response(
    channel: &Channel,
    mode: Mode,
    goal: &Target,
    to: &Holding,
    owed: &Owed,
    shared: &Shared,
) -> Option<Arc<Plan>> {
    let at_least = match (mode, channel.kind) {
        (Mode::Delta, Kind::Cluster) => emptied_at(&goal.snapshot),
        (_, kind) => named_at(kind, &goal.snapshot),
    };
    let revision = to.revision().max(goal.floor).max(at_least);
    let retiring = match (mode, channel.kind) {
        (Mode::Sotw, Kind::Cluster) => version::tags(channel.kept.values().map(|kept| &kept.entry)),
        _ => Vec::new(),
    };
    let order = Order {
        kind: channel.kind,
        mode,
        epoch: goal.epoch,
        revision,
        subscription: &channel.subscription,
        from: &channel.sent,
        to,
        owed,
        holds_unknown_hosts: channel.holds_unknown_hosts,
        restamp: mode == Mode::Delta && revision > channel.shown,
        retiring: &retiring,
    };
    order.plan(shared, channel.last_nonce)
}

fn launch(channel: &mut Channel, plan: &Plan, cx: &Context<'_>, out: &mut Vec<Response>) {
    if channel.flights.len() == MAX_FLIGHTS {
        let forgotten = channel.flights.remove(0);
        channel.flights[0].before = channel.flights[0].before.min(forgotten.before);
    }
    let cause = channel.cause.take();
    let (summary, table) = (plan.summary.clone(), channel.sent.table.clone());
    channel.flights.reserve_exact(1);
    channel.flights.push(Flight {
        summary,
        table,
        before: channel.reached,
        sent_at: cx.now.at,
        cause,
    });
    channel.last_nonce = plan.summary.nonce;
    channel.shown = channel.shown.max(plan.summary.version.position.revision);
    out.push(Response { kind: channel.kind, frame: plan.frame.clone(), cause });
}
