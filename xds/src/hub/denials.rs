//! The nodes that were lately refused for their certificate. Their streams end before anything else records them.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::diagnosis::Denial;
use crate::time::{Micros, SECOND, age_ms};
use crate::wire::Node;

const MAX_DENIALS: usize = 1024;
/// A refused proxy tries again well within this time.
const KEPT_FOR: Micros = 600 * SECOND;

/// The id, the cluster and the time of each node's last refusal, oldest first.
#[derive(Default)]
pub struct Denials(Mutex<VecDeque<(String, String, Micros)>>);

impl Denials {
    pub fn note(&self, node: &Node, now: Micros) {
        let mut denials = self.0.lock();
        denials.retain(|(id, cluster, _)| *id != node.id || *cluster != node.cluster);
        if denials.len() == MAX_DENIALS {
            denials.pop_front();
        }
        denials.push_back((node.id.clone(), node.cluster.clone(), now));
    }

    /// Newest first.
    pub fn of(&self, id: &str, now: Micros) -> Vec<Denial> {
        let denials = self.0.lock();
        let recent = denials.iter().rev().filter(|(it, _, at)| it == id && now < at + KEPT_FOR);
        recent
            .map(|(_, cluster, at)| Denial { cluster: cluster.clone(), ago_ms: age_ms(*at, now) })
            .collect()
    }
}
