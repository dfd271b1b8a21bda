//! What streams share, so that a fleet costs one computation and one copy of each thing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::encoded::Plan;
use super::interner::Interner;
use crate::model::{Regional, Table};
use crate::subscription::Subscription;

const SHARDS: usize = 8;
/// Each shard keeps two generations of at most this, plus one response: 128 MiB in all.
const GENERATION_BYTES: usize = 8 << 20;
/// What an entry costs beside its frame, so that empty plans are bounded too.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Shared {
    pub subscriptions: Interner<Subscription>,
    pub tables: Interner<Table>,
    pub regions: Interner<Regional>,
    plans: [Mutex<Generations>; SHARDS],
    nonce: AtomicU64,
}

#[derive(Default)]
struct Generations {
    young: HashMap<u64, Option<Arc<Plan>>>,
    old: HashMap<u64, Option<Arc<Plan>>>,
    young_bytes: usize,
}

impl Generations {
    fn insert(&mut self, key: u64, plan: Option<Arc<Plan>>) {
        if self.young_bytes > GENERATION_BYTES {
            self.age();
        }
        self.young_bytes += ENTRY_BYTES + plan.as_ref().map_or(0, |plan| plan.frame.len());
        self.young.insert(key, plan);
    }

    fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
        self.young_bytes = 0;
    }
}

impl Shared {
    pub fn next_nonce(&self) -> u64 {
        self.nonce.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The plan remembered under `key`, else what `build` makes. `None` means that there is nothing to send.
    pub fn plan(&self, key: u64, build: impl FnOnce() -> Option<Plan>) -> Option<Arc<Plan>> {
        let shard = &self.plans[key as usize % SHARDS];
        {
            let mut generations = shard.lock();
            if let Some(plan) = generations.young.get(&key) {
                return plan.clone();
            }
            if let Some(plan) = generations.old.remove(&key) {
                generations.insert(key, plan.clone());
                return plan;
            }
        }
        // Built outside the lock: a huge response must not hold up streams that need another.
        let plan = build().map(Arc::new);
        shard.lock().insert(key, plan.clone());
        plan
    }

    /// Forgets the plans that nobody has needed since the last call but one.
    pub fn age(&self) {
        self.plans.iter().for_each(|shard| shard.lock().age());
    }
}
