//! Queues the writers of each subject.
//!
//! Within a replica, writers of one subject queue. Between replicas they race, and the leader's writers, having the
//! shortest round trip, would win every time. So a writer that keeps losing *claims* the subject at the other replicas,
//! whose writers then hold back if they got their permit later. A claim is advisory and expires by itself: losing one
//! costs time, and correctness rests on the transaction's conditions alone.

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

/// The number is the version of [`ClaimNotice`]. A replica that does not know it answers with an error that names it.
const TOPIC: &str = "catalog.claim.v1";
const LEASE: Duration = Duration::from_secs(1);
const RENEW_EVERY: Duration = Duration::from_millis(400);
const MAX_CLAIMS: usize = 4096;

/// Orders permits alike on every replica, so that two writers never hold back for each other.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
struct Rank {
    since_ms: u64,
    member: String,
}

#[derive(Serialize, Deserialize)]
struct ClaimNotice {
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
    by_subject: Mutex<HashMap<Subject, Queue>>,
    claims: Mutex<HashMap<(Subject, Rank), Instant>>,
    released: Notify,
}

impl WriteQueues {
    pub fn register(store: &Store) -> Arc<WriteQueues> {
        let queues = Arc::new(WriteQueues::default());
        let listener = queues.clone();
        let handler = move |body: Bytes| {
            let handled = serde_json::from_slice(&body).map(|notice| listener.on_notice(notice));
            std::future::ready(handled.map(|()| Bytes::new()).map_err(|error| error.to_string()))
        };
        store.answer(TOPIC, Arc::new(move |body| Box::pin(handler(body))));
        queues
    }

    fn on_notice(&self, notice: ClaimNotice) {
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
    pub async fn acquire(&self, subject: &Subject, member: &str, clock: &Clock) -> WritePermit<'_> {
        let lock = {
            let mut by_subject = self.by_subject.lock();
            let queue = by_subject.entry(subject.clone()).or_default();
            queue.writers += 1;
            queue.lock.clone()
        };
        let slot = QueueSlot { queues: self, subject: subject.clone() };
        let lock = lock.lock_owned().await;
        let rank = Rank { since_ms: clock.steady_ms(), member: member.to_owned() };
        WritePermit { claim: None, _lock: lock, slot, rank }
    }
}

/// A writer's place in a queue, given up also when the writer is cancelled.
struct QueueSlot<'a> {
    queues: &'a WriteQueues,
    subject: Subject,
}

impl Drop for QueueSlot<'_> {
    fn drop(&mut self) {
        let mut by_subject = self.queues.by_subject.lock();
        if let Some(queue) = by_subject.get_mut(&self.subject) {
            queue.writers -= 1;
            if queue.writers == 0 {
                by_subject.remove(&self.subject);
            }
        }
    }
}

pub struct WritePermit<'a> {
    claim: Option<DropGuard>,
    _lock: OwnedMutexGuard<()>,
    slot: QueueSlot<'a>,
    rank: Rank,
}

impl WritePermit<'_> {
    /// Waits while a writer on another replica has an earlier claim. Returns whether there was one.
    pub async fn yield_to_claims(&self) -> bool {
        let queues = self.slot.queues;
        let mut waited = false;
        loop {
            let released = queues.released.notified();
            let earlier = |((subject, rank), until): (&(Subject, Rank), &Instant)| {
                (*subject == self.slot.subject && *rank < self.rank).then_some(*until)
            };
            let until = queues.claims.lock().iter().filter_map(earlier).max();
            let Some(until) = until.filter(|until| *until > Instant::now()) else { return waited };
            _ = tokio::time::timeout_at(until, released).await;
            waited = true;
        }
    }

    /// Asks the other replicas to hold back until this permit is dropped.
    pub fn claim(&mut self, store: &Store) {
        if self.claim.is_some() {
            return;
        }
        let ended = CancellationToken::new();
        let notice = |held| {
            let notice =
                ClaimNotice { subject: self.slot.subject.clone(), rank: self.rank.clone(), held };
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

    fn notice(subject: Subject, since_ms: u64, held: bool) -> ClaimNotice {
        ClaimNotice { subject, rank: Rank { since_ms, member: "b".to_owned() }, held }
    }

    #[tokio::test]
    async fn writers_of_one_subject_queue_and_leave_nothing_behind() {
        let queues = WriteQueues::default();
        let first = queues.acquire(&web(), "a", &Clock::default()).await;
        assert!(queues.acquire(&web(), "a", &Clock::default()).now_or_never().is_none());
        let other = Subject::Snapshot("other".to_owned());
        assert!(queues.acquire(&other, "a", &Clock::default()).now_or_never().is_some());
        drop(first);
        assert!(queues.by_subject.lock().is_empty());
    }

    #[tokio::test]
    async fn a_writer_gives_way_only_to_an_earlier_claim_on_its_subject() {
        let queues = WriteQueues::default();
        let permit = queues.acquire(&web(), "a", &Clock::default()).await;
        queues.on_notice(notice(web(), u64::MAX, true));
        queues.on_notice(notice(Subject::Snapshot("other".to_owned()), 1, true));
        assert_eq!(permit.yield_to_claims().now_or_never(), Some(false));

        let in_an_hour = Instant::now() + Duration::from_secs(3600);
        queues.claims.lock().insert((web(), notice(web(), 1, true).rank), in_an_hour);
        let mut waiting = Box::pin(permit.yield_to_claims());
        assert_eq!(waiting.as_mut().now_or_never(), None);
        queues.on_notice(notice(web(), 1, false));
        assert_eq!(waiting.now_or_never(), Some(true));
    }

    #[tokio::test]
    async fn a_claim_that_is_never_released_expires() {
        let queues = WriteQueues::default();
        queues.on_notice(notice(web(), 1, true));
        let permit = queues.acquire(&web(), "a", &Clock::default()).await;
        let yielded = tokio::time::timeout(Duration::from_secs(60), permit.yield_to_claims());
        assert!(yielded.await.is_ok());
    }
}
