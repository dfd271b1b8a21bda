//! Whose sync wrote a snapshot, layer or manifest.
//!
//! A mark is stored with the thing that it is on, and is deleted with it. So whatever takes that name later has none.

use chancery_api::sync::{SyncAction, SyncChange, SyncKind};
use chancery_store::{Key, View};
use serde::{Deserialize, Serialize};

use super::caller::Caller;
use super::error::Error;
use super::token::Scope;
use super::{layout, names, stored_json};

/// Its JSON is a stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub owner: String,
    /// Of the content that the sync left.
    pub hash: String,
}

impl Mark {
    pub fn decode(stored: &[u8]) -> Result<Mark, Error> {
        stored_json::decode(stored)
            .map_err(|why| Error::Internal(format!("an owner's mark cannot be read: {why}")))
    }

    pub fn of_snapshot(view: &View, name: &str) -> Result<Option<Mark>, Error> {
        view.records.get(&mark_key(name)).map(|record| Mark::decode(&record.meta)).transpose()
    }
}

pub fn mark_key(snapshot: &str) -> Key {
    Key::new(layout::OWNER, snapshot)
}

/// The snapshots and layers of an owner, sorted by name.
pub fn snapshots<'a>(view: &'a View, owner: &str) -> Result<Vec<(&'a str, Mark)>, Error> {
    let mut owned = Vec::new();
    for (name, record) in layout::records(view, layout::OWNER, None) {
        let mark = Mark::decode(&record.meta)?;
        owned.extend((mark.owner == owner).then_some((name, mark)));
    }
    Ok(owned)
}

/// A record that each sync of the owner changes, if it stores anything.
pub fn sync_key(owner: &str) -> Key {
    Key::new(layout::SYNC, owner)
}

pub fn last_sync(view: &View, owner: &str) -> Option<u64> {
    view.records.get(&sync_key(owner)).map(|record| record.revision)
}

/// Who syncs, and what they ask for beside the files.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Owner {
    pub name: String,
    pub prune: bool,
    pub take_over: bool,
}

/// A limited token must not act as an owner that it has nothing to do with.
pub fn check_owner(caller: &Caller, owner: &str) -> Result<(), Error> {
    names::check_name("owner", owner)?;
    let namespaces = Scope(caller.namespaces().to_vec());
    if caller.scope().covers(owner) || (namespaces.is_limited() && namespaces.covers(owner)) {
        return Ok(());
    }
    Err(beyond_limits(caller, &format!("the owner {owner:?}")))
}

pub fn beyond_limits(caller: &Caller, what: &str) -> Error {
    let (token, limits) = (caller.name().unwrap_or_default(), caller.limits());
    Error::Forbidden(format!("the token {token:?} {limits}, which does not cover {what}"))
}

/// One thing before a sync. A hash is `None` where there is no such thing.
pub struct Before<'a> {
    pub kind: SyncKind,
    pub name: &'a str,
    pub hash: Option<&'a str>,
    pub mark: Option<&'a Mark>,
}

impl Owner {
    /// What the sync does to a thing that the files hold with this hash. `None` if that is nothing.
    pub fn write(&self, before: &Before<'_>, hash: &str) -> Result<Option<SyncChange>, Error> {
        let Before { kind, name, mark, .. } = *before;
        let other = mark.filter(|mark| mark.owner != self.name);
        if let Some(Mark { owner, .. }) = other.filter(|_| !self.take_over) {
            return Err(Error::Owned(format!(
                "{kind} {name:?} belongs to the owner {owner:?}; take it over if that is meant (take_over=true)"
            )));
        }
        let is_own = mark.is_some() && other.is_none();
        let action = match before.hash {
            None => SyncAction::Created,
            Some(stored) if stored != hash => SyncAction::Changed,
            Some(_) if is_own => return Ok(None),
            Some(_) => SyncAction::Adopted,
        };
        let taken_from = (before.hash.is_some() && !is_own)
            .then(|| other.map(|mark| mark.owner.clone()).unwrap_or_default());
        let drifted = is_own && before.has_drifted();
        Ok(Some(SyncChange { drifted, taken_from, ..SyncChange::new(kind, name, action) }))
    }

    /// What the sync does to a thing of the owner's that the files no longer hold.
    pub fn leave(&self, before: &Before<'_>) -> SyncChange {
        let action = if self.prune { SyncAction::Deleted } else { SyncAction::Stale };
        SyncChange {
            drifted: before.has_drifted(),
            ..SyncChange::new(before.kind, before.name, action)
        }
    }

    pub fn mark(&self, hash: String) -> Mark {
        Mark { owner: self.name.clone(), hash }
    }

    /// The refusal does not name the thing, which the token may not know of.
    pub fn beyond_limits(&self, caller: &Caller) -> Error {
        beyond_limits(caller, &format!("all that the owner {:?} has", self.name))
    }
}

impl Before<'_> {
    fn has_drifted(&self) -> bool {
        self.mark.is_some_and(|mark| Some(&*mark.hash) != self.hash)
    }
}
