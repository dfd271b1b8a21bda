//! The cluster's version, which rises when every member can apply a newer one.
//!
//! Every call and reply says what its sender can apply. The leader stamps the lowest of these on its proposals, and
//! the state keeps the highest stamp.

use super::{Member, refusal};
use crate::format::{NEWEST_VERSION, Reason, Refusal};

impl Member {
    /// The newest cluster version that a member can apply, if that is known.
    pub(super) fn newest_version_of(&self, id: u64) -> Option<u32> {
        if id == self.id { Some(NEWEST_VERSION) } else { self.peers.book.lock().newest_version(id) }
    }

    /// The version that the cluster can have now. A seat that nobody has taken yet holds nothing back.
    pub(super) fn common_version(&self) -> u32 {
        let state = self.machine.state();
        if state.version() >= NEWEST_VERSION {
            return state.version();
        }
        let taken = self.seats().into_iter().filter(|seat| self.holder(&state, seat.id).is_some());
        let each = taken.map(|seat| self.newest_version_of(seat.id).unwrap_or(1));
        each.fold(NEWEST_VERSION, u32::min).max(state.version())
    }

    /// Keeps a caller out that could not apply the log.
    pub(super) fn check_version(&self, callers_newest: u32) -> Result<(), Refusal> {
        let (needed, newest) = (self.machine.state().version(), callers_newest.max(1));
        if newest >= needed {
            return Ok(());
        }
        let detail = format!(
            "the cluster has version {needed}, and this release can apply up to {newest}: run a newer one"
        );
        Err(refusal(Reason::NewerFormat, detail))
    }
}
