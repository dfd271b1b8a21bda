//! The result of a write of manifests, as people read it.

use chancery_api::manifests::{ManifestsWritten, ObjectAction, ObjectCounts};
use chancery_api::unknown::OrUnknown::{Known, Unknown};
use chancery_manifests::ObjectId;
use chancery_proto::Action;

use crate::output::diff;
use crate::output::table::short_hash;
use crate::term::{self, Page, count};
use crate::values::shell_quote;

/// Turns the API's `KIND/NAMESPACE/NAME` into the form that messages use.
pub fn object_title(id: &str) -> String {
    ObjectId::from_path(id).map_or_else(|| id.to_owned(), |id| id.to_string())
}

/// As in "2 objects created, 1 object unchanged", with `verb` before each action.
pub fn totals(counts: &ObjectCounts, verb: &str) -> String {
    let counted = [
        (counts.created, "created"),
        (counts.changed, "changed"),
        (counts.deleted, "deleted"),
        (counts.unchanged, "unchanged"),
    ];
    let parts = counted.iter().filter(|(n, _)| *n > 0);
    let parts: Vec<_> =
        parts.map(|(n, action)| format!("{} {verb}{action}", count(*n, "object"))).collect();
    if parts.is_empty() { "No objects".to_owned() } else { parts.join(", ") }
}

pub fn show_summary(page: &mut Page, written: &ManifestsWritten) {
    for object in written.objects.iter().filter(|object| object.action != ObjectAction::Absent) {
        page.line(&format!("{} {}", object_title(&object.id), object.action));
    }
    let ObjectCounts { created, changed, deleted, unchanged, absent } = written.counts;
    let all = created + changed + deleted + unchanged + absent;
    if all > written.objects.len() {
        page.line(&format!("In all: {}", totals(&written.counts, "")));
    } else if all == 0 {
        term::note("The input holds no object of a kind that Chancery uses");
    }
    for snapshot in written.snapshots.iter().filter(|snapshot| snapshot.changed) {
        let (name, version, hash) = (&snapshot.name, snapshot.version, short_hash(&snapshot.hash));
        page.line(&format!("Snapshot {name} is now at version {version} (hash {hash})"));
    }
    for snapshot in written.snapshots.iter().filter(|snapshot| snapshot.staged == Some(true)) {
        let name = shell_quote(&snapshot.name);
        page.line(&format!("{name} goes out in waves; see `chancery rollout status {name}`"));
    }
    if written.endpoints > 0 {
        page.line(&format!("Live endpoints changed: {}", count(written.endpoints, "assignment")));
    }
}

/// Adds the objects that a dry run would change, and then what that would do to proxies.
pub fn show_differences(page: &mut Page, written: &ManifestsWritten) {
    for object in &written.objects {
        let action = match object.action {
            Known(ObjectAction::Created) => Action::Added,
            Known(ObjectAction::Deleted) => Action::Removed,
            Known(ObjectAction::Changed) | Unknown(_) => Action::Changed,
            Known(ObjectAction::Unchanged | ObjectAction::Absent) => continue,
        };
        diff::show_heading(page, action, &object_title(&object.id));
        for field in &object.fields {
            diff::show_field(page, &field.path, Some(&field.old), Some(&field.new));
        }
    }
    for snapshot in written.snapshots.iter().filter(|snapshot| snapshot.changed) {
        page.line("");
        page.line(&format!("Snapshot {} would be at version {}", snapshot.name, snapshot.version));
        if let Some(changes) = &snapshot.diff {
            diff::show(page, changes, snapshot.proxies.unwrap_or(0));
        }
    }
    if written.endpoints > 0 {
        page.line("");
        page.line("Live endpoints");
        if let Some(changes) = &written.endpoints_diff {
            diff::show_changes(page, changes);
        }
    }
}
