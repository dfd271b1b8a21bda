//! What a write of manifests is answered.

use std::collections::BTreeSet;

use chancery_proto::Diff;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::edits::Edited;

/// The reply is stored beside an idempotency key, so it is bounded.
const MAX_LISTED: usize = 1000;
const MAX_FIELDS: usize = 20;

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

impl Applied {
    /// `shown` is `Some` in a dry run, and tells whether to reveal secrets.
    pub(super) fn of(edits: &mut [Edited], shown: Option<bool>) -> Applied {
        edits.sort_by(|a, b| (!a.is_change(), &a.id).cmp(&(!b.is_change(), &b.id)));
        let mut counts = Counts::default();
        for edited in &*edits {
            *match edited.action() {
                Action::Created => &mut counts.created,
                Action::Changed => &mut counts.changed,
                Action::Deleted => &mut counts.deleted,
                Action::Unchanged => &mut counts.unchanged,
                Action::Absent => &mut counts.absent,
            } += 1;
        }
        let describe = |edited: &Edited| {
            let mut fields = Vec::new();
            if let (Some(reveal), Some(before), Some(after)) =
                (shown, &edited.before, &edited.after)
            {
                let [old, new] = [before, after].map(|it| [it.json(true), it.json(reveal)]);
                compare("", old.each_ref(), new.each_ref(), &mut fields);
            }
            ObjectChange { id: edited.id.path(), action: edited.action(), fields }
        };
        let objects = edits.iter().take(MAX_LISTED).map(describe).collect();
        Applied { counts, objects, ..Applied::default() }
    }
}

/// Each side is a value as it is, and as it may be shown.
fn compare(path: &str, old: [&Value; 2], new: [&Value; 2], found: &mut Vec<Value>) {
    if old[0] == new[0] || found.len() == MAX_FIELDS || path == ".metadata.generation" {
        return;
    }
    match (old[0], new[0]) {
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                compare(
                    &format!("{path}.{key}"),
                    old.map(|it| &it[key]),
                    new.map(|it| &it[key]),
                    found,
                );
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            for at in 0..before.len().max(after.len()) {
                compare(
                    &format!("{path}[{at}]"),
                    old.map(|it| &it[at]),
                    new.map(|it| &it[at]),
                    found,
                );
            }
        }
        _ => {
            found.push(json!({"path": path.trim_start_matches('.'), "old": old[1], "new": new[1]}))
        }
    }
}
