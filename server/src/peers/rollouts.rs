//! What replicas ask each other during a rollout.

use std::collections::HashMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::{Hub, Survey};
use futures_util::StreamExt;
use futures_util::future::join_all;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::Fleet;
use super::questions::{Question, decode, encode};
use crate::rollout::Progress;

/// The progress of the rollouts that this replica drives, by snapshot.
pub type Board = Arc<Mutex<HashMap<String, Progress>>>;

#[derive(Serialize, Deserialize)]
struct Trial {
    snapshot: String,
    cursor: Option<u64>,
    #[serde(default)]
    misplaced: Vec<u64>,
}

impl Question for Trial {
    const TOPIC: &'static str = "rollout.survey.v1";
    type Answer = Survey;
}

#[derive(Serialize, Deserialize)]
struct Posted {
    snapshot: String,
}

impl Question for Posted {
    const TOPIC: &'static str = "rollout.progress.v1";
    type Answer = Option<Progress>;
}

pub fn answer_questions(store: &Store, hub: Arc<Hub>, board: Board) {
    let survey = move |body: Bytes| {
        let hub = hub.clone();
        tokio::task::spawn_blocking(move || {
            let Trial { snapshot, cursor, misplaced } = decode(&body)?;
            encode(&hub.survey(&snapshot, cursor, &misplaced))
        })
    };
    store.answer(
        Trial::TOPIC,
        Arc::new(move |body| {
            let task = survey(body);
            Box::pin(async { task.await.map_err(|error| error.to_string())? })
        }),
    );
    let progress = move |body: Bytes| {
        let Posted { snapshot } = decode(&body)?;
        encode(&board.lock().get(&snapshot))
    };
    store.answer(Posted::TOPIC, Arc::new(move |body| Box::pin(std::future::ready(progress(body)))));
}

impl Fleet {
    /// Every member's survey, or `None` if it gives none. `cursors` keeps each load report from coming twice.
    pub(crate) async fn survey(
        &self,
        snapshot: &str,
        cursors: &mut HashMap<String, u64>,
        misplaced: &[u64],
    ) -> Vec<(String, Option<Survey>)> {
        let ask = |member: String| {
            let question = Trial {
                snapshot: snapshot.to_owned(),
                cursor: cursors.get(&member).copied(),
                misplaced: misplaced.to_vec(),
            };
            async move { (member.clone(), self.ask(&member, &question).await) }
        };
        let surveys = join_all(self.members.names().into_iter().map(ask)).await;
        let answered = surveys.iter().filter_map(|(member, it)| Some((member, it.as_ref()?)));
        cursors.extend(answered.map(|(member, survey)| (member.clone(), survey.cursor)));
        surveys
    }

    /// From whichever member drives the snapshot's rollout, if that is at this version and wave.
    pub async fn rollout_progress(
        &self,
        snapshot: &str,
        version: u64,
        wave: usize,
    ) -> Option<Progress> {
        let (members, question) = (self.members.names(), Posted { snapshot: snapshot.to_owned() });
        let mut answers: FuturesUnordered<_> =
            members.iter().map(|it| self.ask(it, &question)).collect();
        while let Some(answer) = answers.next().await {
            if let Some(progress) =
                answer.flatten().filter(|it| (it.version, it.wave) == (version, wave))
            {
                return Some(progress);
            }
        }
        None
    }

    pub(crate) fn post_progress(&self, snapshot: &str, progress: Progress) {
        self.board.lock().insert(snapshot.to_owned(), progress);
    }

    pub(crate) fn keep_progress(&self, is_driven: impl Fn(&str) -> bool) {
        self.board.lock().retain(|snapshot, _| is_driven(snapshot));
    }
}
