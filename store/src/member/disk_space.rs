//! What a member refuses when a disk or the log is full. It refuses before Raft sees the request, so the outcome is certain.

use tokio::sync::SemaphorePermit;

use super::{Member, RETRY_PAUSE, majority, propose::share_kib, refusal};
use crate::format::{Reason, Refusal, Seat};

/// Commands up to this size pass while larger ones wait for a checkpoint: hosts, freezes and deletions.
const SMALL_BYTES: u64 = 16 << 10;

impl Member {
    /// The leader's wait until a command fits into its log.
    pub(super) async fn wait_for_log(&self, bytes: u64) -> Result<SemaphorePermit<'_>, Refusal> {
        let (limit, is_small) = (self.config.log_limit(), bytes <= SMALL_BYTES);
        let fits = || match self.machine.log.bytes(0..u64::MAX) {
            held if is_small => held < limit / 2 * 3,
            // Below five eighths no checkpoint need be due, so the wait might never end.
            held => held + bytes <= limit || held < limit / 8 * 5,
        };
        let kib = if is_small { 0 } else { (bytes / 1024).min(share_kib(&self.config).into()) };
        let room = async {
            let share = self.proposing.acquire_many(kib as u32).await.ok()?;
            while !fits() {
                tokio::time::sleep(RETRY_PAUSE).await;
            }
            Some(share)
        };
        let room = tokio::time::timeout(self.config.leader_wait, room).await;
        room.ok().flatten().ok_or_else(|| self.log_full())
    }

    /// A follower that cannot write checkpoints as fast as the leader falls behind, and does not run out of memory.
    pub(super) fn check_log_to_follow(&self) -> Result<(), Refusal> {
        let applied = self.machine.applied.borrow().map_or(0, |index| index + 1);
        if self.machine.log.bytes(0..applied) <= self.config.log_limit() / 2 * 3 {
            return Ok(());
        }
        let checkpoint = self.machine.state().usage.total();
        if !self.machine.space().has_room(checkpoint) {
            *self.starved.lock() = Some(checkpoint);
        }
        Err(self.log_full())
    }

    fn log_full(&self) -> Refusal {
        let name = &self.config.name;
        let detail = match self.machine.space().has_room(self.machine.state().usage.total()) {
            true => format!("member {name:?} is busy with earlier writes: try again"),
            false => format!(
                "the disk of member {name:?} has no room for a checkpoint: make room, or delete something"
            ),
        };
        refusal(Reason::LogFull, detail)
    }

    pub(super) fn has_full_disk(&self) -> bool {
        self.machine.space().is_full() || self.is_starved()
    }

    /// Whether it falls behind because it cannot store what the leader sends.
    pub(super) fn is_starved(&self) -> bool {
        self.machine.space().is_log_waiting() || self.starved.lock().is_some()
    }

    /// It stays starved until there is room, however rarely the leader tries again. A leader is sent nothing.
    pub(super) fn review_room(&self) {
        let space = self.machine.space();
        space.review();
        let is_leader = self.leader.borrow().is_some_and(|leader| leader.id == self.id);
        self.starved.lock().take_if(|bytes| is_leader || space.has_room(*bytes));
    }

    pub(super) fn disk_full(&self) -> Refusal {
        let (name, path) = (&self.config.name, &self.folder.path);
        let advice = "make room there; writes resume by themselves";
        refusal(
            Reason::DiskFull,
            format!("the disk of member {name:?} is full ({path:?}): {advice}"),
        )
    }

    pub(super) fn check_room(&self, bytes: usize) -> Result<(), Refusal> {
        let space = self.machine.space();
        if self.has_full_disk() {
            // Whoever has just made room expects the next write to pass.
            self.review_room();
        }
        if space.has_room(bytes as u64) && !self.is_starved() {
            return Ok(());
        }
        space.review();
        Err(self.disk_full())
    }

    /// The leader's check. An entry that no majority can store would stay in doubt for as long as their disks are full.
    pub(super) fn check_room_of_quorum(&self, bytes: usize) -> Result<(), Refusal> {
        self.check_room(bytes)?;
        let (state, book) = (self.machine.state(), self.peers.book.lock());
        if !book.knows_full_disk() {
            return Ok(());
        }
        drop(book);
        let voters = state.membership.voter_seats();
        let (full, rest): (Vec<&Seat>, Vec<_>) =
            voters.iter().partition(|seat| self.peers.book.lock().has_full_disk(seat.id));
        let able = rest.iter().filter(|seat| seat.id == self.id || self.is_keeping_up(seat.id));
        if full.is_empty() || able.count() >= majority(voters.len()) {
            return Ok(());
        }
        let names: Vec<_> = full.iter().map(|seat| &seat.name).collect();
        let detail =
            format!("no majority can store it, as the disk is full at {names:?}: make room there");
        Err(refusal(Reason::DiskFull, detail))
    }

    /// For what the leader sends, which may use the reserve.
    pub(super) fn check_room_to_follow(&self, bytes: u64) -> Result<(), Refusal> {
        let space = self.machine.space();
        if !space.has_room(bytes) {
            space.review();
            if !space.can_squeeze(bytes) {
                *self.starved.lock() = Some(bytes);
                return Err(self.disk_full());
            }
        }
        *self.starved.lock() = None;
        Ok(())
    }
}
