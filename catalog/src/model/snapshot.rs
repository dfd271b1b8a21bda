//! Finds a snapshot's record, as it is now or as it was at an earlier version.

use std::sync::Arc;

use chancery_store::{Record, Store, View};

use super::error::{Error, Subject};
use super::layout;

pub fn existing<'a>(view: &'a View, name: &str) -> Result<&'a Arc<Record>, Error> {
    view.records
        .get(&layout::snapshot_key(name))
        .ok_or_else(|| Error::NotFound(Subject::Snapshot(name.to_owned())))
}

/// A version of the snapshot whose record in the caller's view is `current`.
pub async fn record_at(
    store: &Store,
    name: &str,
    current: &Arc<Record>,
    version: u64,
) -> Result<Arc<Record>, Error> {
    if current.version.as_ref().is_some_and(|info| info.version == version) {
        return Ok(current.clone());
    }
    // History is read later than the view. What has been written since is not of that view, and may belong to
    // another snapshot that has taken the name.
    let in_view = |record: &Record| {
        record.version.as_ref().is_some_and(|info| info.revision <= current.revision)
    };
    let record = store.record_at(&layout::snapshot_key(name), version).await?.filter(in_view);
    record
        .map(Arc::new)
        .ok_or_else(|| Error::NotFound(Subject::Version { snapshot: name.to_owned(), version }))
}
