//! The calls between replicas during a rollout.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_catalog::rollouts::Counts;
use chancery_store::Store;
use chancery_xds::{Hub, Survey};
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::rpc::{PeerRequest, Peers, answer, blocking, decode, encode};

#[derive(Serialize, Deserialize)]
struct SurveyRequest {
    snapshot: String,
    cursor: Option<u64>,
    #[serde(default)]
    misplaced: Vec<u64>,
}

impl PeerRequest for SurveyRequest {
    const TOPIC: &'static str = "rollout.survey.v1";
    type Reply = Survey;
}

#[derive(Serialize, Deserialize)]
struct ProgressRequest {
    snapshot: String,
}

impl PeerRequest for ProgressRequest {
    const TOPIC: &'static str = "rollout.progress.v1";
    type Reply = Option<Progress>;
}

/// How the latest wave is doing. Replicas ask the leader for it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    pub version: u64,
    pub wave: usize,
    pub counts: Counts,
    pub bake_remaining_ms: Option<u64>,
    pub waiting_for: Option<String>,
}

/// The calls between the replica that drives a rollout and the others. Cheap to clone.
#[derive(Clone)]
pub struct RolloutPeers {
    peers: Peers,
    /// The progress of the rollouts that this replica drives, by snapshot.
    progress: Arc<Mutex<HashMap<String, Progress>>>,
}

impl RolloutPeers {
    pub fn new(peers: Peers) -> RolloutPeers {
        RolloutPeers { peers, progress: Arc::default() }
    }

    /// Makes this replica answer the others' requests.
    pub fn register(&self, store: &Store, hub: Arc<Hub>) {
        answer(store, SurveyRequest::TOPIC, move |body| {
            let hub = hub.clone();
            blocking(move || {
                let SurveyRequest { snapshot, cursor, misplaced } = decode(&body)?;
                encode(&hub.survey(&snapshot, cursor, &misplaced))
            })
            .map(Result::flatten)
        });
        // The handler must not hold `self.peers`, or the store would keep itself alive.
        let driven = self.progress.clone();
        let progress = move |body: Bytes| {
            let ProgressRequest { snapshot } = decode(&body)?;
            encode(&driven.lock().get(&snapshot))
        };
        answer(store, ProgressRequest::TOPIC, move |body| std::future::ready(progress(body)));
    }

    /// Every member's survey, or `None` if it gives none. `cursors` keeps each load report from coming twice.
    pub async fn survey(
        &self,
        snapshot: &str,
        cursors: &mut HashMap<String, u64>,
        misplaced: &[u64],
    ) -> Vec<(String, Option<Survey>)> {
        let ask = |member: String| {
            let request = SurveyRequest {
                snapshot: snapshot.to_owned(),
                cursor: cursors.get(&member).copied(),
                misplaced: misplaced.to_vec(),
            };
            async move { (member.clone(), self.peers.call(&member, &request).await) }
        };
        let surveys = join_all(self.peers.members().into_iter().map(ask)).await;
        let answered =
            surveys.iter().filter_map(|(member, survey)| Some((member, survey.as_ref()?)));
        cursors.extend(answered.map(|(member, survey)| (member.clone(), survey.cursor)));
        surveys
    }

    /// Asks whichever member drives the snapshot's rollout. `None` unless that is at this version and wave.
    pub async fn progress(&self, snapshot: &str, version: u64, wave: usize) -> Option<Progress> {
        let (members, request) =
            (self.peers.members(), ProgressRequest { snapshot: snapshot.to_owned() });
        let mut replies: FuturesUnordered<_> =
            members.iter().map(|member| self.peers.call(member, &request)).collect();
        while let Some(reply) = replies.next().await {
            if let Some(Some(progress)) = reply
                && (progress.version, progress.wave) == (version, wave)
            {
                return Some(progress);
            }
        }
        None
    }

    pub fn post_progress(&self, snapshot: &str, progress: Progress) {
        self.progress.lock().insert(snapshot.to_owned(), progress);
    }

    pub fn keep_progress(&self, is_driven: impl Fn(&str) -> bool) {
        self.progress.lock().retain(|snapshot, _| is_driven(snapshot));
    }
}
