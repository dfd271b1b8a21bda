//! Whether proxies have accepted a change, and waiting until they have.

use std::time::Duration;

use chancery_proto::parse_duration;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// How long a replica may hold its reply back for a delivery. A number without a unit is read as seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Wait(pub Duration);

impl Wait {
    pub const MAX: Duration = Duration::from_secs(600);
}

impl TryFrom<String> for Wait {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Wait, Self::Error> {
        let wait = parse_duration(&text).or_else(|| parse_duration(&format!("{text}s")));
        let wait = wait.ok_or("must be a duration such as 500ms, 30s or 1m30s")?;
        if wait <= Wait::MAX { Ok(Wait(wait)) } else { Err("must be at most 10m") }
    }
}

impl From<Wait> for String {
    fn from(Wait(wait): Wait) -> String {
        format!("{}ms", wait.as_millis())
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct DeliveryParams {
    /// The `revision` that a write answered with. By default that of the current version.
    pub revision: Option<u64>,
    /// Wait this long (`500ms`, `30s`, `2m`; at most 10 minutes) for proxies to accept or reject it.
    #[param(value_type = Option<String>)]
    pub wait: Option<Wait>,
    /// How many proxies must accept it for it to be `live`; by default 1.
    pub min_proxies: Option<usize>,
    /// Take the current version from this replica's copy, without a quorum.
    pub stale: bool,
}

/// Which proxies have accepted a revision, or a later one. The lists after `unreachable` are left out when empty.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
pub struct Delivery {
    /// At least `min_proxies` have accepted it, and so has every proxy that is or recently was connected. After a write
    /// of manifests, its objects are accepted too.
    #[serde(default)]
    #[schema(required)]
    pub live: bool,
    /// How many have accepted it.
    pub synced: usize,
    /// How many more `min_proxies` asks for. Left out when none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lacking: Option<usize>,
    /// The ids of those that have not answered yet, followed by the `missing` ones.
    pub pending: Vec<String>,
    pub rejected: Vec<Rejection>,
    /// Replicas that did not answer.
    pub unreachable: Vec<String>,
    /// Proxies that were recently connected without it, and are now on no replica that answers.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
    /// Unreachable replicas whose proxies are not known.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unknown: Vec<String>,
    /// Replicas that do not have the revision yet.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub behind: Vec<String>,
}

impl Delivery {
    /// Whether every proxy has accepted the revision, however few there are.
    pub fn is_accepted_by_all(&self) -> bool {
        let outstanding = [&self.pending, &self.missing, &self.unknown, &self.behind];
        self.rejected.is_empty() && outstanding.iter().all(|names| names.is_empty())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Rejection {
    pub id: String,
    /// The proxy's error message.
    pub error: String,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn waits_take_common_units_up_to_ten_minutes() {
        let millis = |text: &str| Some(Wait::try_from(text.to_owned()).ok()?.0.as_millis());
        let texts = ["500ms", "30s", "2m", "1m30s", "7", "1.5s", "0", "600000ms"];
        let expected = [500, 30_000, 120_000, 90_000, 7000, 1500, 0, 600_000];
        assert_eq!(texts.map(millis), expected.map(Some));
        for text in ["", "s", "-1s", "601", "1h", "1d", "1e9", "NaN", "1.2.3", &"9".repeat(400)] {
            assert_eq!(millis(text), None, "{text}");
        }
    }
}
