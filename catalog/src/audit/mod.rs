//! The audit trail: who changed what, and when.

use std::cmp::Reverse;
use std::sync::Arc;

use chancery_store::{Op, Txn, Urgency, VersionInfo};

pub use crate::model::event::{Action, Details, Event, KEPT, Trail};
use crate::model::token::Role;
use crate::model::{Caller, Consistency, Error, Page};
use crate::transaction::Runner;

pub struct Entry {
    pub revision: u64,
    pub time_ms: u64,
    /// `None` while the API was open.
    pub identity: Option<String>,
    pub action: String,
    pub details: Details,
}

/// An entry passes if it matches every field that is set.
#[derive(Default)]
pub struct Selection {
    pub trail: Option<Trail>,
    pub snapshot: Option<String>,
    pub identity: Option<String>,
    /// The start of the action's name.
    pub action: Option<String>,
    /// Only entries of earlier revisions.
    pub before: Option<u64>,
}

impl From<VersionInfo> for Entry {
    fn from(VersionInfo { revision, hash, author, message, time_ms, .. }: VersionInfo) -> Entry {
        let (identity, details) =
            (Some(author).filter(|it| !it.is_empty()), serde_json::from_str(&message));
        Entry { revision, time_ms, identity, action: hash, details: details.unwrap_or_default() }
    }
}

/// A freeze stops every writer and tells them who set it, so every reader sees these entries.
fn is_of_freeze(action: &str) -> bool {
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
        let (time_ms, urgency) = (self.runner.now_ms(), Urgency::Vital);
        let written =
            self.runner.store.write(Txn { ops: vec![edit], time_ms, urgency, ..Txn::default() });
        written.await.map(drop).map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// The entries about what the caller may see, newest first.
    pub async fn list(
        &self,
        caller: &Caller,
        selection: Selection,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Entry>, Error> {
        let (view, scope) = (self.runner.view(consistency).await?, caller.scope().clone());
        let administers = caller.role() == Role::Admin && !scope.is_limited();
        let mut all = Vec::new();
        for trail in Trail::ALL {
            if selection.trail.is_none_or(|it| it == trail) {
                let is_open = administers || trail != Trail::Administration;
                let entries = self.runner.store.history(&trail.key(), None, usize::MAX).await?;
                all.extend(entries.into_iter().filter(|it| is_open || is_of_freeze(&it.hash)));
            }
        }
        self.runner
            .blocking_read(move || {
                let Selection { snapshot, identity, action, before, .. } = selection;
                // The trails are read one after another; past the view, one may have entries that another still lacks.
                all.retain(|it| {
                    it.revision <= view.revision && before.is_none_or(|end| it.revision < end)
                });
                all.sort_by_key(|it| Reverse(it.revision));
                let wanted = |entry: &Entry| {
                    let about = &entry.details.snapshot;
                    let is_for_all = is_of_freeze(&entry.action);
                    about
                        .as_ref()
                        .map_or(is_for_all || !scope.is_limited(), |name| scope.covers(name))
                        && action.as_deref().is_none_or(|start| entry.action.starts_with(start))
                        && (snapshot.is_none() || snapshot == *about)
                        && (identity.is_none() || identity == entry.identity)
                };
                Page::first(limit, all.into_iter().map(Entry::from).filter(wanted))
            })
            .await
    }
}
