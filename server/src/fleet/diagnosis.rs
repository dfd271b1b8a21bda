//! Gathers what all replicas know of one node id.

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::{Diagnosis, MAX_DIAGNOSED};

use super::absence::LocalLedger;
use crate::peers::{
    DiagnosisReply, DiagnosisRequest, MAX_HOLD, PeerRequest, Peers, Sighting, answer, blocking,
    decode, encode, processes,
};

pub struct Diagnosed {
    pub replica: String,
    pub is_replica_behind: bool,
    pub diagnosis: Diagnosis,
}

#[derive(Default)]
pub struct Findings {
    /// Those that most need explaining come first.
    pub processes: Vec<Diagnosed>,
    pub omitted: usize,
    /// Its latest stream that has ended, or is on a replica that does not answer.
    pub last_seen: Option<Sighting>,
    pub denied: Option<Sighting>,
    pub unreachable: Vec<String>,
}

pub async fn gather(peers: &Peers, request: &DiagnosisRequest) -> Findings {
    let members = peers.members();
    let (mut found, mut sightings, mut denials) = (Findings::default(), Vec::new(), Vec::new());
    for (member, reply) in members.iter().zip(peers.call_each(&members, request).await) {
        let Some(reply) = reply else {
            found.unreachable.push(member.clone());
            continue;
        };
        found.omitted += reply.omitted;
        found.processes.extend(reply.processes.into_iter().map(|diagnosis| Diagnosed {
            replica: member.clone(),
            is_replica_behind: reply.is_behind,
            diagnosis,
        }));
        sightings.extend(reply.sightings);
        denials.extend(reply.denial.map(|denial| Sighting {
            replica: member.clone(),
            cluster: denial.cluster,
            ago_ms: denial.ago_ms,
            has_left: true,
        }));
    }
    processes::dedup(
        &mut found.processes,
        |it| (&it.diagnosis.status.id, it.diagnosis.status.process),
        |kept, part| {
            if part.is_replica_behind {
                (kept.replica, kept.is_replica_behind) = (part.replica.clone(), true);
            }
            kept.diagnosis.merge(part.diagnosis.clone());
        },
    );
    found.processes.sort_by_key(|it| (it.diagnosis.urgency(), !it.is_replica_behind));
    found.omitted += found.processes.len().saturating_sub(MAX_DIAGNOSED);
    found.processes.truncate(MAX_DIAGNOSED);
    sightings.retain(|it| it.has_left || found.unreachable.contains(&it.replica));
    found.last_seen = sightings.into_iter().min_by_key(|it| it.ago_ms);
    found.denied = denials.into_iter().min_by_key(|it| it.ago_ms);
    found
}

/// Makes this replica answer the request.
pub fn register(store: &Store, local: Arc<LocalLedger>) {
    answer(store, DiagnosisRequest::TOPIC, move |body| respond(local.clone(), body));
}

async fn respond(local: Arc<LocalLedger>, body: Bytes) -> Result<Bytes, String> {
    let DiagnosisRequest { id, scope, revision } = decode(&body)?;
    let is_behind = tokio::time::timeout(MAX_HOLD, local.hub.serves(revision)).await.is_err();
    let look = move || {
        // The same rule as in the list of proxies.
        let is_covered = |cluster: &str| match local.hub.snapshot_for(&id, cluster) {
            Some(snapshot) => scope.covers(&snapshot),
            None => scope.covers(&id) || scope.covers(cluster),
        };
        let (processes, omitted) = local.hub.diagnose(&id, is_covered);
        let denial = local.hub.denials(&id).into_iter().find(|it| is_covered(&it.cluster));
        let sightings = local.current().sightings(&id, is_covered, local.now());
        encode(&DiagnosisReply { is_behind, processes, omitted, denial, sightings })
    };
    blocking(look).await?
}
