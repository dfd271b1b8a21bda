//! One page of the proxies of all replicas.

use std::cmp::Reverse;

use chancery_xds::{ProxyStatus, SyncState};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::questions::Proxies;
use super::{Fleet, Search};
use crate::catalog::Scope;

/// A proxy passes if it matches every field that is set.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Filter {
    pub snapshot: Option<String>,
    pub state: Option<SyncState>,
    pub region: Option<String>,
    pub id_prefix: Option<String>,
    #[serde(default)]
    pub search: Search,
    /// Covers the proxy's snapshot, or a name under which it waits for one.
    #[serde(default)]
    pub scope: Scope,
    /// Applied by the replica that asks.
    #[serde(skip)]
    pub replica: Option<String>,
}

impl Filter {
    pub(super) fn passes(&self, proxy: &ProxyStatus) -> bool {
        (self.snapshot.is_none() || self.snapshot == proxy.snapshot)
            && self.state.is_none_or(|state| state == proxy.state)
            && self.region.as_ref().is_none_or(|region| *region == proxy.region)
            && self.id_prefix.as_ref().is_none_or(|prefix| proxy.id.starts_with(prefix))
            && self.search.finds(proxy)
            && match &proxy.snapshot {
                Some(snapshot) => self.scope.covers(snapshot),
                None => self.scope.covers(&proxy.id) || self.scope.covers(&proxy.cluster),
            }
    }

    /// Whether it could pass a proxy's old connection and not its new one.
    fn can_hide_a_move(&self) -> bool {
        self.snapshot.is_some()
            || self.state.is_some()
            || self.region.is_some()
            || self.replica.is_some()
            || !self.search.is_empty()
            || self.scope.is_limited()
    }
}

#[derive(Debug)]
pub struct Proxy {
    pub replica: String,
    pub status: ProxyStatus,
}

#[derive(Debug)]
pub struct Listing {
    /// Sorted by id. There may be fewer than were asked for even if more follow.
    pub proxies: Vec<Proxy>,
    pub unreachable: Vec<String>,
    /// The id after which the next page starts.
    pub next: Option<String>,
}

impl Fleet {
    pub async fn proxies(&self, filter: Filter, after: Option<String>, limit: usize) -> Listing {
        let mut members = self.members.names();
        members.sort();
        // One more than a page from each tells whether there is a next one. Replicas that the filter leaves out are
        // asked for none, which finds those that are unreachable in the same second as the rest.
        let asked = members.iter().map(|member| {
            let wanted = filter.replica.as_ref().is_none_or(|replica| replica == member);
            let limit = if wanted { limit.saturating_add(1) } else { 0 };
            let question = Proxies { filter: filter.clone(), after: after.clone(), limit };
            async move { self.ask(member, &question).await }
        });

        let (mut proxies, mut reached, mut unreachable) = (Vec::new(), Vec::new(), Vec::new());
        let answers = join_all(asked).await;
        for (member, answer) in members.iter().zip(answers) {
            match answer {
                Some(found) => {
                    proxies.extend(
                        found.into_iter().map(|status| Proxy { replica: member.clone(), status }),
                    );
                    reached.push(member.as_str());
                }
                None => unreachable.push(member.clone()),
            }
        }
        fn order(proxy: &Proxy) -> impl Ord {
            (&proxy.status.id, Reverse((proxy.status.connected_ms, &proxy.replica)))
        }
        proxies.sort_by(|a, b| order(a).cmp(&order(b)));
        proxies.dedup_by(|older, newer| older.status.id == newer.status.id);
        let more = proxies.len() > limit;
        proxies.truncate(limit);
        let next = proxies.last().filter(|_| more).map(|last| last.status.id.clone());
        // A replica of an earlier release ignores the search.
        proxies.retain(|it| filter.search.finds(&it.status));

        if filter.can_hide_a_move() {
            let ids = proxies.iter().map(|it| it.status.id.clone()).collect();
            let homes = self.homes(&reached, ids).await;
            proxies
                .retain(|it| homes.get(&it.status.id).is_none_or(|(_, home)| *home == it.replica));
        }
        Listing { proxies, unreachable, next }
    }
}
