//! What a member refuses when a disk is full. It refuses before Raft sees the request, so the outcome is certain.

use super::{Member, majority, refusal};
use crate::format::{Reason, Refusal, Seat};

impl Member {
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
