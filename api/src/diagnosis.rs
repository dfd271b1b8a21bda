//! Why one proxy has, or lacks, its snapshot's current version.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use crate::proxies::Proxy;
use crate::serde_util::text_as_in_json;
use crate::unknown::OrUnknown;

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DiagnosisParams {
    /// Do not ask a quorum what the current version is.
    pub stale: bool,
    /// Leave sensitive values in the proxy's errors. Needs an admin token.
    pub reveal: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    /// It has the current version.
    Current,
    /// It has the current version, which undid a rollout.
    Undone,
    Pending,
    HeldBack,
    Rejected,
    NoSnapshot,
    ReplicaBehind,
    Denied,
    Absent,
    /// It may be on a replica that does not answer.
    Unknown,
}
text_as_in_json!(Cause);

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Diagnosis {
    pub id: String,
    /// `current`, `undone`, `pending`, `held-back`, `rejected`, `no-snapshot` or `replica-behind`, for the first of
    /// `processes`. Without any: `denied`, `absent` or `unknown`.
    #[schema(value_type = String)]
    pub cause: OrUnknown<Cause>,
    /// The answer in one sentence. Its wording may change.
    pub verdict: String,
    /// Up to ten of the processes with this id, those without the current version first.
    pub processes: Vec<Process>,
    /// How many more processes there are.
    pub omitted: usize,
    /// Where it last was, if it is not connected and some replica remembers it.
    pub last_seen: Option<Sighting>,
    /// The last refusal of this id for its certificate, if that was within ten minutes.
    pub denied: Option<Sighting>,
    /// Replicas that did not answer, or whose release lacks this route.
    pub unreachable: Vec<String>,
    /// No quorum confirmed what the current version is.
    pub stale: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Sighting {
    pub replica: String,
    #[schema(format = DateTime)]
    pub time: String,
    /// Its `node.cluster`.
    pub cluster: String,
    /// Which snapshot it would get, and why.
    pub selection: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Process {
    #[schema(value_type = String)]
    pub cause: OrUnknown<Cause>,
    pub verdict: String,
    /// As in the list of proxies, with the error of a rejection.
    pub proxy: Proxy,
    /// Which snapshot it gets, and why.
    pub selection: String,
    /// The version that it is served: not the current one while a rollout holds it back, or after a fallback.
    pub target_version: Option<u64>,
    pub current_version: Option<u64>,
    /// The snapshot or layer whose rollout is releasing the current version, or was undone by it.
    pub rollout: Option<String>,
    /// What its stream is waiting for.
    pub waiting_for: Option<String>,
    /// What it holds and lacks of the current version.
    pub resources: Vec<ResourceGroup>,
    /// The last response of each type, oldest first.
    pub exchanges: Vec<Exchange>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ResourceGroup {
    #[serde(rename = "type")]
    pub kind: String,
    /// `held`; lacking as `rejected`, `unanswered`, `unsent` or `unrequested`; `missing` if it asks for what does not
    /// exist; `removed` if it has what the current version does not.
    pub state: String,
    pub count: usize,
    /// Up to 20, each cut to 256 bytes.
    pub names: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Exchange {
    #[serde(rename = "type")]
    pub kind: String,
    /// The version that was being delivered.
    pub version: u64,
    #[schema(format = DateTime)]
    pub sent: String,
    /// `accepted`, `rejected` or `unanswered`.
    pub answer: String,
    pub answered_after_ms: Option<u64>,
}
