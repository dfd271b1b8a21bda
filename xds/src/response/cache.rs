//! What streams share, so that a fleet costs one computation and one copy of each thing.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;

use super::encoded::EncodedResponse;
use super::interner::Interner;
use crate::model::{RegionPreference, Table};
use crate::subscription::Subscription;

const SHARDS: usize = 8;
/// Each shard keeps two generations of at most this, plus one response: 128 MiB in all.
const GENERATION_BYTES: usize = 8 << 20;
/// What an entry costs beside its frame, so that empty plans are bounded too.
const ENTRY_BYTES: usize = 256;

#[derive(Default)]
pub struct Caches {
    pub subscriptions: Interner<Subscription>,
    pub tables: Interner<Table>,
    pub regions: Interner<RegionPreference>,
    responses: [Mutex<Generations>; SHARDS],
    nonce: AtomicU64,
}

#[derive(Default)]
struct Generations {
    young: HashMap<u64, Option<Arc<EncodedResponse>>>,
    old: HashMap<u64, Option<Arc<EncodedResponse>>>,
    young_bytes: usize,
}

impl Generations {
    fn insert(&mut self, key: u64, encoded: Option<Arc<EncodedResponse>>) {
        if self.young_bytes > GENERATION_BYTES {
            self.age();
        }
        self.young_bytes += ENTRY_BYTES + encoded.as_ref().map_or(0, |encoded| encoded.frame.len());
        self.young.insert(key, encoded);
    }

    fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
        self.young_bytes = 0;
    }
}

impl Caches {
    pub fn next_nonce(&self) -> u64 {
        self.nonce.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// The plan remembered under `key`, else what `build` makes. `None` means that there is nothing to send.
    pub fn response(
        &self,
        key: u64,
        build: impl FnOnce() -> Option<EncodedResponse>,
    ) -> Option<Arc<EncodedResponse>> {
        let shard = &self.responses[key as usize % SHARDS];
        {
            let mut generations = shard.lock();
            if let Some(encoded) = generations.young.get(&key) {
                return encoded.clone();
            }
            if let Some(encoded) = generations.old.remove(&key) {
                generations.insert(key, encoded.clone());
                return encoded;
            }
        }
        // Built outside the lock: a huge response must not hold up streams that need another.
        let encoded = build().map(Arc::new);
        shard.lock().insert(key, encoded.clone());
        encoded
    }

    /// Forgets the plans that nobody has needed since the last call but one.
    pub fn age(&self) {
        self.responses.iter().for_each(|shard| shard.lock().age());
    }
}
