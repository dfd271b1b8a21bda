//! The result of a write of manifests.

use chancery_proto::Diff;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

/// Its JSON is a stored format, but for what only a dry run has.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub counts: Counts,
    pub objects: Vec<ObjectChange>,
    /// Sorted by name.
    pub snapshots: Vec<SnapshotChange>,
    /// How many live assignments changed.
    pub endpoints: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unaccepted: Vec<Unaccepted>,
    #[serde(skip)]
    pub endpoints_diff: Option<Diff>,
}

/// An object that is stored, and that is refused or serves nothing, as a whole or at one parent or listener.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = UnacceptedObject)]
pub struct Unaccepted {
    /// `KIND/NAMESPACE/NAME`.
    pub id: String,
    pub reason: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
#[schema(as = ObjectAction)]
pub enum Action {
    Created,
    Changed,
    Deleted,
    Unchanged,
    /// It was to be deleted, and did not exist.
    Absent,
}

/// How many of the objects met each fate.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[schema(as = ObjectCounts)]
pub struct Counts {
    pub created: usize,
    pub changed: usize,
    pub deleted: usize,
    pub unchanged: usize,
    pub absent: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ObjectChange {
    /// `KIND/NAMESPACE/NAME`.
    pub id: String,
    pub action: Action,
    /// In a dry run: the first 20 fields that would change, as `{path, old, new}`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schema(value_type = Vec<Object>)]
    pub fields: Vec<Value>,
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
