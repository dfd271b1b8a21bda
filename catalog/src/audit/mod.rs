//! The audit trail: who changed what, and when.

mod changes;
mod entry;

use std::cmp::Reverse;
use std::sync::Arc;

use chancery_api::audit::{AuditEntry, AuditParams, Trail};
use chancery_store::{Op, View};

pub use self::changes::Changes;
use self::entry::{administers, is_freeze_action, is_within, narrowed, to_entry};
use crate::model::event::trail_key;
pub use crate::model::event::{Action, Details, Event, KEPT};
use crate::model::{Caller, Consistency, Error, Page};
use crate::transaction::Runner;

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

    /// The first of the view's changes after a revision. `None` if a trail may have lost one of them.
    pub async fn changes(
        &self,
        caller: &Caller,
        view: &View,
        after: u64,
    ) -> Result<Option<Changes>, Error> {
        changes::read(&self.runner.store, caller, view, after).await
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
        let AuditParams { trail: only, snapshot, identity, action, limit, .. } = params;
        let mut all = Vec::new();
        for trail in [Trail::Configuration, Trail::Endpoints, Trail::Administration] {
            if only.is_none_or(|only| only == trail) {
                let is_open = administers(caller) || trail != Trail::Administration;
                let mut entries =
                    self.runner.store.history(&trail_key(trail), None, usize::MAX).await?;
                entries.retain(|entry| is_open || is_freeze_action(&entry.hash));
                all.append(&mut entries);
            }
        }
        let (covered, asked) = (scope.clone(), snapshot.clone());
        let read = move |info| narrowed(to_entry(info), &covered, asked.as_deref());
        let is_wanted = move |entry: &AuditEntry| {
            is_within(&scope, entry)
                && action.as_deref().is_none_or(|start| entry.action.starts_with(start))
                && (snapshot.is_none() || snapshot == entry.snapshot)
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
