//! Moving leadership: on request, away from a member that is stopping or has a full disk, and to the preferred region.
//!
//! Raft cannot cancel a transfer: if the transferee fails, the cluster waits for an election. So the transferee is
//! checked first.

use std::{
    collections::HashMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use tokio::sync::Mutex;

use super::{node::Node, peer_health};
use crate::{
    format::{Call, MemberInfo, Refusal, Reply},
    peer::Lane,
    state::State,
};

const TICK: Duration = Duration::from_millis(100);
/// How long a voter in the preferred region must have kept up before it is made the leader.
const MIN_WAIT: Duration = Duration::from_secs(3);
/// That wait doubles up to this while leadership keeps coming back. It resets after twice this time without a transfer.
const MAX_WAIT: Duration = Duration::from_secs(48);
const REACH_DEADLINE: Duration = Duration::from_secs(2);

/// Keeps a region with a bad link from being handed leadership over and over.
#[derive(Default)]
struct FlapDamper {
    steady_since: HashMap<u64, Instant>,
    /// When the last transfer was, and the wait that applies since.
    last: Option<(Instant, Duration)>,
}

impl FlapDamper {
    /// Takes the members that keep up now, and returns those that have kept up for long enough.
    fn observe(&mut self, keeping_up: &[u64], now: Instant) -> Vec<u64> {
        let wait = self.wait(now);
        self.steady_since.retain(|id, _| keeping_up.contains(id));
        let steady = |id: &u64| now - *self.steady_since.entry(*id).or_insert(now) >= wait;
        keeping_up.iter().copied().filter(steady).collect()
    }

    fn note_transfer(&mut self, now: Instant) {
        self.last = Some((now, (2 * self.wait(now)).min(MAX_WAIT)));
        self.steady_since.clear();
    }

    fn wait(&self, now: Instant) -> Duration {
        self.last.filter(|(when, _)| now - *when < 2 * MAX_WAIT).map_or(MIN_WAIT, |(_, wait)| wait)
    }
}

pub struct LeaderTransfer {
    node: Arc<Node>,
    /// Held during a transfer.
    transferring: Mutex<()>,
}

impl LeaderTransfer {
    pub fn new(node: Arc<Node>) -> Arc<LeaderTransfer> {
        Arc::new(LeaderTransfer { node, transferring: Mutex::default() })
    }

    /// Hands leadership over, and declines it from then on.
    pub async fn retire(&self) {
        self.node.retiring.store(true, Relaxed);
        self.node.raft.runtime_config().elect(false);
        self.step_down().await;
    }

    /// If this member leads, hands over to a healthy voter, in the preferred region if possible.
    pub async fn step_down(&self) {
        let _one_at_a_time = self.transferring.lock().await;
        if !self.node.leader.is_leading() {
            return;
        }
        let state = self.node.machine.state();
        let (mut preferred, all) = (self.preferred_voters(&state), self.other_voters(&state));
        preferred.retain(|voter| self.node.leader.is_replicating_to(voter.id));
        for candidates in [preferred, all] {
            if let Ok(transferee) = peer_health::pick_transferee(&self.node, &candidates).await {
                self.transfer_to(transferee).await;
                return;
            }
        }
    }

    /// Transfers at an operator's request. Without `wanted`, any other voter will do.
    pub async fn on_request(&self, state: &State, wanted: Option<u64>) -> Result<(), Refusal> {
        let mut candidates = self.other_voters(state);
        if let Some(id) = wanted {
            let member = state.membership.member(id).ok_or_else(Refusal::just_removed)?;
            if !state.membership.is_voter(id) {
                let why = format!("member {:?} is a learner: promote it first", member.name);
                return Err(Refusal::denied(why));
            }
            candidates = vec![member];
        }
        let preferred = self.preferred_voters(state);
        let has_preferred = state.is_preferred(self.node.id)
            || peer_health::pick_transferee(&self.node, &preferred).await.is_ok();
        if has_preferred {
            candidates.retain(|voter| state.is_preferred(voter.id));
            if candidates.is_empty() {
                return Err(Refusal::denied(format!(
                    "leadership would only move back to the preferred region {:?}: choose a voter there, or change \
                     the preferred region first",
                    state.preferred_region
                )));
            }
        }
        let _one_at_a_time = self.transferring.lock().await;
        let transferee =
            peer_health::pick_transferee(&self.node, &candidates).await.map_err(Refusal::denied)?;
        self.check_reaches_majority(transferee).await.map_err(Refusal::denied)?;
        if self.transfer_to(transferee).await {
            return Ok(());
        }
        Err(Refusal::failed(format!("member {:?} did not take over", transferee.name)))
    }

    pub async fn run(self: Arc<Self>) -> Result<(), String> {
        let (node, mut damper) = (&self.node, FlapDamper::default());
        loop {
            tokio::time::sleep(TICK).await;
            let declines = node.retiring.load(Relaxed) || node.disk.is_full();
            // This member's log may be the only one that can win, so it campaigns anyway after long without a leader.
            let is_needed = node.leader.out_of_touch_for() > 4 * node.config.election_timeout;
            node.raft.runtime_config().elect(!declines || is_needed);
            if declines {
                self.step_down().await;
                continue;
            }
            let state = node.machine.state();
            let mut candidates = self.preferred_voters(&state);
            let is_misplaced = node.leader.is_leading() && !state.is_preferred(node.id);
            candidates.retain(|voter| is_misplaced && node.leader.is_replicating_to(voter.id));
            let ids: Vec<u64> = candidates.iter().map(|voter| voter.id).collect();
            let steady = damper.observe(&ids, Instant::now());
            candidates.retain(|voter| steady.contains(&voter.id));
            if candidates.is_empty() {
                continue;
            }
            let _one_at_a_time = self.transferring.lock().await;
            match peer_health::pick_transferee(node, &candidates).await {
                Ok(transferee) if self.check_reaches_majority(transferee).await.is_ok() => {
                    damper.note_transfer(Instant::now());
                    self.transfer_to(transferee).await;
                }
                _ => damper.steady_since.clear(),
            }
        }
    }

    /// A member that only this one can reach could not be elected.
    async fn check_reaches_majority(&self, transferee: &MemberInfo) -> Result<(), String> {
        let (call, name) = (Call::ReachesMajority(()), &transferee.name);
        match self.node.peers.call(transferee, Lane::Control, call, REACH_DEADLINE).await {
            Ok(Reply::Done(_)) => Ok(()),
            _ => Err(format!("member {name:?} cannot lead: it does not reach a majority")),
        }
    }

    /// Returns whether the transferee leads afterwards.
    async fn transfer_to(&self, transferee: &MemberInfo) -> bool {
        tracing::info!(to = %transferee.name, "handing leadership over");
        if self.node.raft.trigger().transfer_leader(transferee.id).await.is_err() {
            return false;
        }
        let mut leaders = self.node.leader.subscribe();
        let replaced =
            leaders.wait_for(|leader| leader.is_some_and(|leader| leader.id != self.node.id));
        let _ = tokio::time::timeout(3 * self.node.config.election_timeout, replaced).await;
        self.node.leader.id() == Some(transferee.id)
    }

    fn other_voters<'a>(&self, state: &'a State) -> Vec<&'a MemberInfo> {
        let voters = state.membership.voting_members().into_iter();
        voters.filter(|voter| voter.id != self.node.id).collect()
    }

    fn preferred_voters<'a>(&self, state: &'a State) -> Vec<&'a MemberInfo> {
        self.other_voters(state).into_iter().filter(|voter| state.is_preferred(voter.id)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds at which leadership moves in ten minutes, if it comes straight back every time.
    fn moves(keeps_up: impl Fn(u64) -> bool) -> Vec<u64> {
        let (start, mut damper) = (Instant::now(), FlapDamper::default());
        let moved = |second: &u64| {
            let now = start + Duration::from_secs(*second);
            let is_due =
                !damper.observe(if keeps_up(*second) { &[7] } else { &[] }, now).is_empty();
            is_due.then(|| damper.note_transfer(now)).is_some()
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
