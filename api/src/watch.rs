//! The stream of changes.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

pub const MEDIA_TYPE: &str = "text/event-stream";
/// A stream is never silent for longer.
pub const KEEP_ALIVE: Duration = Duration::from_secs(3);

/// A place in the stream. As text it is `REVISION`, or `EPOCH-REVISION` as in an event's id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Position {
    /// A cluster that is restored from a backup gives the same revisions to other changes, under a new epoch.
    pub epoch: Option<u64>,
    pub revision: u64,
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Position, &'static str> {
        let number = |text: &str| text.parse().or(Err("must be a revision, or an event's id"));
        let (epoch, revision) = text.split_once('-').unzip();
        let epoch = epoch.map(number).transpose()?;
        Ok(Position { epoch, revision: number(revision.unwrap_or(text))? })
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.epoch {
            Some(epoch) => write!(f, "{epoch}-{}", self.revision),
            None => write!(f, "{}", self.revision),
        }
    }
}

impl TryFrom<String> for Position {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Position, &'static str> {
        text.parse()
    }
}

impl From<Position> for String {
    fn from(position: Position) -> String {
        position.to_string()
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct WatchParams {
    /// Start after this revision, or after the event with this id; by default, now. `Last-Event-ID` overrides it.
    #[param(value_type = Option<String>)]
    pub after: Option<Position>,
}

/// The `data` of one event.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[schema(as = WatchEvent)]
pub struct Change {
    pub revision: u64,
    /// As in the audit trail, such as `snapshot.put` or `rollout.wave`.
    pub action: String,
    /// The snapshot, layer, service, token or other thing that changed. Null for the freeze, and for several at once.
    pub name: Option<String>,
    /// For a `sync`, whose `name` is the owner: the first 1000 snapshots, layers and manifests that it changed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub names: Vec<String>,
    /// The snapshot or layer that it is, or belongs to.
    pub snapshot: Option<String>,
    /// The version that the change made.
    pub version: Option<u64>,
    #[schema(format = DateTime)]
    pub time: String,
}
