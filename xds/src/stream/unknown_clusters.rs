//! Keeps the clusters of a state-of-the-world Envoy whose version is unknown, as after a restore.
//!
//! Their names come from the assignments that the proxy subscribes to. Each gets a placeholder until it has retired.

use chancery_proto::Kind;

use super::state::Stream;
use crate::time::{MILLISECOND, Micros};
use crate::watch::{Context, stand_in};

/// Envoy asks for all that it holds at once, so this passes only if it has neither assignments nor listeners.
const PATIENCE: Micros = 500 * MILLISECOND;
const MAX_STAND_INS: usize = 10_000;

/// Until when the clusters wait for the proxy to name its assignments.
pub fn awaits_assignments(stream: &Stream) -> Option<Micros> {
    stream.channel(Kind::Cluster).filter(|it| it.holds_unknown_clusters)?;
    Some(stream.opened + PATIENCE)
}

pub fn keep_unknown_clusters(stream: &mut Stream, cx: &Context<'_>) {
    let Some(until) = awaits_assignments(stream) else { return };
    let applies = stream.only.is_none() && stream.is_envoy();
    let assignments = stream.channel(Kind::Endpoints).map(|it| it.subscription.clone());
    if applies
        && assignments.is_none()
        && stream.channel(Kind::Listener).is_none()
        && cx.now.at < until
    {
        return;
    }
    let clusters = stream.channels.iter_mut().find(|it| it.kind == Kind::Cluster);
    let (Some(goal), Some(clusters)) = (&stream.goal, clusters) else { return };
    clusters.holds_unknown_clusters = false;
    let base = clusters.base.clone();
    let names = assignments.iter().filter(|_| applies).flat_map(|it| it.names.iter());
    let unknown = names.filter(|name| !base.contains(name) && !goal.snapshot.wanted.contains(name));
    for name in unknown.take(MAX_STAND_INS) {
        clusters.keep(stand_in(name), goal, false, cx);
    }
    clusters.compose(cx.shared);
    stream.look_at_retiring(cx.now.at);
}
