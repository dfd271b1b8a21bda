//! The result of a write of manifests.

use chancery_api::manifests::{ObjectChange, ObjectCounts, UnacceptedObject};
use chancery_proto::Diff;
use serde::{Deserialize, Serialize};

/// Its JSON is a stored format, but for what only a dry run has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub counts: ObjectCounts,
    pub objects: Vec<ObjectChange>,
    /// Sorted by name.
    pub snapshots: Vec<SnapshotChange>,
    /// How many live assignments changed.
    pub endpoints: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccepted: Vec<UnacceptedObject>,
    #[serde(skip)]
    pub endpoints_diff: Option<Diff>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SnapshotChange {
    pub name: String,
    pub version: u64,
    pub hash: String,
    /// False if it is concerned without getting a version: its endpoints changed, or nothing did.
    pub changed: bool,
    /// The version goes out in waves.
    pub staged: bool,
    /// Why the request's objects are not live there, although they are stored as they were.
    pub undone: Option<String>,
    #[serde(skip)]
    pub diff: Option<Diff>,
}
