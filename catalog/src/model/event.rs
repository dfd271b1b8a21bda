//! The audit trail: who changed what, and when.
//!
//! An entry is a version of a record without content, added by the transaction that makes the change. The store
//! numbers and trims versions as it applies them, so an entry needs no condition and makes no two writes conflict.

use std::cmp::Reverse;

use chancery_store::{Key, NewVersion, Op, Txn, Urgency, VersionInfo};
use serde::{Deserialize, Serialize};

use super::layout::{AUDIT, SHARED};
use super::{Caller, Catalog, Consistency, Error, Page, Role, Subject};

/// Entries kept of each [`Trail`].
pub const KEPT: u32 = 10_000;
const MAX_MESSAGE_BYTES: usize = 256;

/// Each is bounded by itself, so that frequent changes do not push out the record of rare ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Trail {
    /// Snapshots and descriptor sets.
    Configuration,
    Endpoints,
    /// Tokens, members and the freeze.
    Administration,
}

impl Trail {
    const ALL: [Trail; 3] = [Trail::Configuration, Trail::Endpoints, Trail::Administration];

    fn key(self) -> Key {
        let name = match self {
            Trail::Configuration => "configuration",
            Trail::Endpoints => "endpoints",
            Trail::Administration => "administration",
        };
        Key::new(AUDIT, name)
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    SnapshotPut,
    SnapshotPatch,
    SnapshotRollback,
    SnapshotDelete,
    SnapshotUndelete,
    SnapshotPurge,
    RolloutPause,
    RolloutResume,
    RolloutPromote,
    RolloutAbort,
    RolloutPolicy,
    RolloutWave,
    RolloutComplete,
    RolloutRevert,
    EndpointsPut,
    EndpointsPatch,
    EndpointsDelete,
    DescriptorsPut,
    DescriptorsDelete,
    ManifestsApply,
    ManifestsDelete,
    ManifestsCompile,
    WorkloadsApply,
    WorkloadsDelete,
    TokenCreate,
    TokenRevoke,
    Protect,
    Freeze,
    Thaw,
    MemberAdd,
    MemberPromote,
    MemberRemove,
    MemberLead,
    PreferRegion,
}

impl Action {
    /// What an operator needs in an incident must pass when the store is full.
    pub(super) fn urgency(self) -> Urgency {
        use Action::*;
        match self {
            SnapshotRollback | RolloutPause | RolloutAbort | RolloutRevert | TokenRevoke
            | Freeze | Thaw => Urgency::Vital,
            EndpointsPut | EndpointsPatch | WorkloadsApply | TokenCreate | RolloutResume
            | RolloutPromote | RolloutWave | RolloutComplete => Urgency::Urgent,
            _ => Urgency::Ordinary,
        }
    }

    /// The words are stored, and scripts match on them.
    fn describe(self) -> (Trail, &'static str) {
        match self {
            Action::SnapshotPut => (Trail::Configuration, "snapshot.put"),
            Action::SnapshotPatch => (Trail::Configuration, "snapshot.patch"),
            Action::SnapshotRollback => (Trail::Configuration, "snapshot.rollback"),
            Action::SnapshotDelete => (Trail::Configuration, "snapshot.delete"),
            Action::SnapshotUndelete => (Trail::Configuration, "snapshot.undelete"),
            Action::SnapshotPurge => (Trail::Configuration, "snapshot.purge"),
            Action::RolloutPause => (Trail::Configuration, "rollout.pause"),
            Action::RolloutResume => (Trail::Configuration, "rollout.resume"),
            Action::RolloutPromote => (Trail::Configuration, "rollout.promote"),
            Action::RolloutAbort => (Trail::Configuration, "rollout.abort"),
            Action::RolloutPolicy => (Trail::Configuration, "rollout.policy"),
            Action::RolloutWave => (Trail::Configuration, "rollout.wave"),
            Action::RolloutComplete => (Trail::Configuration, "rollout.complete"),
            Action::RolloutRevert => (Trail::Configuration, "rollout.revert"),
            Action::EndpointsPut => (Trail::Endpoints, "endpoints.put"),
            Action::EndpointsPatch => (Trail::Endpoints, "endpoints.patch"),
            Action::EndpointsDelete => (Trail::Endpoints, "endpoints.delete"),
            Action::DescriptorsPut => (Trail::Configuration, "descriptors.put"),
            Action::DescriptorsDelete => (Trail::Configuration, "descriptors.delete"),
            Action::ManifestsApply => (Trail::Configuration, "manifests.apply"),
            Action::ManifestsDelete => (Trail::Configuration, "manifests.delete"),
            Action::ManifestsCompile => (Trail::Configuration, "manifests.compile"),
            Action::WorkloadsApply => (Trail::Endpoints, "workloads.apply"),
            Action::WorkloadsDelete => (Trail::Endpoints, "workloads.delete"),
            Action::TokenCreate => (Trail::Administration, "token.create"),
            Action::TokenRevoke => (Trail::Administration, "token.revoke"),
            Action::Protect => (Trail::Administration, "cluster.protect"),
            Action::Freeze => (Trail::Administration, "freeze.set"),
            Action::Thaw => (Trail::Administration, "freeze.lift"),
            Action::MemberAdd => (Trail::Administration, "member.add"),
            Action::MemberPromote => (Trail::Administration, "member.promote"),
            Action::MemberRemove => (Trail::Administration, "member.remove"),
            Action::MemberLead => (Trail::Administration, "member.lead"),
            Action::PreferRegion => (Trail::Administration, "cluster.prefer-region"),
        }
    }
}

/// A change, on its way into the trail.
#[derive(Clone, Debug)]
pub struct Event {
    pub action: Action,
    pub details: Details,
}

/// Its JSON is a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Details {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub snapshot: Option<String>,
    /// Of the service, descriptor set, token, member or region.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub version: Option<u64>,
    /// Who a writer without a token claimed to be.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub author: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub message: String,
}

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

