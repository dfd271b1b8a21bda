//! A version that is released in waves, so that one snapshot serves two.
//!
//! Streams know nothing of waves. A proxy that no wave has reached is one that lags, and each wave gets the version as
//! if it had been written when that wave opened. So every proxy sees one line of history, in which a revision is the
//! time at which content became its own target.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Snapshot, Target, World};
use crate::wire::Node;

/// Stands for every process of a node id in a wave's list. Lists are stored, so this never changes.
pub fn proxy_key(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

/// The proxies that a wave takes, of those that no earlier one has.
#[derive(Clone, Debug)]
pub enum Cohort {
    /// By [`proxy_key`] or the key of one [process](crate::process), sorted.
    Listed(Vec<u64>),
    Region(String),
    Everyone,
}

impl Cohort {
    fn covers(&self, key: u64, region: &str) -> bool {
        match self {
            Cohort::Listed(keys) => keys.binary_search(&key).is_ok(),
            Cohort::Region(name) => name == region,
            Cohort::Everyone => true,
        }
    }
}

/// Which side of a rollout a snapshot is.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Side {
    /// The revision that wrote the staged version; 0 without one.
    pub staged: u64,
    /// It is the last good version.
    pub held_back: bool,
    /// The wave that gets it, from 1, until the rollout is over.
    pub on_trial: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Staging {
    waves: Vec<(Cohort, Arc<Snapshot>)>,
    last_good: Option<Arc<Snapshot>>,
}

impl Snapshot {
    /// Gives this version only to `waves`, each with the revision that opened it, and `last_good` to all others.
    /// Without that the rollout is over, and the waves only say since when each proxy has had the version.
    /// What is staged is all that was written past revision `after`.
    pub fn staged(
        mut self,
        after: u64,
        waves: Vec<(Cohort, u64)>,
        last_good: Option<Snapshot>,
    ) -> Snapshot {
        let side = Side { staged: self.revision, ..Side::default() };
        let wave = |(index, (cohort, opened)): (usize, (Cohort, u64))| {
            let mut snapshot = self.as_if_written_at(opened, after);
            snapshot.side = Side { on_trial: last_good.is_some().then_some(index + 1), ..side };
            (cohort, Arc::new(snapshot))
        };
        let waves = waves.into_iter().enumerate().map(wave).collect();
        let last_good = last_good.map(|mut snapshot| {
            snapshot.side = Side { held_back: true, ..side };
            Arc::new(snapshot)
        });
        self.staging = Some(Box::new(Staging { waves, last_good }));
        self
    }

    /// What one proxy gets of it.
    pub(crate) fn for_proxy<'a>(self: &'a Arc<Self>, id: &str, region: &str) -> &'a Arc<Snapshot> {
        let Some(staging) = &self.staging else { return self };
        let key = proxy_key(id);
        let wave = staging.waves.iter().find(|(cohort, _)| cohort.covers(key, region));
        wave.map(|(_, snapshot)| snapshot).or(staging.last_good.as_ref()).unwrap_or(self)
    }
}

impl World {
    /// What one process is to hold. `claimed` is the revision of a wave whose version it came with, or 0.
    pub(crate) fn target_of(&self, node: &Node, process: u64, claimed: u64) -> Option<Target> {
        let mut target = self.target(node)?;
        if target.snapshot.side.staged > 0 {
            let key = proxy_key(&node.id);
            let takes_it = |(cohort, snapshot): &&(Cohort, Arc<Snapshot>)| {
                // A wave that was skipped has the revision of the next.
                let has_listed = matches!(cohort, Cohort::Listed(keys) if !keys.is_empty());
                [key, process].iter().any(|key| cohort.covers(*key, node.region()))
                    || (has_listed && snapshot.revision == claimed)
            };
            if let Some((_, snapshot)) = self.waves(node).iter().find(takes_it) {
                target.snapshot = snapshot.clone();
            }
        }
        Some(target)
    }

    /// The revisions that opened the waves of the node's snapshot.
    pub(crate) fn wave_revisions(&self, node: &Node) -> Vec<u64> {
        self.waves(node).iter().map(|(_, snapshot)| snapshot.revision).collect()
    }

    fn waves(&self, node: &Node) -> &[(Cohort, Arc<Snapshot>)] {
        let snapshot =
            [&node.id, &node.cluster].into_iter().find_map(|it| self.snapshots.get(&**it));
        snapshot.and_then(|it| it.staging.as_ref()).map_or(&[], |staging| &staging.waves)
    }
}

#[cfg(test)]
#[test]
fn the_key_of_a_proxy_is_fixed() {
    assert_eq!(proxy_key(""), 0x2d06_8005_38d3_94c2);
    assert_eq!(crate::process::of_connection("", 0x77_0000_0008), 0x2d06_8005_0000_0011);
}
