//! Linearizable reads: ask the leader how far the log is committed, and wait until that is applied here.

use std::{sync::Arc, time::Duration};

use openraft::ReadPolicy;
use tokio::sync::{mpsc, oneshot};

use super::{
    directory::Directory,
    disk_space::DiskGuard,
    install::CheckpointReceiver,
    leader::{Leader, LeaderWatch, RETRY_PAUSE},
};
use crate::{
    Config, OpenError, ReadError, View,
    disk::read_view::ReadView,
    format::{self as pb, Call, Reason, Refusal, Reply},
    health::Health,
    peer::{Lane, Peers},
    raft::{Raft, machine::StateMachine},
};

/// At most this many reads share one read index, and as many again wait for the next.
pub const MAX_WAITING: usize = 65_536;

type Waiter = oneshot::Sender<u64>;

pub struct Reader {
    pub config: Arc<Config>,
    pub health: Arc<Health>,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
    pub raft: Raft,
    pub directory: Arc<Directory>,
    pub leader: Arc<LeaderWatch>,
    pub disk: Arc<DiskGuard>,
    pub receiver: Arc<CheckpointReceiver>,
    pub queue: mpsc::Sender<Waiter>,
}

impl Reader {
    /// This only waits, so it runs on the caller's runtime.
    pub async fn read(&self, within: Duration) -> Result<Arc<View>, ReadError> {
        if self.disk.is_stalled() && !self.machine.space().has_space(0) {
            return Err(ReadError::Unavailable(self.disk.disk_full().detail));
        }
        if let Some(why) = self.receiver.key_problem() {
            return Err(ReadError::Unavailable(why));
        }
        let barrier = async {
            let (waiter, index) = oneshot::channel();
            self.queue.send(waiter).await.ok()?;
            self.machine.wait_applied(index.await.ok()?).await;
            let mut views = self.machine.view.subscribe();
            views.wait_for(|view| view.epoch > 0).await.ok().map(|view| view.clone())
        };
        let barrier =
            tokio::time::timeout(within, self.health.stopped.run_until_cancelled(barrier));
        let outcome = tokio::select! {
            biased;
            outcome = barrier => outcome,
            () = self.leader.cut_off() => return Err(ReadError::Unavailable(self.leader.why_cut_off())),
        };
        match outcome {
            Ok(view) => {
                view.flatten().ok_or_else(|| ReadError::Unavailable(self.health.why_stopped()))
            }
            Err(_) if self.disk.is_stalled() => {
                Err(ReadError::Unavailable(self.disk.disk_full().detail))
            }
            Err(_) if self.peers.contact.is_recent() => Err(ReadError::Unavailable(format!(
                "this member did not catch up with the leader within {within:?}"
            ))),
            Err(_) => Err(ReadError::Unavailable(
                "no leader with a majority of the members can be reached".into(),
            )),
        }
    }

    /// Runs `read` on the caller's blocking threads, so that many such reads cannot delay applying the log.
    pub async fn read_disk<T: Send + 'static>(
        self: Arc<Self>,
        read: impl FnOnce(ReadView) -> Result<T, OpenError> + Send + 'static,
    ) -> Result<T, ReadError> {
        let view = self.machine.read_view();
        match tokio::task::spawn_blocking(move || read(view)).await {
            Ok(result) => result.map_err(|error| self.read_error(error)),
            Err(error) => Err(ReadError::Storage(error.to_string())),
        }
    }

    /// Also stops the member if the error shows one of its files to be corrupt.
    pub fn read_error(&self, error: OpenError) -> ReadError {
        if self.health.stopping.is_cancelled() {
            return ReadError::Unavailable(self.health.why_stopped());
        }
        if matches!(error, OpenError::Corrupt { .. }) {
            self.health.fail(&error);
        }
        ReadError::Storage(error.to_string())
    }

    /// Asks for one read index at a time. It serves only reads that were already waiting: a later one might
    /// miss a write.
    pub async fn run(self: Arc<Self>, mut queue: mpsc::Receiver<Waiter>) -> Result<(), String> {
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
        if leader == self.directory.own_id {
            return read_index(&self.raft).await.ok();
        }
        let (leader, within) = (self.directory.by_id(leader)?, 2 * self.config.election_timeout);
        match self.peers.call(&leader, Lane::Control, Call::ReadIndex(pb::Empty {}), within).await {
            Ok(Reply::ReadIndex(index)) => Some(index),
            _ => None,
        }
    }
}

/// The leader's part of a read. It confirms its leadership with a round of heartbeats, so that no clock is trusted.
pub async fn read_index(raft: &Raft) -> Result<u64, Refusal> {
    match raft.get_read_linearizer(ReadPolicy::ReadIndex).await {
        Ok(linearizer) => Ok(linearizer.read_log_id().index()),
        Err(error) => Err(Refusal::new(Reason::NotLeader, error)),
    }
}
