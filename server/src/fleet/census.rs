//! How many proxies are in each state, over all replicas.

use std::collections::{BTreeMap, HashMap};

use chancery_xds::{ProxyStatus, SyncState};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::questions::Question;
use super::{Filter, Fleet};

/// The proxies that pass the filter.
#[derive(Serialize, Deserialize)]
pub struct Roll {
    pub filter: Filter,
}

impl Question for Roll {
    const TOPIC: &'static str = "fleet.roll.v1";
    /// Ids and times of connection, so that a proxy which has moved counts once.
    type Answer = Vec<(Standing, Vec<(String, u64)>)>;
}

/// What proxies are counted by. Most of a fleet shares a few of these.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Standing {
    snapshot: Option<String>,
    version: Option<u64>,
    region: String,
    state: SyncState,
}

impl Roll {
    pub fn call(&self, proxies: Vec<ProxyStatus>) -> <Roll as Question>::Answer {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for proxy in proxies.into_iter().filter(|it| self.filter.passes(it)) {
            let ProxyStatus { id, connected_ms, snapshot, version, region, state, .. } = proxy;
            let standing = Standing { snapshot, version, region, state };
            groups.entry(standing).or_default().push((id, connected_ms));
        }
        groups.into_iter().collect()
    }
}

/// Indexed by [`SyncState`].
pub type Counts = [usize; SyncState::ALL.len()];

#[derive(Debug, Default)]
pub struct Census {
    pub all: Counts,
    pub snapshots: BTreeMap<String, Counts>,
    /// By the last version accepted whole. Only when the filter names a snapshot.
    pub versions: BTreeMap<u64, Counts>,
    pub regions: BTreeMap<String, Counts>,
    pub replicas: BTreeMap<String, Counts>,
    pub unreachable: Vec<String>,
}

impl Fleet {
    pub async fn census(&self, filter: Filter) -> Census {
        let mut members = self.members.names();
        members.retain(|member| filter.replica.as_ref().is_none_or(|only| only == member));
        members.sort();
        let question = Roll { filter };
        let answers = join_all(members.iter().map(|member| self.ask(member, &question))).await;

        let (mut census, mut newest) = (Census::default(), HashMap::new());
        for (member, answer) in members.iter().zip(&answers) {
            let Some(groups) = answer else {
                census.unreachable.push(member.clone());
                continue;
            };
            for (standing, proxies) in groups {
                for (id, connected_ms) in proxies {
                    let known = newest.entry(id).or_insert((connected_ms, member, standing));
                    if connected_ms >= known.0 {
                        *known = (connected_ms, member, standing);
                    }
                }
            }
        }
        for (_, member, Standing { snapshot, version, region, state }) in newest.into_values() {
            let state = *state as usize;
            census.all[state] += 1;
            census.regions.entry(region.clone()).or_default()[state] += 1;
            census.replicas.entry(member.clone()).or_default()[state] += 1;
            if let Some(snapshot) = snapshot {
                census.snapshots.entry(snapshot.clone()).or_default()[state] += 1;
            }
            if let Some(version) = version.filter(|_| question.filter.snapshot.is_some()) {
                census.versions.entry(version).or_default()[state] += 1;
            }
        }
        census
    }
}
