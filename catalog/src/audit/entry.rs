//! An entry as the API gives it, and who may see it.

use chancery_api::audit::AuditEntry;
use chancery_api::common::rfc3339;
use chancery_api::tokens::Role;
use chancery_store::VersionInfo;

use crate::model::Caller;
use crate::model::event::Details;
use crate::model::token::Scope;

/// An entry is stored as a version: its hash is the action, and its author the token's name.
pub fn to_entry(info: VersionInfo) -> AuditEntry {
    let Details { snapshot, name, version, author, message } =
        serde_json::from_str(&info.message).unwrap_or_default();
    let [identity, author] = [info.author, author].map(|who| (!who.is_empty()).then_some(who));
    let (revision, time, action) = (info.revision, rfc3339(info.time_ms), info.hash);
    AuditEntry { revision, time, identity, author, action, snapshot, name, version, message }
}

/// A freeze stops every writer and tells them who set it, so every reader sees these entries.
pub fn is_freeze_action(action: &str) -> bool {
    action.starts_with("freeze.")
}

/// Whether the caller sees the whole trail of administration.
pub fn administers(caller: &Caller) -> bool {
    caller.role() == Role::Admin && !caller.scope().is_limited()
}

pub fn is_within(scope: &Scope, entry: &AuditEntry) -> bool {
    let is_visible = is_freeze_action(&entry.action) || !scope.is_limited();
    entry.snapshot.as_ref().map_or(is_visible, |name| scope.covers(name))
}
