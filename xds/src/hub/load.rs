//! The hub's side of evening out proxies.

use std::sync::atomic::Ordering::Relaxed;

use super::{Dismissal, Hub};
use crate::balance::{Load, Pool};

/// Clients choose these names, and the other replicas are told them.
const MAX_HOMES: usize = 64;

impl Hub {
    /// Whether it serves, and its streams. The owner knows the rest.
    pub fn load(&self) -> Load {
        let mut load = Load { serving: self.serving.load(Relaxed), ..Load::default() };
        for link in self.links.read().all.values() {
            match link.home.as_deref() {
                None => load.free += 1,
                Some(home) => {
                    if let Some(count) = load.homed.get_mut(home) {
                        *count += 1;
                    } else if load.homed.len() < MAX_HOMES {
                        load.homed.insert(home.to_owned(), 1);
                    }
                }
            }
        }
        load
    }

    /// Ends the oldest streams of the pool, so that one which comes straight back is the last to go again.
    pub fn send_away(&self, pool: &Pool, count: usize) {
        let links = self.links.read();
        let chosen = links.all.values().filter(|link| pool.holds(link.home.as_deref()));
        chosen.take(count).for_each(|link| link.dismiss(Dismissal::Rebalancing));
    }
}
