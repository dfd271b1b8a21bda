//! The audit trail: who changed what, and when.

use std::cmp::Reverse;
use std::sync::Arc;

use chancery_api::audit::{AuditEntry, AuditParams, Trail};
use chancery_api::common::rfc3339;
use chancery_api::sync::SyncKind;
use chancery_api::tokens::Role;
use chancery_store::{Op, VersionInfo};

use crate::model::event::trail_key;
pub use crate::model::event::{Action, Details, Event, KEPT};
use crate::model::token::Scope;
use crate::model::{Caller, Consistency, Error, Page};
use crate::transaction::Runner;

/// An entry is stored as a version: its hash is the action, and its author the token's name.
fn to_entry(info: VersionInfo) -> AuditEntry {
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

/// Leaves of a sync's changes those to the snapshots that are asked for. If that is one, the entry is about it.
fn narrowed(mut entry: AuditEntry, scope: &Scope, only: Option<&str>) -> AuditEntry {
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
fn is_freeze_action(action: &str) -> bool {
    action.starts_with("freeze.")
}

/// Reads the trails, and records the changes that are no transactions.
pub struct Audit {
    pub(crate) runner: Arc<Runner>,
}

impl Audit {
    /// Records a change that no transaction makes.
    pub async fn record(&self, event: &Event, caller: &Caller) -> Result<(), Error> {
        let (key, entry) = event.entry(caller);
        // An edit makes a version only if it changes something.
        let meta = Some(fastrand::u128(..).to_le_bytes().to_vec().into());
        let edit =
            Op::Edit { key, puts: Vec::new(), removes: Vec::new(), meta, version: Some(entry) };
        let written = self.runner.write_vital(Vec::new(), vec![edit]).await;
        written.map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// The entries about what the caller may see, newest first. `before` is the revision that `params.after` names.
    pub async fn list(
        &self,
        caller: &Caller,
        params: AuditParams,
        before: Option<u64>,
        consistency: Consistency,
    ) -> Result<Page<AuditEntry>, Error> {
        let (view, scope) = (self.runner.view(consistency).await?, caller.scope().clone());
        let administers = caller.role() == Role::Admin && !scope.is_limited();
        let AuditParams { trail: only, snapshot, identity, action, limit, .. } = params;
        let mut all = Vec::new();
        for trail in [Trail::Configuration, Trail::Endpoints, Trail::Administration] {
            if only.is_none_or(|only| only == trail) {
                let is_open = administers || trail != Trail::Administration;
                let mut entries =
                    self.runner.store.history(&trail_key(trail), None, usize::MAX).await?;
                entries.retain(|entry| is_open || is_freeze_action(&entry.hash));
                all.append(&mut entries);
            }
        }
        let (covered, asked) = (scope.clone(), snapshot.clone());
        let read = move |info| narrowed(to_entry(info), &covered, asked.as_deref());
        let is_wanted = move |entry: &AuditEntry| {
            let about = &entry.snapshot;
            let is_visible =
                is_freeze_action(&entry.action) || !scope.is_limited() || !entry.changes.is_empty();
            about.as_ref().map_or(is_visible, |name| scope.covers(name))
                && action.as_deref().is_none_or(|start| entry.action.starts_with(start))
                && (snapshot.is_none() || snapshot == *about)
                && (identity.is_none() || identity == entry.identity)
        };
        // The trails are read one after another, so beyond the view's revision one may have entries that another
        // still lacks.
        let end = before.unwrap_or(u64::MAX).min(view.revision + 1);
        let page = move || {
            all.retain(|entry| entry.revision < end);
            all.sort_by_key(|entry| Reverse(entry.revision));
            Page::first(limit.0, all.into_iter().map(read).filter(is_wanted))
        };
        self.runner.blocking_read(page).await
    }
}