impl Event {
    pub fn new(action: Action, subject: &Subject) -> Event {
        let (snapshot, name) = match subject.clone() {
            Subject::Snapshot(snapshot)
            | Subject::Deleted(snapshot)
            | Subject::Rollout(snapshot)
            | Subject::RolloutPolicy(snapshot)
            | Subject::Version { snapshot, .. } => (Some(snapshot), None),
            Subject::Service { snapshot, service } => {
                (Some(snapshot).filter(|it| it != SHARED), Some(service))
            }
            Subject::Freeze => (None, None),
            Subject::Descriptors(name) | Subject::Token(name) => (None, Some(name)),
            Subject::Object(name) => (None, Some(name)),
            Subject::Manifests | Subject::Workloads => (None, None),
        };
        Event { action, details: Details { snapshot, name, ..Details::default() } }
    }

    pub fn named(action: Action, name: Option<&str>) -> Event {
        Event { action, details: Details { name: name.map(str::to_owned), ..Details::default() } }
    }

    pub fn saying(mut self, message: &str) -> Event {
        self.details.message = message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)].to_owned();
        self
    }

    /// The author is a claim, and counts only where the caller has no token.
    pub fn by(mut self, caller: &Caller, author: &str) -> Event {
        if caller.name().is_none() {
            author.clone_into(&mut self.details.author);
        }
        self
    }

    /// Goes last in a transaction, and adds an entry if that changes something.
    pub(super) fn note(&self, caller: &Caller) -> Op {
        let (key, entry) = self.entry(caller);
        Op::Note { key, entry }
    }

    fn entry(&self, caller: &Caller) -> (Key, NewVersion) {
        let (trail, action) = self.action.describe();
        let entry = NewVersion {
            hash: action.to_owned(),
            author: caller.name().unwrap_or_default().to_owned(),
            message: serde_json::to_string(&self.details).unwrap_or_default(),
            keep: KEPT,
        };
        (trail.key(), entry)
    }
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

impl Catalog {
    /// Records a change that no transaction makes.
    pub async fn record(&self, event: &Event, caller: &Caller) -> Result<(), Error> {
        let (key, entry) = event.entry(caller);
        // An edit makes a version only if it changes something.
        let meta = Some(fastrand::u128(..).to_le_bytes().to_vec().into());
        let edit =
            Op::Edit { key, puts: Vec::new(), removes: Vec::new(), meta, version: Some(entry) };
        let (time_ms, urgency) = (self.now_ms(), Urgency::Vital);
        let written = self.store.write(Txn { ops: vec![edit], time_ms, urgency, ..Txn::default() });
        written.await.map(drop).map_err(|error| Error::Unavailable(error.to_string()))
    }

    /// The entries about what the caller may see, newest first.
    pub async fn audit(
        &self,
        caller: &Caller,
        selection: Selection,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Entry>, Error> {
        let (view, scope) = (self.view(consistency).await?, caller.scope().clone());
        let administers = caller.role() == Role::Admin && !scope.is_limited();
        let mut all = Vec::new();
        for trail in Trail::ALL {
            if selection.trail.is_none_or(|it| it == trail) {
                let is_open = administers || trail != Trail::Administration;
                let entries = self.store.history(&trail.key(), None, usize::MAX).await?;
                all.extend(entries.into_iter().filter(|it| is_open || is_of_freeze(&it.hash)));
            }
        }
        self.render(move || {
            let Selection { snapshot, identity, action, before, .. } = selection;
            // The trails are read one after another; past the view, one may have entries that another still lacks.
            all.retain(|it| {
                it.revision <= view.revision && before.is_none_or(|end| it.revision < end)
            });
            all.sort_by_key(|it| Reverse(it.revision));
            let wanted = |entry: &Entry| {
                let about = &entry.details.snapshot;
                let is_for_all = is_of_freeze(&entry.action);
                about.as_ref().map_or(is_for_all || !scope.is_limited(), |name| scope.covers(name))
                    && action.as_deref().is_none_or(|start| entry.action.starts_with(start))
                    && (snapshot.is_none() || snapshot == *about)
                    && (identity.is_none() || identity == entry.identity)
            };
            Page::first(limit, all.into_iter().map(Entry::from).filter(wanted))
        })
        .await
    }
}
