//! The requests that replicas make about proxies, and their replies.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use chancery_xds::{Delivery, ProxyStatus, SyncState, Verdict};
use serde::{Deserialize, Serialize};

use super::filter::Filter;
use super::rpc::PeerRequest;

/// The longest that a replica holds an answer back for delivery to finish. Well under the time-out of a request.
pub const MAX_HOLD: Duration = Duration::from_millis(250);

/// How many proxies a write of the snapshot would reach, and their ids.
#[derive(Serialize, Deserialize)]
pub struct AudienceRequest {
    pub snapshot: String,
    /// Asks for the [labels](processes::label) of processes. An earlier release gives ids, and not all of them.
    #[serde(default)]
    pub by_process: bool,
}

impl PeerRequest for AudienceRequest {
    const TOPIC: &'static str = "fleet.audience.v1";
    type Reply = (usize, Vec<String>);
}

/// How many xDS streams are open.
#[derive(Serialize, Deserialize)]
pub struct StreamsRequest {}

impl PeerRequest for StreamsRequest {
    const TOPIC: &'static str = "fleet.streams.v1";
    type Reply = usize;
}

/// The first `limit` proxies past `after` that pass the filter.
#[derive(Serialize, Deserialize)]
pub struct ProxiesRequest {
    pub filter: Filter,
    pub after: Option<String>,
    /// If some processes of that id are still to come, the last one that is not.
    #[serde(default)]
    pub after_process: Option<u64>,
    pub limit: usize,
}

impl PeerRequest for ProxiesRequest {
    const TOPIC: &'static str = "fleet.proxies.v1";
    type Reply = Vec<ProxyStatus>;
}

/// When each of these proxies connected, for those that are connected. Only an earlier release asks.
#[derive(Serialize, Deserialize)]
pub struct ConnectedRequest {
    pub ids: BTreeSet<String>,
}

impl PeerRequest for ConnectedRequest {
    const TOPIC: &'static str = "fleet.sightings.v1";
    type Reply = Vec<(String, u64)>;
}

/// Where the proxies stand with a revision: as soon as none is pending, and else after `hold_ms`.
#[derive(Clone, Serialize, Deserialize)]
pub struct DeliveryRequest {
    pub snapshot: Option<String>,
    #[serde(default)]
    pub service: Option<String>,
    #[serde(default)]
    pub secret: Option<String>,
    pub revision: u64,
    pub hold_ms: u64,
}

impl PeerRequest for DeliveryRequest {
    const TOPIC: &'static str = "fleet.progress.v1";
    type Reply = DeliveryReply;
}

/// A [`Delivery`] that gives each error once. Most proxies report the same error, and a reply that repeated it for
/// thousands of them might not arrive in time, which would hide the rejection.
#[derive(Default, Serialize, Deserialize)]
pub struct DeliveryReply {
    pub seen: bool,
    pub synced: Vec<String>,
    pub pending: Vec<String>,
    /// Ids by error.
    pub rejected: BTreeMap<String, Vec<String>>,
    /// The process of each id above, in that order. An earlier release gives none.
    #[serde(default)]
    pub processes: Option<Vec<u64>>,
}

impl From<Delivery> for DeliveryReply {
    fn from(Delivery { seen, mut proxies }: Delivery) -> DeliveryReply {
        proxies.sort_by(|a, b| a.2.cmp(&b.2));
        let processes = Some(proxies.iter().map(|(_, process, _)| *process).collect());
        let mut reply = DeliveryReply { seen, processes, ..DeliveryReply::default() };
        for (id, _, verdict) in proxies {
            match verdict {
                Verdict::Accepted => reply.synced.push(id),
                Verdict::Pending => reply.pending.push(id),
                Verdict::Rejected(error) => reply.rejected.entry(error).or_default().push(id),
            }
        }
        reply
    }
}

impl DeliveryReply {
    pub fn is_settled(&self) -> bool {
        self.seen && self.pending.is_empty()
    }

    /// Each id with its process and its verdict.
    pub fn verdicts(&self) -> impl Iterator<Item = (&str, u64, Verdict<&str>)> {
        let synced = self.synced.iter().map(|id| (id, Verdict::Accepted));
        let pending = self.pending.iter().map(|id| (id, Verdict::Pending));
        let rejected = self.rejected.iter().flat_map(|(error, ids)| {
            ids.iter().map(move |id| (id, Verdict::Rejected(error.as_str())))
        });
        let processes = self.processes.iter().flatten().copied().chain(std::iter::repeat(0));
        let all = synced.chain(pending).chain(rejected).zip(processes);
        all.map(|((id, verdict), process)| (id.as_str(), process, verdict))
    }
}

/// The proxies that pass the filter.
#[derive(Serialize, Deserialize)]
pub struct CensusRequest {
    pub filter: Filter,
}

impl PeerRequest for CensusRequest {
    const TOPIC: &'static str = "fleet.roll.v1";
    /// Ids and processes. An earlier release gives the time of connection in place of the process.
    type Reply = Vec<(ProxyGroup, Vec<(String, u64)>)>;
}

/// What proxies are counted by. Most of a fleet shares a few of these.
#[derive(PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProxyGroup {
    pub snapshot: Option<String>,
    pub version: Option<u64>,
    pub region: String,
    pub state: SyncState,
}
