//! The result of a write, which is also stored so that a repeated request gets the same one.

use bytes::Bytes;
use chancery_proto::Diff;
use chancery_store::Committed;
use serde::{Deserialize, Serialize};

use super::applied::Applied;
use super::error::Error;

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
    pub manifests: Option<Applied>,
}

const OUTCOME_FORMAT: u8 = 1;
impl Outcome {
    pub(crate) fn to_stored(&self) -> Result<Bytes, Error> {
        let mut stored = vec![OUTCOME_FORMAT];
        serde_json::to_writer(&mut stored, self)
            .map_err(|error| Error::Internal(error.to_string()))?;
        Ok(stored.into())
    }

    /// Completes a planned outcome with what only the commit can tell.
    pub(crate) fn committed(self, committed: &Committed) -> Result<Outcome, Error> {
        if committed.replayed { Outcome::replayed(committed) } else { Ok(self.at(committed)) }
    }

    pub(crate) fn replayed(committed: &Committed) -> Result<Outcome, Error> {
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
