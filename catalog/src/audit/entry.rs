//! An entry as the API gives it, and who may see it.

use chancery_api::audit::AuditEntry;
use chancery_api::common::rfc3339;
use chancery_api::sync::SyncKind;
use chancery_api::tokens::Role;
use chancery_store::VersionInfo;

use crate::model::Caller;
use crate::model::event::Details;
use crate::model::token::Scope;

/// An entry is stored as a version: its hash is the action, and its author the token's name.
pub fn to_entry(info: VersionInfo) -> AuditEntry {
    let Details { snapshot, name, version, author, message, changes } =
        serde_json::from_str(&info.message).unwrap_or_default();
    let [identity, author] = [info.author, author].map(|who| (!who.is_empty()).then_some(who));
    let (revision, time, action) = (info.revision, rfc3339(info.time_ms), info.hash);
    AuditEntry {
        revision,
        time,
        identity,
        author,
        action,
        snapshot,
        name,
        version,
        message,
        changes,
    }
}

/// Keeps a sync's changes to the snapshots that are asked for. If just one is left, the entry is about that.
pub fn narrowed(mut entry: AuditEntry, scope: &Scope, only: Option<&str>) -> AuditEntry {
    if scope.is_limited() || only.is_some() {
        entry.changes.retain(|change| {
            change.kind != SyncKind::Manifest
                && scope.covers(&change.name)
                && only.is_none_or(|only| only == change.name)
        });
    }
    if let [change] = &entry.changes[..]
        && change.kind != SyncKind::Manifest
    {
        (entry.snapshot, entry.version) = (Some(change.name.clone()), change.version);
    }
    entry
}

/// A freeze stops every writer and tells them who set it, so every reader sees these entries.
pub fn is_freeze_action(action: &str) -> bool {
    action.starts_with("freeze.")
}

/// Whether the caller sees the whole trail of administration.
pub fn administers(caller: &Caller) -> bool {
    caller.role() == Role::Admin && !caller.scope().is_limited()
}

/// A sync's entry must have been [`narrowed`].
pub fn is_within(scope: &Scope, entry: &AuditEntry) -> bool {
    let is_visible =
        is_freeze_action(&entry.action) || !scope.is_limited() || !entry.changes.is_empty();
    entry.snapshot.as_ref().map_or(is_visible, |name| scope.covers(name))
}
