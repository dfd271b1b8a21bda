//! The discovery streams that are open on this replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::RwLock;

use super::handle::StreamHandle;
use super::node_index::NodeIndex;
use crate::admission::{Backlog, Changes, Dismissal, Lane};
use crate::balance::{Load, Pool};
use crate::names::Name;
use crate::wire::Node;

/// Bounds the regions in a `Load`, because clients choose their names and it is sent to the other replicas.
const MAX_HOMES: usize = 64;

#[derive(Default)]
pub struct OpenStreams(RwLock<Indexes>);

#[derive(Default)]
struct Indexes {
    next_id: u64,
    /// Oldest first.
    all: BTreeMap<u64, Arc<StreamHandle>>,
    by_node: NodeIndex<StreamHandle>,
}

impl OpenStreams {
    /// Returns the stream's id.
    pub fn add(&self, handle: &Arc<StreamHandle>) -> u64 {
        let mut indexes = self.0.write();
        indexes.next_id += 1;
        let id = indexes.next_id;
        indexes.all.insert(id, handle.clone());
        id
    }

    /// From here on the stream gets turns. It must read the world after this call, or it could miss a change.
    pub fn set_node(&self, id: u64, handle: &Arc<StreamHandle>, node: &Node) {
        self.0.write().by_node.insert(id, node, handle);
    }

    pub fn remove(&self, id: u64, node: Option<&Node>) {
        let mut indexes = self.0.write();
        indexes.all.remove(&id);
        if let Some(node) = node {
            indexes.by_node.remove(id, node);
        }
    }

    pub fn count(&self) -> usize {
        self.0.read().all.len()
    }

    /// Oldest first.
    pub fn all(&self) -> Vec<Arc<StreamHandle>> {
        self.0.read().all.values().cloned().collect()
    }

    /// The streams whose node has `name` as its id or cluster.
    pub fn named(&self, name: &Name) -> Vec<Arc<StreamHandle>> {
        self.0.read().by_node.named(name).cloned().collect()
    }

    pub fn names_with_prefix(&self, prefix: &str) -> Vec<Name> {
        self.0.read().by_node.names_with_prefix(prefix)
    }

    /// Gives a turn in the partial lane to every stream that `changes` concern.
    pub fn fan_out(&self, changes: &Changes, backlog: &Backlog) {
        let indexes = self.0.read();
        for (name, at) in &changes.partial {
            let named = indexes.by_node.named(name);
            named.for_each(|handle| handle.turns.give(Lane::Partial, *at, backlog));
        }
        if let Some(at) = changes.everyone {
            indexes.all.values().for_each(|handle| handle.turns.give(Lane::Partial, at, backlog));
        }
    }

    /// Counts the streams by the region that they prefer.
    pub fn load(&self, serving: bool) -> Load {
        let mut load = Load { serving, ..Load::default() };
        for handle in self.0.read().all.values() {
            match handle.home.as_deref() {
                None => load.free += 1,
                Some(home) if let Some(count) = load.homed.get_mut(home) => *count += 1,
                Some(home) if load.homed.len() < MAX_HOMES => _ = load.homed.insert(home.into(), 1),
                Some(_) => {}
            }
        }
        load
    }

    /// Ends the oldest streams of the pool, so that a proxy which reconnects here is the last to be ended again.
    pub fn send_away(&self, pool: &Pool, count: usize) {
        let indexes = self.0.read();
        let chosen = indexes.all.values().filter(|handle| pool.holds(handle.home.as_deref()));
        chosen.take(count).for_each(|handle| handle.dismiss(Dismissal::Rebalancing));
    }
}
