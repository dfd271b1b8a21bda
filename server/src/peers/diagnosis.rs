//! The request for all that a member knows of one node id.

use chancery_catalog::Scope;
use chancery_xds::{Denial, Diagnosis};
use serde::{Deserialize, Serialize};

use super::rpc::PeerRequest;

#[derive(Serialize, Deserialize)]
pub struct DiagnosisRequest {
    pub id: String,
    pub scope: Scope,
    /// The member waits a moment until it serves this revision.
    pub revision: u64,
}

impl PeerRequest for DiagnosisRequest {
    const TOPIC: &'static str = "fleet.diagnosis.v1";
    type Reply = DiagnosisReply;
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct DiagnosisReply {
    /// The member does not serve the revision yet.
    pub is_behind: bool,
    pub processes: Vec<Diagnosis>,
    pub omitted: usize,
    pub denial: Option<Denial>,
    /// The latest on each member, by this member's ledger.
    pub sightings: Vec<Sighting>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sighting {
    pub replica: String,
    pub cluster: String,
    pub ago_ms: u64,
    /// Its stream is known to have ended.
    pub has_left: bool,
}
