//! The values that streams share, so that each is computed once and held once for a whole fleet.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use chancery_map::Interner;
use parking_lot::Mutex;

use super::encoded::EncodedResponse;
use crate::model::{RegionPreference, Table};
use crate::subscription::Subscription;

const SHARDS: usize = 8;
/// Each shard keeps two generations of at most this size, plus one response. That makes 128 MiB in all.
const GENERATION_BYTES: usize = 8 << 20;
/// How much of a generation may be responses that only one stream has asked for, plus one response. In a fleet with a
/// snapshot for each proxy, that is most of them.
const UNPROVEN_BYTES: usize = 256 << 10;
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

enum Cached {
    /// One stream has asked for it, and there was no room to keep it.
    Seen,
    /// One stream has asked for it.
    Unproven(Option<Arc<EncodedResponse>>),
    Shared(Option<Arc<EncodedResponse>>),
}

fn frame_bytes(encoded: &Option<Arc<EncodedResponse>>) -> usize {
    encoded.as_ref().map_or(0, |encoded| encoded.frame.len())
}

#[derive(Default)]
struct Generations {
    young: HashMap<u64, Cached>,
    old: HashMap<u64, Cached>,
    young_bytes: usize,
    unproven_bytes: usize,
}

impl Generations {
    /// Counts one more stream that asks for the response, and returns it if it is kept.
    fn get(&mut self, key: u64) -> Option<Option<Arc<EncodedResponse>>> {
        match self.young.get(&key) {
            Some(Cached::Shared(encoded)) => Some(encoded.clone()),
            Some(Cached::Unproven(encoded)) => {
                let encoded = encoded.clone();
                self.unproven_bytes -= frame_bytes(&encoded);
                self.young.insert(key, Cached::Shared(encoded.clone()));
                Some(encoded)
            }
            Some(Cached::Seen) => None,
            None => {
                let (Cached::Unproven(encoded) | Cached::Shared(encoded)) = self.old.get(&key)?
                else {
                    return None;
                };
                let encoded = encoded.clone();
                self.insert(key, encoded.clone());
                Some(encoded)
            }
        }
    }

    fn insert(&mut self, key: u64, encoded: Option<Arc<EncodedResponse>>) {
        let is_known = self.old.remove(&key).is_some() || self.young.contains_key(&key);
        if self.young_bytes > GENERATION_BYTES {
            self.age();
        }
        let (bytes, cached) = if is_known {
            (frame_bytes(&encoded), Cached::Shared(encoded))
        } else if self.unproven_bytes < UNPROVEN_BYTES {
            self.unproven_bytes += frame_bytes(&encoded);
            (frame_bytes(&encoded), Cached::Unproven(encoded))
        } else {
            (0, Cached::Seen)
        };
        self.young_bytes += ENTRY_BYTES + bytes;
        if let Some(Cached::Unproven(replaced)) = self.young.insert(key, cached) {
            self.unproven_bytes -= frame_bytes(&replaced);
        }
    }

    fn age(&mut self) {
        self.old = std::mem::take(&mut self.young);
        (self.young_bytes, self.unproven_bytes) = (0, 0);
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
        if let Some(encoded) = shard.lock().get(key) {
            return encoded;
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

#[cfg(test)]
mod tests {
    use super::*;

    /// Asks for a response of 32 KiB, and returns whether it had to be built.
    fn is_built(caches: &Caches, key: u64) -> bool {
        let mut built = false;
        caches.response(key, || {
            built = true;
            Some(EncodedResponse { frame: vec![0; 32 << 10].into(), summary: Arc::default() })
        });
        built
    }

    #[test]
    fn shared_responses_are_built_once() {
        let caches = Caches::default();
        for key in 0..1000 {
            assert_eq!([(); 3].map(|()| is_built(&caches, key)), [true, false, false]);
        }
    }

    #[test]
    fn few_responses_are_kept_for_a_single_stream_and_none_is_built_three_times() {
        let caches = Caches::default();
        let round = || (0..1000).filter(|key| is_built(&caches, *key)).count();
        assert_eq!([round(), round(), round()], [1000, 1000 - 8 * SHARDS, 0]);
    }
}
