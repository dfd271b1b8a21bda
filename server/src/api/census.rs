//! The proxies in numbers, for a client that cannot afford to list them all.

use std::collections::BTreeMap;

use chancery_xds::SyncState;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::App;
use super::extract::Query;
use super::reply::Reply;
use crate::catalog::Caller;
use crate::fleet::{self, Census, Filter, Search};

#[derive(Serialize, ToSchema)]
struct Counts {
    synced: usize,
    pending: usize,
    rejected: usize,
    waiting: usize,
    /// Lately connected, and now on a replica that does not answer, or looking for another.
    unknown: usize,
}

impl From<fleet::Counts> for Counts {
    fn from(counts: fleet::Counts) -> Counts {
        let of = |state: SyncState| counts[state as usize];
        Counts {
            synced: of(SyncState::Synced),
            pending: of(SyncState::Pending),
            rejected: of(SyncState::Rejected),
            waiting: of(SyncState::Waiting),
            unknown: counts[fleet::UNKNOWN],
        }
    }
}

#[derive(Serialize, ToSchema)]
struct ProxyCounts {
    all: Counts,
    snapshots: BTreeMap<String, Counts>,
    /// By the last version accepted whole. Empty unless `snapshot` is given.
    versions: BTreeMap<String, Counts>,
    regions: BTreeMap<String, Counts>,
    replicas: BTreeMap<String, Counts>,
    /// Replicas that did not answer. For a minute their proxies count as `unknown`, and then not at all.
    unreachable: Vec<String>,
    /// For each of those, the streams that it held when it was last heard; null if no replica knows.
    last_had: BTreeMap<String, Option<usize>>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct CountParams {
    /// Only proxies that get this snapshot.
    snapshot: Option<String>,
    region: Option<String>,
    /// Only proxies connected to this member.
    replica: Option<String>,
    /// As for the list of proxies.
    #[serde(default)]
    #[param(value_type = String)]
    search: Search,
    /// Has no effect: this route never needs a quorum.
    #[serde(default, rename = "stale")]
    _stale: bool,
}

fn by<K: ToString>(groups: BTreeMap<K, fleet::Counts>) -> BTreeMap<String, Counts> {
    groups.into_iter().map(|(key, counts)| (key.to_string(), counts.into())).collect()
}

/// Count the proxies of all replicas by state
#[utoipa::path(get, path = "/v1/proxies/counts", tag = "proxies", params(CountParams), responses(
    (status = 200, description = "In all, and by snapshot, version, region and replica", body = ProxyCounts),
))]
pub async fn count_proxies(
    app: App,
    caller: Caller,
    Query(params, format): Query<CountParams>,
) -> Reply {
    let CountParams { snapshot, region, replica, search, .. } = params;
    let scope = caller.scope().clone();
    let filter = Filter { snapshot, region, replica, search, scope, ..Filter::default() };
    let Census { all, snapshots, versions, regions, replicas, unreachable } =
        app.fleet.census(filter).await;
    let is_large = snapshots.len() + regions.len() > 100;
    let body = ProxyCounts {
        all: all.into(),
        snapshots: by(snapshots),
        versions: by(versions),
        regions: by(regions),
        replicas: by(replicas),
        unreachable: unreachable.keys().cloned().collect(),
        last_had: unreachable,
    };
    format.render_if(is_large, &app.catalog, body).await
}
