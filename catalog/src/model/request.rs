//! What a write asks for beside its body, and what it is answered.

use bytes::Bytes;
use chancery_proto::Diff;
use chancery_store::Committed;
use serde::{Deserialize, Serialize};

use super::{Caller, Error, Subject, names};
use crate::rollout::{self, Counts, Ending};

/// A set of versions of a snapshot, or of revisions of anything else.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub enum Tags {
    Any,
    Of(Vec<u64>),
}

impl Tags {
    fn contain(&self, current: Option<u64>) -> bool {
        current.is_some_and(|current| match self {
            Tags::Any => true,
            Tags::Of(tags) => tags.contains(&current),
        })
    }
}

/// When a write of any kind is to be applied.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Conditions {
    pub if_match: Option<Tags>,
    pub if_none_match: Option<Tags>,
    /// Of the writes with this key only the first is applied; the others get its outcome.
    #[serde(skip)]
    pub idempotency_key: Option<String>,
    /// Must still be let in when the write is applied.
    #[serde(skip)]
    pub caller: Caller,
}

impl Conditions {
    /// Whether the write can be made without a look at what is stored.
    pub(super) fn are_none(&self) -> bool {
        self.if_match.is_none() && self.if_none_match.is_none() && self.idempotency_key.is_none()
    }

    pub(super) fn validate(&self) -> Result<(), Error> {
        match self.idempotency_key.as_deref() {
            Some("") => Err(Error::Invalid {
                field: "idempotency key",
                message: "must not be empty".to_owned(),
            }),
            Some(key) => names::check_line("idempotency key", key, names::MAX_KEY_BYTES),
            None => Ok(()),
        }
    }

    pub(super) fn check(&self, subject: &Subject, current: Option<u64>) -> Result<(), Error> {
        let holds = self.if_match.as_ref().is_none_or(|tags| tags.contain(current))
            && self.if_none_match.as_ref().is_none_or(|tags| !tags.contain(current));
        if holds { Ok(()) } else { Err(Error::Precondition { subject: subject.clone(), current }) }
    }
}

/// How a new version of a snapshot is to be written.
///
/// Its serialised form goes into a request's fingerprint, which replicas of different releases must agree on: a new
/// field has to be skipped while it has its default. The same goes for [`Conditions`].
#[derive(Clone, Debug, Default, Serialize)]
pub struct WriteOptions {
    pub conditions: Conditions,
    pub dry_run: bool,
    /// Passes the guards against losing most of a snapshot by accident.
    pub force: bool,
    pub author: String,
    pub message: String,
    /// Clusters that live in the proxies' bootstrap, beside those that the body declares.
    pub external_clusters: Vec<String>,
    /// A dry run's diff is to show sensitive values.
    #[serde(skip)]
    pub reveal: bool,
    #[serde(skip_serializing_if = "rollout::Request::is_empty")]
    pub rollout: rollout::Request,
    /// The catalog sets it.
    #[serde(skip)]
    pub intent: Intent,
}

/// Why a version is written, which decides what it does about rollouts.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Intent {
    #[default]
    Release,
    Rollback,
    /// It ends a rollout, whose latest wave had these counts.
    Undo(Ending, Option<Counts>),
}

impl WriteOptions {
    pub(super) fn validate(&self) -> Result<(), Error> {
        names::check_line("author", &self.author, names::MAX_NAME_BYTES)?;
        names::check_message(&self.message)?;
        self.external_clusters
            .iter()
            .try_for_each(|name| names::check_name("external_cluster", name))
    }
}

/// The result of a write. It is stored beside an idempotency key, so its fields are a stored format.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// The revision of the change; when there was none, that of the content which stands.
    pub revision: u64,
    pub changed: bool,
    /// The write made a snapshot's first version.
    pub created: bool,
    /// Snapshots only.
    pub version: u64,
    /// Snapshots only.
    pub hash: String,
    pub warnings: Vec<String>,
    /// The version goes out in waves.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub staged: bool,
    /// The version whose content a rollback wrote.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restored_version: Option<u64>,
    /// Until when a deleted snapshot can be brought back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub kept_until_ms: Option<u64>,
    /// An earlier write with the same idempotency key had this outcome.
    #[serde(skip)]
    pub replayed: bool,
    /// What a dry run would change.
    #[serde(skip)]
    pub diff: Option<Diff>,
    /// What the audit trail says of a change that only its plan can describe.
    #[serde(skip)]
    pub summary: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub manifests: Option<super::manifests::Applied>,
}

const OUTCOME_FORMAT: u8 = 1;

impl Outcome {
    pub(super) fn to_stored(&self) -> Result<Bytes, Error> {
        let mut stored = vec![OUTCOME_FORMAT];
        serde_json::to_writer(&mut stored, self)
            .map_err(|error| Error::Internal(error.to_string()))?;
        Ok(stored.into())
    }

    /// Completes a planned outcome with what only the commit can tell.
    pub(super) fn committed(self, committed: &Committed) -> Result<Outcome, Error> {
        if committed.replayed { Outcome::replayed(committed) } else { Ok(self.at(committed)) }
    }

    pub(super) fn replayed(committed: &Committed) -> Result<Outcome, Error> {
        let unreadable = |why: String| {
            Error::Internal(format!("the write was applied earlier, but its reply {why}"))
        };
        let stored: Outcome = match committed.reply.split_first() {
            Some((&OUTCOME_FORMAT, json)) => serde_json::from_slice(json)
                .map_err(|error| unreadable(format!("cannot be read: {error}")))?,
            Some((format, _)) => {
                return Err(unreadable(format!(
                    "has format {format}, and this release reads {OUTCOME_FORMAT}"
                )));
            }
            None => return Err(unreadable("is missing".to_owned())),
        };
        Ok(Outcome { replayed: true, ..stored.at(committed) })
    }

    fn at(self, committed: &Committed) -> Outcome {
        if self.changed { Outcome { revision: committed.revision, ..self } } else { self }
    }
}
