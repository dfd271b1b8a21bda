//! One page of the proxies of all replicas.

use chancery_xds::ProxyStatus;
use futures_util::future::join_all;

use crate::peers::{Filter, Peers, ProxiesRequest, processes};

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

pub async fn page(peers: &Peers, filter: Filter, after: Option<String>, limit: usize) -> Listing {
    let mut members = peers.members();
    members.sort();
    let (after, after_process) = after.as_deref().map(processes::parse).unzip();
    // One more than a page from each tells whether there is a next one. Replicas that the filter leaves out are
    // asked for none, which finds those that are unreachable in the same second as the rest.
    let asked = members.iter().map(|member| {
        let wanted = filter.replica.as_ref().is_none_or(|replica| replica == member);
        let limit = if wanted { limit.saturating_add(1) } else { 0 };
        let after = after.map(str::to_owned);
        let request = ProxiesRequest { filter: filter.clone(), after, after_process, limit };
        async move { peers.call(member, &request).await }
    });

    let (mut proxies, mut unreachable) = (Vec::new(), Vec::new());
    for (member, reply) in members.iter().zip(join_all(asked).await) {
        match reply {
            Some(found) => proxies
                .extend(found.into_iter().map(|status| Proxy { replica: member.clone(), status })),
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
    processes::dedup(&mut proxies, name, |kept, part| kept.status.merge(part.status.clone()));
    // A replica of an earlier release ignores the search.
    proxies.retain(|it| filter.search.finds(&it.status));
    Listing { proxies, unreachable, next }
}
