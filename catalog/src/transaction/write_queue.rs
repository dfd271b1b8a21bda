//! Whose turn it is to write a subject.
//!
//! Within a replica, writers of one subject queue. Between replicas they race, and the leader's writers, having the
//! shortest round trip, would win every time. So a writer that keeps losing *claims* the subject at the other
//! replicas, whose writers then hold back if their turn began later. Claims are advice that expires by itself: losing
//! one costs time, and correctness rests on the transaction's conditions alone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Clock, Store};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::Instant;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::model::Subject;

/// The number is the version of [`Notice`]. A replica that does not know it answers with an error that names it.
const TOPIC: &str = "catalog.claim.v1";
const LEASE: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_millis(400);
const MAX_CLAIMS: usize = 4096;

/// Orders turns alike on every replica, so that two writers never hold back for each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Rank {
    since_ms: u64,
    member: String,
}

#[derive(Serialize, Deserialize)]
struct Notice {
    subject: Subject,
    rank: Rank,
    held: bool,
}

#[derive(Default)]
struct Queue {
    lock: Arc<tokio::sync::Mutex<()>>,
    writers: usize,
}

#[derive(Default)]
pub struct WriteQueues {
    /// An entry lives as long as it has writers, whose number admission bounds.
    queues: Mutex<HashMap<Subject, Queue>>,
    claims: Mutex<HashMap<(Subject, Rank), Instant>>,
    released: Notify,
}

impl WriteQueues {
    pub fn register(store: &Store) -> Arc<WriteQueues> {
        let turns = Arc::new(WriteQueues::default());
        let listener = turns.clone();
        store.answer(
            TOPIC,
            Arc::new(move |body| {
                let heard = serde_json::from_slice(&body).map(|notice| listener.hear(notice));
                Box::pin(std::future::ready(
                    heard.map(|()| Bytes::new()).map_err(|error| error.to_string()),
                ))
            }),
        );
        turns
    }

    fn hear(&self, notice: Notice) {
        let now = Instant::now();
        let mut claims = self.claims.lock();
        claims.retain(|_, until| *until > now);
        if !notice.held {
            claims.remove(&(notice.subject, notice.rank));
            self.released.notify_waiters();
        } else if claims.len() < MAX_CLAIMS {
            claims.insert((notice.subject, notice.rank), now + LEASE);
        }
    }

    /// Waits, in order of arrival, until this replica's earlier writers of the subject are done.
    pub async fn take(&self, subject: &Subject, member: &str, clock: &Clock) -> WritePermit<'_> {
        let lock = {
            let mut queues = self.queues.lock();
            let queue = queues.entry(subject.clone()).or_default();
            queue.writers += 1;
            queue.lock.clone()
        };
        let place = Place { turns: self, subject: subject.clone() };
        let lock = lock.lock_owned().await;
        let rank = Rank { since_ms: clock.steady_ms(), member: member.to_owned() };
        WritePermit { claim: None, _lock: lock, place, rank }
    }
}

/// A writer's place in a queue, given up also when the writer is cancelled.
struct Place<'a> {
    turns: &'a WriteQueues,
    subject: Subject,
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = self.turns.queues.lock();
        if let Some(queue) = queues.get_mut(&self.subject) {
            queue.writers -= 1;
            if queue.writers == 0 {
                queues.remove(&self.subject);
            }
        }
    }
}

pub struct WritePermit<'a> {
    claim: Option<DropGuard>,
    _lock: OwnedMutexGuard<()>,
    place: Place<'a>,
    rank: Rank,
}

impl WritePermit<'_> {
    /// Waits while a writer on another replica has an earlier claim. Returns whether there was one.
    pub async fn give_way(&self) -> bool {
        let turns = self.place.turns;
        let mut waited = false;
        loop {
            let released = turns.released.notified();
            let earlier = |(subject, rank): &(Subject, Rank)| {
                *subject == self.place.subject && *rank < self.rank
            };
            let until = turns
                .claims
                .lock()
                .iter()
                .filter(|(claim, _)| earlier(claim))
                .map(|(_, until)| *until)
                .max();
            match until {
                Some(until) if until > Instant::now() => {
                    _ = tokio::time::timeout_at(until, released).await
                }
                _ => return waited,
            }
            waited = true;
        }
    }

    /// Asks the other replicas to hold back until this turn ends.
    pub fn claim(&mut self, store: &Store) {
        if self.claim.is_some() {
            return;
        }
        let ended = CancellationToken::new();
        let notice = |held| {
            let notice =
                Notice { subject: self.place.subject.clone(), rank: self.rank.clone(), held };
            Bytes::from(serde_json::to_vec(&notice).unwrap_or_default())
        };
        for member in store.members().into_iter().filter(|member| member != store.name()) {
            let (store, ended, hold, release) =
                (store.clone(), ended.clone(), notice(true), notice(false));
            // One task for each member, so that the release cannot overtake the claim.
            tokio::spawn(async move {
                loop {
                    _ = store.ask(&member, TOPIC, hold.clone(), LEASE).await;
                    if tokio::time::timeout(RENEW_EVERY, ended.cancelled()).await.is_ok() {
                        break;
                    }
                }
                _ = store.ask(&member, TOPIC, release, LEASE).await;
            });
        }
        self.claim = Some(ended.drop_guard());
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    fn web() -> Subject {
        Subject::Snapshot("web".to_owned())
    }

    fn notice(subject: Subject, since_ms: u64, held: bool) -> Notice {
        Notice { subject, rank: Rank { since_ms, member: "b".to_owned() }, held }
    }

    #[tokio::test]
    async fn writers_of_one_subject_queue_and_leave_nothing_behind() {
        let turns = WriteQueues::default();
        let first = turns.take(&web(), "a", &Clock::default()).await;
        assert!(turns.take(&web(), "a", &Clock::default()).now_or_never().is_none());
        assert!(
            turns
                .take(&Subject::Snapshot("other".to_owned()), "a", &Clock::default())
                .now_or_never()
                .is_some()
        );
        drop(first);
        assert!(turns.queues.lock().is_empty());
    }

    #[tokio::test]
    async fn a_writer_gives_way_only_to_an_earlier_claim_on_its_subject() {
        let turns = WriteQueues::default();
        let turn = turns.take(&web(), "a", &Clock::default()).await;
        turns.hear(notice(web(), u64::MAX, true));
        turns.hear(notice(Subject::Snapshot("other".to_owned()), 1, true));
        assert_eq!(turn.give_way().now_or_never(), Some(false));

        turns.claims.lock().insert(
            (web(), notice(web(), 1, true).rank),
            Instant::now() + Duration::from_secs(3600),
        );
        let mut waiting = Box::pin(turn.give_way());
        assert_eq!(waiting.as_mut().now_or_never(), None);
        turns.hear(notice(web(), 1, false));
        assert_eq!(waiting.now_or_never(), Some(true));
    }

    #[tokio::test]
    async fn a_claim_that_is_never_released_expires() {
        let turns = WriteQueues::default();
        turns.hear(notice(web(), 1, true));
        let turn = turns.take(&web(), "a", &Clock::default()).await;
        assert!(tokio::time::timeout(Duration::from_secs(60), turn.give_way()).await.is_ok());
    }
}
