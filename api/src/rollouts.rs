//! Rollouts, which release a version in waves, and the snapshots' default policies for them.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};

use crate::common::Limit;
use crate::policy::{Policy, Share, Span, Waves};
use crate::serde_util::text_as_in_json;
use crate::unknown::OrUnknown;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RolloutState {
    Running,
    /// No further wave opens. The open waves can still fail.
    Paused,
    Completed,
    /// A wave failed.
    Reverted,
    /// It was ended for another reason.
    Aborted,
}

impl RolloutState {
    pub fn is_active(self) -> bool {
        matches!(self, RolloutState::Running | RolloutState::Paused)
    }
}

impl OrUnknown<RolloutState> {
    pub fn is_active(&self) -> bool {
        matches!(self, OrUnknown::Known(state) if state.is_active())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaveState {
    Waiting,
    Delivering,
    Baking,
    Passed,
    Failed,
    /// It added no proxy, or an operator promoted the rollout past it.
    Skipped,
    /// The rollout was aborted first.
    Stopped,
}
text_as_in_json!(RolloutState, WaveState);

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutListParams {
    /// Only rollouts in this state.
    #[param(value_type = Option<String>)]
    pub state: Option<RolloutState>,
    /// The page size: 500 by default, and at most 1000.
    #[param(value_type = u32, minimum = 1)]
    pub limit: Limit,
    /// The `next` of the previous page.
    pub after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    pub stale: bool,
}

/// For `pause`, `resume`, `promote` and `abort`.
#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutCommandParams {
    /// The reason, for the audit trail; that of an abort also goes into the history.
    pub message: String,
    /// The author. With a token it is the token's name instead.
    pub author: String,
    /// With `promote` only: pass the current wave, and go on with the next.
    pub next: bool,
    /// Act only if the rollout's `revision` is still this: no wave has opened since, and no command was given.
    pub if_revision: Option<u64>,
}

/// A snapshot's latest rollout.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rollout {
    pub name: String,
    /// `running`, `paused`, `completed`, `reverted` (a wave failed) or `aborted`.
    #[schema(value_type = String)]
    pub state: OrUnknown<RolloutState>,
    /// The version that it releases.
    pub version: u64,
    pub last_good_version: u64,
    /// The store's revision at its last step: a wave that opened, or a command.
    #[serde(default)]
    #[schema(required)]
    pub revision: u64,
    /// The version that brought the last good content back.
    pub undo_version: Option<u64>,
    pub author: String,
    #[schema(format = DateTime)]
    pub started: String,
    #[schema(format = DateTime)]
    pub ended: Option<String>,
    #[schema(value_type = Policy)]
    pub policy: OrUnknown<Policy>,
    /// The latest open wave, from 1; 0 before the first.
    pub wave: usize,
    pub waves: Vec<RolloutWave>,
    /// Why it is not moving on yet.
    pub waiting_for: Option<String>,
    /// Set once all proxies of the latest wave have accepted the version.
    pub bake_remaining_ms: Option<u64>,
    /// `rejected`, `restarted`, `vanished`, `silent`, `errors`, `collapse`, `operator`, `unsupported` or `restored`.
    // Not an enum, so that a client can show a cause that a later release adds.
    pub cause: Option<String>,
    /// Why it did not complete.
    pub reason: Option<String>,
    /// The proxy that failed, or did worst.
    pub proxy: Option<String>,
    /// That proxy's error message.
    pub error: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutWave {
    pub wave: String,
    /// `waiting`, `delivering`, `baking`, `passed`, `failed`, `skipped` or `stopped`.
    #[schema(value_type = String)]
    pub state: OrUnknown<WaveState>,
    /// How many connected proxies it added; null until it opens.
    pub proxies: Option<usize>,
    /// Null if it is not known: no leader has given the progress of an open wave, or an operator ended the wave before
    /// it was counted.
    pub accepted: Option<usize>,
    /// The ids of at most 20 of its proxies.
    pub sample: Vec<String>,
    #[schema(format = DateTime)]
    pub opened: Option<String>,
    /// Its upstream requests on the new version, over the last minute or so; null without load reports.
    pub traffic: Option<RolloutTraffic>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutTraffic {
    pub successes: u64,
    pub errors: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct RolloutList {
    pub rollouts: Vec<Rollout>,
    /// The `after` of the next page, or null on the last page.
    pub next: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct PolicyParams {
    /// The reason, for the audit trail.
    pub message: String,
    /// The author. With a token it is the token's name instead.
    pub author: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewPolicy {
    /// `1,25%,100%`, or a list of the same.
    pub waves: Value,
    /// By default `30s`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub bake: Option<Span>,
    /// By default the bake time, within `20s` and `2m`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub patience: Option<Span>,
    /// By default `0%`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub tolerate: Option<Share>,
    /// Ignored, so that a reply can be sent back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
}

impl NewPolicy {
    /// A count may be written as a number or as a string.
    pub fn parse_waves(&self) -> Result<Waves, String> {
        let text = |wave: &Value| wave.as_str().map_or_else(|| wave.to_string(), str::to_owned);
        match &self.waves {
            Value::Array(waves) => waves.iter().map(text).collect::<Vec<_>>().join(",").parse(),
            waves => text(waves).parse(),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DefaultPolicy {
    pub name: String,
    #[serde(flatten)]
    #[schema(value_type = Policy)]
    pub policy: OrUnknown<Policy>,
}
