//! The proxies that recently left a wave of a rollout. A proxy that crashes on the new version shows up here.

use std::collections::{BTreeMap, VecDeque};

use parking_lot::Mutex;

use super::handle::StreamHandle;
use crate::model::World;
use crate::names::Name;
use crate::stream::Stream;
use crate::time::{Micros, SECOND, age_ms};

const MAX_DEPARTURES: usize = 32_768;
const DEPARTURES_KEPT_FOR: Micros = 120 * SECOND;

/// Oldest first.
#[derive(Default)]
pub struct Departures(Mutex<VecDeque<Departure>>);

struct Departure {
    at: Micros,
    /// The snapshot, and the revision of its staged version.
    rollout: (Name, u64),
    /// The node id and the process key.
    proxy: (String, u64),
}

impl Departures {
    /// Call it for a stream that has ended and was not dismissed.
    pub fn note(&self, handle: &StreamHandle, stream: &Stream, world: &World, now: Micros) {
        let Some(node) = stream.node().filter(|_| stream.lasts_as_long_as_its_proxy()) else {
            return;
        };
        let target = handle.target(world, node);
        let Some(target) = target.filter(|target| target.snapshot.side.wave.is_some()) else {
            return;
        };
        let mut departures = self.0.lock();
        if departures.len() == MAX_DEPARTURES {
            departures.pop_front();
        }
        let rollout = (target.snapshot.name.clone(), target.snapshot.side.staged_revision);
        let proxy = (node.id.clone(), handle.process());
        departures.push_back(Departure { at: now, rollout, proxy });
    }

    /// How many milliseconds ago each process last left a rollout, by node id and process key.
    pub fn ages(
        &self,
        is_of_rollout: impl Fn(&(Name, u64)) -> bool,
        now: Micros,
    ) -> BTreeMap<(String, u64), u64> {
        let mut departures = self.0.lock();
        departures.retain(|departure| departure.at + DEPARTURES_KEPT_FOR > now);
        let left = departures.iter().filter(|departure| is_of_rollout(&departure.rollout));
        left.map(|departure| (departure.proxy.clone(), age_ms(departure.at, now))).collect()
    }
}
