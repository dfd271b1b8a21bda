//! Describes what a write does to each object that it names.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::edits::Edited;
use crate::model::applied::{Action, Applied, Counts, ObjectChange};

/// The reply is stored beside an idempotency key, so it is bounded.
const MAX_LISTED: usize = 1000;
const MAX_FIELDS: usize = 20;

/// `shown` is `Some` in a dry run, and tells whether to reveal secrets.
pub fn of_edits(edits: &mut [Edited], shown: Option<bool>) -> Applied {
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
        if let (Some(reveal), Some(before), Some(after)) = (shown, &edited.before, &edited.after) {
            let [old, new] = [before, after].map(|it| [it.json(true), it.json(reveal)]);
            compare("", old.each_ref(), new.each_ref(), &mut fields);
        }
        ObjectChange { id: edited.id.path(), action: edited.action(), fields }
    };
    let objects = edits.iter().take(MAX_LISTED).map(describe).collect();
    Applied { counts, objects, ..Applied::default() }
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
