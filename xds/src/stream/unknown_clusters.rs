//! Keeps the clusters of a state-of-the-world Envoy whose version is unknown, as after a restore.
//!
//! Their names come from the assignments that the proxy subscribes to. Each gets a placeholder until it has retired.

use chancery_proto::Kind;

use super::state::Stream;
use crate::time::{MILLISECOND, Micros};
use crate::watch::{Context, placeholder_cluster};

/// Envoy sends all its first requests at once, so this runs out only if it has neither assignments nor listeners.
const ASSIGNMENTS_TIMEOUT: Micros = 500 * MILLISECOND;
const MAX_PLACEHOLDERS: usize = 10_000;

/// Until when CDS waits for the proxy to subscribe to its assignments.
pub fn assignments_deadline(stream: &Stream) -> Option<Micros> {
    stream.watch(Kind::Cluster).filter(|watch| watch.holds_unknown_clusters)?;
    Some(stream.opened + ASSIGNMENTS_TIMEOUT)
}

pub fn keep_unknown_clusters(stream: &mut Stream, cx: &Context<'_>) {
    let Some(until) = assignments_deadline(stream) else { return };
    let applies = stream.only_kind.is_none() && stream.is_envoy();
    let assignments = stream.watch(Kind::Endpoints).map(|watch| watch.subscription.clone());
    let has_subscribed = assignments.is_some() || stream.watch(Kind::Listener).is_some();
    if applies && !has_subscribed && cx.now.at < until {
        return;
    }
    let clusters = stream.watches.iter_mut().find(|watch| watch.kind == Kind::Cluster);
    let (Some(goal), Some(clusters)) = (&stream.goal, clusters) else { return };
    clusters.holds_unknown_clusters = false;
    let base = clusters.base.clone();
    let names =
        assignments.iter().filter(|_| applies).flat_map(|subscription| subscription.names.iter());
    let unknown =
        names.filter(|name| !base.contains(name) && !goal.snapshot.live_names.contains(name));
    for name in unknown.take(MAX_PLACEHOLDERS) {
        clusters.retire(placeholder_cluster(name), goal, false, cx);
    }
    clusters.compose(cx.caches);
    stream.schedule_sweep(cx.now.at);
}
