//! Refusing writes and log entries that do not fit on this member's disk.
//!
//! The checks come before Raft sees a request, so a refused request has certainly had no effect.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::IntGauge;

use super::leader::LeaderWatch;
use crate::{
    Config,
    format::{Reason, Refusal},
    raft::machine::StateMachine,
};

const TICK: Duration = Duration::from_millis(200);

pub struct DiskGuard {
    pub config: Arc<Config>,
    pub machine: Arc<StateMachine>,
    pub leader: Arc<LeaderWatch>,
    /// The size of what the leader last sent or offered, if that did not fit.
    pub refused_bytes: Mutex<Option<u64>>,
}

impl DiskGuard {
    pub async fn run(self: Arc<Self>, disk_full: IntGauge) -> Result<(), String> {
        loop {
            tokio::time::sleep(TICK).await;
            let guard = self.clone();
            tokio::task::spawn_blocking(move || guard.refresh())
                .await
                .map_err(|error| error.to_string())?;
            disk_full.set(self.is_full().into());
        }
    }

    pub fn is_full(&self) -> bool {
        self.machine.space().is_full() || self.is_stalled()
    }

    /// Whether this member falls behind because it cannot store what the leader sends.
    pub fn is_stalled(&self) -> bool {
        self.machine.space().is_log_waiting() || self.refused_bytes.lock().is_some()
    }

    /// Marks this member as stalled until so many bytes fit, however rarely the leader tries again.
    pub fn stall(&self, bytes: u64) {
        *self.refused_bytes.lock() = Some(bytes);
    }

    pub fn check_write(&self, bytes: usize) -> Result<(), Refusal> {
        let space = self.machine.space();
        if self.is_full() {
            // An operator who has just freed space expects the next write to pass.
            self.refresh();
        }
        if space.has_space(bytes as u64) && !self.is_stalled() {
            return Ok(());
        }
        space.refresh();
        Err(self.disk_full())
    }

    /// Checks entries or a checkpoint from the leader, which may use the reserve.
    pub fn check_replicated(&self, bytes: u64) -> Result<(), Refusal> {
        let space = self.machine.space();
        if !space.has_space(bytes) {
            space.refresh();
            if !space.fits_with_reserve(bytes) {
                self.stall(bytes);
                return Err(self.disk_full());
            }
        }
        *self.refused_bytes.lock() = None;
        Ok(())
    }

    /// Makes a follower that cannot write checkpoints fast enough fall behind, so that it does not run out of memory.
    pub fn check_follower_log(&self) -> Result<(), Refusal> {
        let applied = self.machine.applied.borrow().map_or(0, |index| index + 1);
        if self.machine.log.bytes(0..applied) <= self.config.log_limit() / 2 * 3 {
            return Ok(());
        }
        let checkpoint_bytes = self.machine.state().usage().total();
        if !self.machine.space().has_space(checkpoint_bytes) {
            self.stall(checkpoint_bytes);
        }
        Err(self.log_full())
    }

    pub fn disk_full(&self) -> Refusal {
        let (name, path) = (&self.config.name, &self.machine.disk.path);
        let advice = "make room there; writes resume by themselves";
        let detail = format!("the disk of member {name:?} is full ({path:?}): {advice}");
        Refusal::new(Reason::DiskFull, detail)
    }

    pub fn log_full(&self) -> Refusal {
        let name = &self.config.name;
        let detail = match self.machine.space().has_space(self.machine.state().usage().total()) {
            true => format!("member {name:?} is busy with earlier writes: try again"),
            false => format!(
                "the disk of member {name:?} has no room for a checkpoint: make room, or delete something"
            ),
        };
        Refusal::new(Reason::LogFull, detail)
    }

    /// Ends a stall if the refused bytes now fit, or if this member leads and so is sent nothing.
    fn refresh(&self) {
        let space = self.machine.space();
        space.refresh();
        let is_leader = self.leader.is_elected();
        self.refused_bytes.lock().take_if(|bytes| is_leader || space.has_space(*bytes));
    }
}
