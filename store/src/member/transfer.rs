//! Moving leadership: on request, away from a member that is stopping or has a full disk, and to the preferred region.
//!
//! Raft cannot call a transfer off: if the heir fails, the cluster waits for an election. So the heir is asked first.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use super::{
    Member, failure,
    reconfigure::{denied, seated},
};
use crate::{
    format::{self as pb, Call, Refusal, Reply},
    peer::Lane,
    state::State,
};

const TICK: Duration = Duration::from_millis(100);
/// How long a voter in the preferred region must have kept up before it is given the lead.
const MIN_HOLD: Duration = Duration::from_secs(3);
/// The hold doubles up to this while leadership keeps coming back, and starts over after twice as long a calm.
const MAX_HOLD: Duration = Duration::from_secs(48);
const REACH_DEADLINE: Duration = Duration::from_secs(2);

/// Keeps a region with a bad link from being handed the lead over and over.
#[derive(Default)]
struct Damper {
    steady_since: HashMap<u64, Instant>,
    /// The last move, and the hold since.
    last: Option<(Instant, Duration)>,
}

impl Damper {
    /// Takes those that keep up now, and returns those that have for long enough.
    fn observe(&mut self, keeping_up: &[u64], now: Instant) -> Vec<u64> {
        let hold = self.hold(now);
        self.steady_since.retain(|id, _| keeping_up.contains(id));
        let steady = |id: &u64| now - *self.steady_since.entry(*id).or_insert(now) >= hold;
        keeping_up.iter().copied().filter(steady).collect()
    }

    fn note_move(&mut self, now: Instant) {
        self.last = Some((now, (2 * self.hold(now)).min(MAX_HOLD)));
        self.steady_since.clear();
    }

    fn hold(&self, now: Instant) -> Duration {
        self.last.filter(|(when, _)| now - *when < 2 * MAX_HOLD).map_or(MIN_HOLD, |(_, hold)| hold)
    }
}

impl Member {
    pub async fn retire(&self) {
        self.retiring.store(true, Relaxed);
        self.raft.runtime_config().elect(false);
        self.step_aside().await;
    }

    /// If this member leads and another can, lets it.
    pub(super) async fn step_aside(&self) {
        let _one_at_a_time = self.handing_over.lock().await;
        if !self.is_leading() {
            return;
        }
        let state = self.machine.state();
        let (mut preferred, all) = (self.preferred_voters(&state), self.other_voters(&state));
        preferred.retain(|seat| self.is_keeping_up(seat.id));
        for seats in [preferred, all] {
            if let Ok(heir) = self.heir_among(&seats).await {
                self.pass_to(heir).await;
                return;
            }
        }
    }

    /// For an operator's request. Without a name, any other voter will do.
    pub(super) async fn lead(&self, state: &State, wanted: Option<u64>) -> Result<(), Refusal> {
        let mut seats = self.other_voters(state);
        if let Some(id) = wanted {
            seats = vec![seated(state, id)?];
            if !state.membership.is_voter(id) {
                return Err(denied(format!(
                    "member {:?} is a learner: promote it first",
                    seats[0].name
                )));
            }
        }
        let preferred = self.preferred_voters(state);
        let has_better = state.is_preferred(self.id) || self.heir_among(&preferred).await.is_ok();
        if has_better {
            seats.retain(|seat| state.is_preferred(seat.id));
            if seats.is_empty() {
                return Err(denied(format!(
                    "leadership would only move back to the preferred region {:?}: choose a voter there, or change \
                     the preferred region first",
                    state.preferred_region
                )));
            }
        }
        let _one_at_a_time = self.handing_over.lock().await;
        let heir = self.heir_among(&seats).await.map_err(denied)?;
        self.check_reach(heir).await.map_err(denied)?;
        match self.pass_to(heir).await {
            true => Ok(()),
            false => Err(failure(format!("member {:?} did not take over", heir.name))),
        }
    }

    pub(super) async fn keep_leadership(self: Arc<Member>) -> Result<(), String> {
        let mut damper = Damper::default();
        loop {
            tokio::time::sleep(TICK).await;
            let declines = self.retiring.load(Relaxed) || self.has_full_disk();
            // Its log may be the only one that can win, so it stands after all when nobody else has for long.
            let is_needed = self.out_of_touch_for() > 4 * self.config.election_timeout;
            self.raft.runtime_config().elect(!declines || is_needed);
            if declines {
                self.step_aside().await;
                continue;
            }
            let state = self.machine.state();
            let mut seats = self.preferred_voters(&state);
            let is_misplaced = self.is_leading() && !state.is_preferred(self.id);
            seats.retain(|seat| is_misplaced && self.is_keeping_up(seat.id));
            let ids: Vec<u64> = seats.iter().map(|seat| seat.id).collect();
            let steady = damper.observe(&ids, Instant::now());
            seats.retain(|seat| steady.contains(&seat.id));
            if seats.is_empty() {
                continue;
            }
            let _one_at_a_time = self.handing_over.lock().await;
            match self.heir_among(&seats).await {
                Ok(heir) if self.check_reach(heir).await.is_ok() => {
                    damper.note_move(Instant::now());
                    self.pass_to(heir).await;
                }
                _ => damper.steady_since.clear(),
            }
        }
    }

    /// A member that only this one can reach could not be elected.
    async fn check_reach(&self, heir: &pb::Seat) -> Result<(), String> {
        match self.peers.call(heir, Lane::Control, Call::Reach(pb::Empty {}), REACH_DEADLINE).await
        {
            Ok(Reply::Done(_)) => Ok(()),
            _ => Err(format!("member {:?} cannot lead: it does not reach a majority", heir.name)),
        }
    }

    /// Whether the heir leads afterwards.
    async fn pass_to(&self, heir: &pb::Seat) -> bool {
        tracing::info!(to = %heir.name, "handing leadership over");
        if self.raft.trigger().transfer_leader(heir.id).await.is_err() {
            return false;
        }
        let mut leaders = self.leader.subscribe();
        let replaced = leaders.wait_for(|leader| leader.is_some_and(|it| it.id != self.id));
        let _ = tokio::time::timeout(3 * self.config.election_timeout, replaced).await;
        self.leader.borrow().is_some_and(|leader| leader.id == heir.id)
    }

    fn other_voters<'a>(&self, state: &'a State) -> Vec<&'a pb::Seat> {
        state.membership.voter_seats().into_iter().filter(|seat| seat.id != self.id).collect()
    }

    fn preferred_voters<'a>(&self, state: &'a State) -> Vec<&'a pb::Seat> {
        self.other_voters(state).into_iter().filter(|seat| state.is_preferred(seat.id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which leadership moves in ten minutes, if it comes straight back every time.
    fn moves(keeps_up: impl Fn(u64) -> bool) -> Vec<u64> {
        let (start, mut damper) = (Instant::now(), Damper::default());
        let moved = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let is_due =
                !damper.observe(if keeps_up(*second) { &[7] } else { &[] }, now).is_empty();
            is_due.then(|| damper.note_move(now)).is_some()
        };
        (0..600).filter(moved).collect()
    }

    #[test]
    fn a_flapping_region_gets_the_lead_ever_more_rarely() {
        assert!(moves(|second| second % 4 != 0).is_empty());
        assert_eq!(moves(|_| true)[..6], [3, 10, 23, 48, 97, 146]);
        assert_eq!(moves(|second| !(11..300).contains(&second))[..3], [3, 10, 303]);
    }
}
