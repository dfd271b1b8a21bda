//! Linearizable reads: ask the leader how far the log is committed, and wait until that is applied here.

use std::{sync::Arc, time::Duration};

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};

use super::{Leader, Member, RETRY_PAUSE, refusal};
use crate::{
    OpenError, ReadError, View,
    disk::read_view::Cut,
    format::{self as pb, Call, Reason, Reply},
    peer::Lane,
};

/// So many reads share a barrier at most, and so many more wait for the next.
const MAX_WAITING: usize = 65_536;

type Waiter = oneshot::Sender<u64>;
pub type Queue = mpsc::Sender<Waiter>;

pub(super) fn queue() -> (Queue, mpsc::Receiver<Waiter>) {
    mpsc::channel(MAX_WAITING)
}

impl Member {
    /// Only waits, so it runs on the caller's runtime.
    pub async fn read(&self, within: Duration) -> Result<Arc<View>, ReadError> {
        if self.is_starved() && !self.machine.space().has_room(0) {
            return Err(ReadError::Unavailable(self.disk_full().detail));
        }
        if let Some(why) = self.why_locked_out() {
            return Err(ReadError::Unavailable(why));
        }
        let barrier = async {
            let (waiter, index) = oneshot::channel();
            self.reads.send(waiter).await.ok()?;
            self.machine.wait_applied(index.await.ok()?).await;
            let mut views = self.machine.view.subscribe();
            views.wait_for(|view| view.epoch > 0).await.ok().map(|view| view.clone())
        };
        let barrier =
            tokio::time::timeout(within, self.health.stopped.run_until_cancelled(barrier));
        let outcome = tokio::select! {
            biased;
            outcome = barrier => outcome,
            () = self.cut_off() => return Err(ReadError::Unavailable(self.why_cut_off())),
        };
        match outcome {
            Ok(view) => {
                view.flatten().ok_or_else(|| ReadError::Unavailable(self.health.why_stopped()))
            }
            Err(_) if self.is_starved() => Err(ReadError::Unavailable(self.disk_full().detail)),
            Err(_) if self.peers.contact.is_recent() => Err(ReadError::Unavailable(format!(
                "this member did not catch up with the leader within {within:?}"
            ))),
            Err(_) => Err(ReadError::Unavailable(
                "no leader with a majority of the members can be reached".into(),
            )),
        }
    }

    /// Runs on the caller's threads: many of these must not hold up applying.
    pub async fn read_disk<T: Send + 'static>(
        self: Arc<Member>,
        read: impl FnOnce(Cut) -> Result<T, OpenError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let cut = self.machine.cut();
        match tokio::task::spawn_blocking(move || read(cut)).await {
            Ok(result) => result.map_err(|error| self.read_error(error)),
            Err(error) => Err(ReadError::Storage(error.to_string())),
        }
    }

    /// A member that finds one of its files corrupt stops.
    pub fn read_error(&self, error: OpenError) -> ReadError {
        if self.health.stopping.is_cancelled() {
            return ReadError::Unavailable(self.health.why_stopped());
        }
        if matches!(error, OpenError::Corrupt { .. }) {
            self.health.fail(&error);
        }
        ReadError::Storage(error.to_string())
    }

    /// One barrier at a time. It serves only reads that came before it began: a later one might miss a write.
    pub(super) async fn serve_reads(
        self: Arc<Member>,
        mut queue: mpsc::Receiver<Waiter>,
    ) -> Result<(), String> {
        let mut leaders = self.leader.subscribe();
        let mut waiting = Vec::new();
        loop {
            if waiting.is_empty() && queue.recv_many(&mut waiting, MAX_WAITING).await == 0 {
                return Ok(());
            }
            while waiting.len() < MAX_WAITING
                && let Ok(waiter) = queue.try_recv()
            {
                waiting.push(waiter);
            }
            let leader = *leaders.borrow_and_update();
            let index = tokio::select! {
                index = self.ask_read_index(leader) => index,
                _ = leaders.changed() => continue,
            };
            match index {
                Some(index) => waiting.drain(..).for_each(|waiter| _ = waiter.send(index)),
                None => {
                    let _ = tokio::time::timeout(RETRY_PAUSE, leaders.changed()).await;
                    waiting.retain(|waiter| !waiter.is_closed());
                }
            }
        }
    }

    async fn ask_read_index(&self, leader: Option<Leader>) -> Option<u64> {
        let leader = leader?.id;
        if leader == self.id {
            return self.read_index().await.ok();
        }
        let (seat, within) = (self.seat(leader)?, 2 * self.config.election_timeout);
        match self.peers.call(&seat, Lane::Control, Call::ReadIndex(pb::Empty {}), within).await {
            Ok(Reply::ReadIndex(index)) => Some(index),
            _ => None,
        }
    }

    /// The leader's part. It confirms itself with a round of heartbeats, so that no clock is trusted.
    pub(super) async fn read_index(&self) -> Result<u64, pb::Refusal> {
        let linearizer = self.raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
        linearizer
            .map(|it| it.read_log_id().index())
            .map_err(|error| refusal(Reason::NotLeader, error))
    }
}
