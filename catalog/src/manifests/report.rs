//! Describes what a write does to each object that it names.

use std::collections::BTreeSet;

use chancery_api::manifests::{ObjectAction, ObjectChange, ObjectCounts, ObjectFieldChange};
use serde_json::Value;

use super::edits::Edited;

/// The reply is stored beside an idempotency key, so it is bounded.
const MAX_LISTED: usize = 1000;
const MAX_FIELDS: usize = 20;

/// `shown` is `Some` in a dry run, and tells whether to reveal secrets.
pub fn of_edits(edits: &mut [Edited], shown: Option<bool>) -> (ObjectCounts, Vec<ObjectChange>) {
    edits.sort_by(|a, b| (!a.is_change(), &a.id).cmp(&(!b.is_change(), &b.id)));
    let mut counts = ObjectCounts::default();
    for edited in &*edits {
        *match edited.action() {
            ObjectAction::Created => &mut counts.created,
            ObjectAction::Changed => &mut counts.changed,
            ObjectAction::Deleted => &mut counts.deleted,
            ObjectAction::Unchanged => &mut counts.unchanged,
            ObjectAction::Absent => &mut counts.absent,
        } += 1;
    }
    let describe = |edited: &Edited| {
        let mut fields = Vec::new();
        if let (Some(reveal), Some(before), Some(after)) = (shown, &edited.before, &edited.after) {
            let [old, new] = [before, after].map(|object| [object.json(true), object.json(reveal)]);
            compare("", old.each_ref(), new.each_ref(), &mut fields);
        }
        ObjectChange { id: edited.id.path(), action: edited.action().into(), fields }
    };
    (counts, edits.iter().take(MAX_LISTED).map(describe).collect())
}

/// Each side is a value as it is, and as it may be shown.
fn compare(path: &str, old: [&Value; 2], new: [&Value; 2], found: &mut Vec<ObjectFieldChange>) {
    if old[0] == new[0] || found.len() == MAX_FIELDS || path == ".metadata.generation" {
        return;
    }
    match (old[0], new[0]) {
        (Value::Object(before), Value::Object(after)) => {
            for key in before.keys().chain(after.keys()).collect::<BTreeSet<_>>() {
                let [old, new] = [old, new].map(|side| side.map(|value| &value[key]));
                compare(&format!("{path}.{key}"), old, new, found);
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            for at in 0..before.len().max(after.len()) {
                let [old, new] = [old, new].map(|side| side.map(|value| &value[at]));
                compare(&format!("{path}[{at}]"), old, new, found);
            }
        }
        _ => {
            let path = path.trim_start_matches('.').to_owned();
            found.push(ObjectFieldChange { path, old: old[1].clone(), new: new[1].clone() });
        }
    }
}
