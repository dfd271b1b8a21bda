//! The proxies of all replicas, and whether a change is live on them.
//!
//! This state changes far too often for the log, so a replica that is asked puts the question to every member and
//! merges the answers. For a member that gives none it has the `ledger`, which remembers who was there.

mod absence;
mod census;
mod delivery;
mod ledger;
mod listing;
mod processes;
mod questions;
mod search;
#[cfg(test)]
mod tests;
mod trial;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::Store;
use chancery_xds::Hub;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::Semaphore;

pub use self::absence::Absences;
use self::absence::Book;
pub use self::census::{Census, Counts, UNKNOWN};
pub use self::delivery::{Goal, Report};
pub use self::ledger::Absent;
pub use self::listing::{Filter, Listing, Proxy};
use self::questions::{Audience, Question, Responder, Streams};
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
    book: Arc<Book>,
}

impl Fleet {
    /// Also makes this replica answer the others' questions about the proxies of `hub`.
    pub fn new(store: Store, hub: Arc<Hub>) -> Fleet {
        let fleet = Fleet::over(Arc::new(store.clone()), Book::new(store.name(), hub.clone()));
        absence::answer_questions(&store, fleet.book.clone());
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

    fn over(members: Arc<dyn Members>, book: Book) -> Fleet {
        let waiting = Arc::new(Semaphore::new(MAX_WAITING));
        Fleet { members, waiting, board: Arc::default(), book: Arc::new(book) }
    }

    /// How many proxies a write of the snapshot would reach. Those that are looking for a replica count.
    pub async fn count(&self, snapshot: &str) -> usize {
        let members = self.members.names();
        let question = Audience { snapshot: snapshot.to_owned(), by_process: true };
        let answers = join_all(members.iter().map(|member| self.ask(member, &question))).await;
        let silent = members.iter().zip(&answers).filter(|(_, answer)| answer.is_none());
        let silent: Vec<_> = silent.map(|(member, _)| member.clone()).collect();
        let absent = self.absences(Some(snapshot), None, &silent).await.proxies;

        let answers = || answers.iter().flatten();
        let unnamed: usize = answers().map(|(all, named)| all.saturating_sub(named.len())).sum();
        let mut named: Vec<_> =
            answers().flat_map(|(_, named)| named).map(|it| processes::parse(it)).collect();
        processes::one_each(&mut named, |it| *it, |_, _| {});
        named.len() + unnamed + absent.iter().filter(|it| !it.closed).count()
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
}
