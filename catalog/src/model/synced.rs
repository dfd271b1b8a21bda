//! The result of a sync.

use chancery_api::manifests::UnacceptedObject;
use chancery_api::sync::{SyncAction, SyncChange, SyncCounts, SyncRollout};
use chancery_proto::Diff;
use serde::{Deserialize, Serialize, Serializer};

/// A stored reply has this many of each list, so that it does not grow with the fleet.
const MAX_STORED: usize = 100;
const MAX_AUDITED: usize = 1000;

/// Its JSON is a stored format, but for what only a dry run has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub counts: SyncCounts,
    #[serde(serialize_with = "first_few")]
    pub changes: Vec<SyncChange>,
    pub indirect: usize,
    #[serde(skip)]
    pub indirect_diff: Diff,
    pub unaccepted: Vec<UnacceptedObject>,
    /// Of compiled snapshots, where they hold the owner's objects.
    #[serde(serialize_with = "first_few")]
    pub rollouts: Vec<SyncRollout>,
    #[serde(serialize_with = "first_few")]
    pub undone: Vec<String>,
}

fn first_few<T: Serialize, S: Serializer>(all: &[T], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.iter().take(MAX_STORED))
}

impl Report {
    /// `None` counts as unchanged.
    pub fn add(&mut self, change: Option<SyncChange>) {
        use SyncAction::*;
        let SyncCounts { created, changed, adopted, deleted, stale, unchanged } = &mut self.counts;
        let Some(change) = change else { return *unchanged += 1 };
        let counts = [
            (Created, created),
            (Changed, changed),
            (Adopted, adopted),
            (Deleted, deleted),
            (Stale, stale),
        ];
        for (action, count) in counts {
            *count += usize::from(change.action == action);
        }
        self.changes.push(change);
    }

    /// The changes that are carried out.
    pub fn effective(&self) -> impl Iterator<Item = &SyncChange> {
        self.changes.iter().filter(|change| change.action != SyncAction::Stale)
    }

    pub fn audited(&self) -> Vec<SyncChange> {
        self.effective().take(MAX_AUDITED).cloned().collect()
    }
}
