//! Who belongs to the cluster, and who once did.

use std::sync::Arc;

use super::State;
use crate::format as pb;

impl pb::Membership {
    pub fn seat(&self, id: u64) -> Option<&pb::Seat> {
        self.members.iter().find(|seat| seat.id == id)
    }

    /// During a change of voters: before it or after.
    pub fn is_voter(&self, id: u64) -> bool {
        self.voters.iter().any(|set| set.ids.contains(&id))
    }

    pub fn voter_seats(&self) -> Vec<&pb::Seat> {
        self.members.iter().filter(|seat| self.is_voter(seat.id)).collect()
    }
}

impl State {
    pub fn set_membership(&mut self, id: pb::LogId, new: pb::Membership) {
        for seat in self.membership.clone().members.iter().filter(|it| new.seat(it.id).is_none()) {
            self.member(seat.id).removed = true;
        }
        (self.membership_id, self.membership) = (Some(id), Arc::new(new));
    }

    pub fn is_removed(&self, id: u64) -> bool {
        self.members.get(&id).is_some_and(|row| row.removed)
    }

    /// Whether there is a preferred region, and the member is in it.
    pub fn is_preferred(&self, id: u64) -> bool {
        !self.preferred_region.is_empty()
            && self.members.get(&id).is_some_and(|row| row.region == self.preferred_region)
    }

    pub(super) fn member(&mut self, id: u64) -> &mut pb::MemberRow {
        self.members.entry(id).or_insert_with(|| pb::MemberRow { id, ..Default::default() })
    }
}
