//! The proxies of all replicas, and whether a change is live on them.
//!
//! This state changes far too often for the log, so a replica that is asked puts the question to every member and
//! merges the answers. A proxy that has moved can show on two replicas until the first notices; it counts once, by its
//! newest connection.

mod census;
mod delivery;
mod listing;
mod questions;
mod search;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::Hub;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;

pub use self::census::{Census, Counts};
pub use self::delivery::Report;
pub use self::listing::{Filter, Listing, Proxy};
use self::questions::{Audience, Question, Responder, Sightings, Streams};
pub use self::search::Search;

/// What a member that does not answer costs.
const ASK_TIMEOUT: Duration = Duration::from_secs(1);
/// Requests that wait for delivery at one time. Further ones are told the present state at once.
const MAX_WAITING: usize = 1024;

/// The way to the members of the cluster, this one included.
trait Members: Send + Sync {
    fn names(&self) -> Vec<String>;
    fn ask<'a>(
        &'a self,
        member: &'a str,
        topic: &'static str,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, String>>;
}

impl Members for Store {
    fn names(&self) -> Vec<String> {
        self.members()
    }

    fn ask<'a>(
        &'a self,
        member: &'a str,
        topic: &'static str,
        body: Bytes,
    ) -> BoxFuture<'a, Result<Bytes, String>> {
        Box::pin(async move {
            Store::ask(self, member, topic, body, ASK_TIMEOUT).await.map_err(|it| it.to_string())
        })
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Fleet {
    members: Arc<dyn Members>,
    waiting: Arc<Semaphore>,
    board: trial::Board,
}

impl Fleet {
    /// Also makes this replica answer the others' questions about the proxies of `hub`.
    pub fn new(store: Store, hub: Arc<Hub>) -> Fleet {
        let fleet = Fleet::over(Arc::new(store.clone()));
        trial::answer_questions(&store, hub.clone(), fleet.board.clone());
        let responder = Responder::new(hub);
        for topic in questions::TOPICS {
            let responder = responder.clone();
            store.answer(
                topic,
                Arc::new(move |body| Box::pin(responder.clone().answer(topic, body))),
            );
        }
        fleet
    }

    fn over(members: Arc<dyn Members>) -> Fleet {
        Fleet { members, waiting: Arc::new(Semaphore::new(MAX_WAITING)), board: Arc::default() }
    }

    /// How many proxies a write of the snapshot would reach, on the replicas that answer.
    pub async fn count(&self, snapshot: &str) -> usize {
        let (members, question) =
            (self.members.names(), Audience { snapshot: snapshot.to_owned() });
        let answers = join_all(members.iter().map(|member| self.ask(member, &question))).await;
        let (mut total, mut seen) = (0, HashSet::new());
        for (count, ids) in answers.into_iter().flatten() {
            let repeated = ids.into_iter().map(|id| seen.insert(id)).filter(|new| !new).count();
            total += count.saturating_sub(repeated);
        }
        total
    }

    /// How many xDS streams each member that answers holds.
    pub async fn streams(&self) -> HashMap<String, usize> {
        let ask =
            async |member: String| Some((member.clone(), self.ask(&member, &Streams {}).await?));
        join_all(self.members.names().into_iter().map(ask)).await.into_iter().flatten().collect()
    }

    /// `None` if the member gives no usable answer in time.
    async fn ask<Q: Question>(&self, member: &str, question: &Q) -> Option<Q::Answer> {
        let body = serde_json::to_vec(question).ok()?;
        let answer = self.members.ask(member, Q::TOPIC, body.into()).await;
        let answer = answer
            .and_then(|bytes| serde_json::from_slice(&bytes).map_err(|error| error.to_string()));
        answer
            .inspect_err(|error| tracing::debug!(member, topic = Q::TOPIC, error, "no answer"))
            .ok()
    }

    /// For each of `ids` that one of `members` has, the member with its newest connection.
    async fn homes(
        &self,
        members: &[&str],
        ids: BTreeSet<String>,
    ) -> HashMap<String, (u64, String)> {
        let mut homes = HashMap::new();
        if ids.is_empty() || members.len() < 2 {
            return homes;
        }
        let question = Sightings { ids };
        let answers = join_all(members.iter().map(|member| self.ask(member, &question))).await;
        for (member, answer) in members.iter().zip(answers) {
            for (id, connected_ms) in answer.into_iter().flatten() {
                let sighting = (connected_ms, (*member).to_owned());
                if homes.get(&id).is_none_or(|newest| *newest < sighting) {
                    homes.insert(id, sighting);
                }
            }
        }
        homes
    }
}
