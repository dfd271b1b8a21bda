//! Keeps the clusters of a state-of-the-world Envoy whose version says nothing, as after a restore.
//!
//! Leaving a cluster out of a response deletes it under the routes that still use it, and its body is not known. But
//! Envoy keeps a cluster whose update fails, and applies the rest of the response. So a body that no Envoy takes stands
//! in for it until it retires. The names come from the assignments that the proxy asks for.

use chancery_proto::Kind;
use prost::Message;

use super::{Context, Stream};
use crate::model::Entry;
use crate::names::Name;
use crate::time::{MILLISECOND, Micros};

/// The type of a stand-in. Envoy names it in its log and in its answer.
const TYPE: &str = "chancery.keep_until_unused";
/// Envoy asks for all that it holds at once, so this passes only if it has neither assignments nor listeners.
const PATIENCE: Micros = 500 * MILLISECOND;
const MAX_STAND_INS: usize = 10_000;

#[derive(Message)]
struct Cluster {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(message, required, tag = "38")]
    cluster_type: ClusterType,
}

#[derive(Message)]
struct ClusterType {
    #[prost(string, tag = "1")]
    name: String,
}

fn stand_in(name: &Name) -> Entry {
    let cluster =
        Cluster { name: name.to_string(), cluster_type: ClusterType { name: TYPE.into() } };
    Entry::made_up(name, cluster.encode_to_vec().into())
}

/// Whether Envoy has refused nothing but stand-ins. It lists its errors with commas, and the last may be cut short.
pub fn explains(error: &str) -> bool {
    let is_cut = error.len() >= 4000;
    error.contains(TYPE) && error.rsplit(", ").skip(is_cut.into()).all(|it| it.contains(TYPE))
}

impl Stream {
    /// Until when the clusters wait for the proxy to name its assignments.
    pub(super) fn awaits_assignments(&self) -> Option<Micros> {
        self.channel(Kind::Cluster).filter(|it| it.holds_unknown_clusters)?;
        Some(self.opened + PATIENCE)
    }

    pub(super) fn keep_unknown_clusters(&mut self, cx: &Context<'_>) {
        let Some(until) = self.awaits_assignments() else { return };
        let applies = self.only.is_none() && self.is_envoy();
        let assignments = self.channel(Kind::Endpoints).map(|it| it.subscription.clone());
        if applies
            && assignments.is_none()
            && self.channel(Kind::Listener).is_none()
            && cx.now.at < until
        {
            return;
        }
        let clusters = self.channels.iter_mut().find(|it| it.kind == Kind::Cluster);
        let (Some(goal), Some(clusters)) = (&self.goal, clusters) else { return };
        clusters.holds_unknown_clusters = false;
        let base = clusters.base.clone();
        let names = assignments.iter().filter(|_| applies).flat_map(|it| it.names.iter());
        let unknown =
            names.filter(|name| !base.contains(name) && !goal.snapshot.wanted.contains(name));
        for name in unknown.take(MAX_STAND_INS) {
            clusters.keep(stand_in(name), goal, false, cx);
        }
        clusters.compose(cx.shared);
        self.look_at_retiring(cx.now.at);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_real_error_beside_the_expected_ones_is_a_rejection() {
        let ours = format!(
            "old: Didn't find a registered cluster factory implementation for name: '{TYPE}'"
        );
        assert!(explains(&ours) && explains(&format!("{ours}, {ours}")));
        assert!(explains(&[&*ours; 100].join(", ")[..4096]));
        assert!(!explains("new: bad") && !explains(&format!("{ours}, new: bad")) && !explains(""));
    }
}
