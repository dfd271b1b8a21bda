//! One page of the proxies of all replicas.

use chancery_xds::{ProxyStatus, SyncState};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use super::questions::Proxies;
use super::{Fleet, Search, processes};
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
    /// Where the next page starts: after an id, or after one process of it.
    pub next: Option<String>,
}

impl Fleet {
    pub async fn proxies(&self, filter: Filter, after: Option<String>, limit: usize) -> Listing {
        let mut members = self.members.names();
        members.sort();
        let (after, after_process) = after.as_deref().map(processes::parse).unzip();
        // One more than a page from each tells whether there is a next one. Replicas that the filter leaves out are
        // asked for none, which finds those that are unreachable in the same second as the rest.
        let asked = members.iter().map(|member| {
            let wanted = filter.replica.as_ref().is_none_or(|replica| replica == member);
            let limit = if wanted { limit.saturating_add(1) } else { 0 };
            let after = after.map(str::to_owned);
            let question = Proxies { filter: filter.clone(), after, after_process, limit };
            async move { self.ask(member, &question).await }
        });

        let (mut proxies, mut unreachable) = (Vec::new(), Vec::new());
        for (member, answer) in members.iter().zip(join_all(asked).await) {
            match answer {
                Some(found) => proxies.extend(
                    found.into_iter().map(|status| Proxy { replica: member.clone(), status }),
                ),
                None => unreachable.push(member.clone()),
            }
        }
        fn name(proxy: &Proxy) -> (&str, u64) {
            (&proxy.status.id, proxy.status.process)
        }
        processes::sort(&mut proxies, name);
        let page = proxies.chunk_by(|a, b| name(a) == name(b)).take(limit).map(<[_]>::len).sum();
        let rest = proxies.split_off(page);
        let next = proxies.last().zip(rest.first()).map(|(last, following)| {
            let (id, process) = name(last);
            let is_plain = id != following.status.id && processes::parse(id).0 == id;
            if is_plain { id.to_owned() } else { processes::label(id, process) }
        });
        processes::one_each(&mut proxies, name, |kept, part| {
            kept.status.merge(part.status.clone())
        });
        // A replica of an earlier release ignores the search.
        proxies.retain(|it| filter.search.finds(&it.status));
        Listing { proxies, unreachable, next }
    }
}
