//! What one proxy compiles to, and the limit on the memory of all snapshots.

use std::collections::HashSet;

use chancery_proto::{Kind, Resource};

use crate::conflicts::{self, Shadowed, Taken};
use crate::generate::{Generated, Generator, Snapshot};
use crate::model::Proxy;
use crate::objects::ObjectId;
use crate::status::Condition;

pub struct Built {
    pub generated: Generated,
    pub shadowed: Vec<Shadowed>,
    pub taken: Vec<Taken>,
    pub faults: Vec<(ObjectId, Condition)>,
}

impl Built {
    pub fn new(generator: &mut Generator, proxy: &Proxy) -> Built {
        Built {
            generated: generator.generate(proxy),
            shadowed: conflicts::find_shadowed(proxy),
            taken: conflicts::find_taken(proxy),
            faults: proxy.faults.clone(),
        }
    }
}

/// The memory that is left for snapshots.
pub struct MemoryBudget {
    pub bytes: u64,
    /// The snapshots and the route tables that have been counted, by address.
    counted: HashSet<usize>,
}

impl MemoryBudget {
    pub fn new(bytes: u64) -> MemoryBudget {
        MemoryBudget { bytes, counted: HashSet::new() }
    }

    /// Only the bodies of route tables count. Other bodies are shared, and grow no faster than the objects do. A
    /// snapshot that another role has already costs only its revisions.
    pub fn take(&mut self, snapshot: &Snapshot) -> Option<()> {
        let cost = if self.counted.insert(std::ptr::from_ref(snapshot).addr()) {
            let cost = |resource: &Resource| {
                let is_new = resource.kind == Kind::Route
                    && self.counted.insert(resource.body.as_ptr().addr());
                300 + 64 * resource.references.len()
                    + if is_new { 3 * resource.body.len() } else { 0 }
            };
            snapshot.resources.iter().map(cost).sum()
        } else {
            32 * snapshot.resources.len()
        };
        self.bytes = self.bytes.checked_sub(cost as u64)?;
        Some(())
    }
}
