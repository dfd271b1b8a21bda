//! The values that streams share, so that each is computed once and held once for a whole fleet.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::encoded::EncodedResponse;
use crate::model::{RegionPreference, Table};
use crate::subscription::Subscription;

const SHARDS: usize = 8;
/// Each shard keeps two generations of at most this size, plus one response. That makes 128 MiB in all.
const GENERATION_BYTES: usize = 8 << 20;
/// The cost of an entry apart from its frame. It bounds the number of entries that have nothing to send.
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

    /// Returns the response cached under `key`, or caches the result of `build`. `None` means that there is nothing to
    /// send.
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
        // The lock is released here, so that building a huge response does not block streams that need another.
        let encoded = build().map(Arc::new);
        shard.lock().insert(key, encoded.clone());
        encoded
    }

    /// Drops the responses that have not been used since the previous call.
    pub fn age(&self) {
        self.responses.iter().for_each(|shard| shard.lock().age());
    }
}

/// Lets streams share one copy of equal values. It holds weak references, so a value is freed with its last user.
pub struct Interner<T>(Mutex<Interned<T>>);

struct Interned<T> {
    values: HashMap<u64, Weak<T>>,
    sweep_at: usize,
}

impl<T> Default for Interner<T> {
    fn default() -> Self {
        Interner(Mutex::new(Interned { values: HashMap::new(), sweep_at: 0 }))
    }
}

impl<T> Interner<T> {
    pub fn get(&self, id: u64) -> Option<Arc<T>> {
        self.0.lock().values.get(&id)?.upgrade()
    }

    pub fn intern(&self, id: u64, build: impl FnOnce() -> T) -> Arc<T> {
        if let Some(value) = self.get(id) {
            return value;
        }
        let value = Arc::new(build());
        let mut interned = self.0.lock();
        if interned.values.len() >= interned.sweep_at {
            interned.values.retain(|_, value| value.strong_count() > 0);
            interned.sweep_at = interned.values.len() * 2 + 64;
        }
        interned.values.insert(id, Arc::downgrade(&value));
        value
    }
}
