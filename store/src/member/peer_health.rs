//! The leader's judgement of other members. It asks them at that moment: old news must not decide on a quorum.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, stream::FuturesUnordered};
use openraft::{Instant as _, async_runtime::WatchReceiver};

use super::Member;
use crate::format as pb;

/// A member has caught up if it applies, within this time, all that the leader had applied.
const CATCH_UP: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(10);

impl Member {
    pub fn is_leading(&self) -> bool {
        self.leader.borrow().is_some_and(|leader| leader.id == self.id) && self.in_touch()
    }

    /// Whether the member has lately answered this leader, and has some log. It costs no call.
    pub(super) fn is_keeping_up(&self, id: u64) -> bool {
        let metrics = self.raft.metrics();
        let now = metrics.borrow_watched();
        let heard = now.heartbeat.as_ref().and_then(|all| *all.get(&id)?);
        let has_log = now.replication.as_ref().and_then(|all| *all.get(&id)?).is_some();
        has_log && heard.is_some_and(|when| when.elapsed() < self.config.election_timeout)
    }

    /// The member's status if it can be counted on for a quorum, or why not.
    pub(super) async fn fitness(&self, seat: &pb::Seat) -> Result<pb::Status, String> {
        let (goal, started) = (*self.machine.applied.borrow(), Instant::now());
        loop {
            let status = match seat.id == self.id {
                true => self.own_status(),
                false => self
                    .probe(seat)
                    .await
                    .map_err(|error| format!("it is unreachable ({error})"))?,
            };
            if status.disk_full {
                return Err("its disk is full".into());
            }
            if status.applied >= goal {
                return Ok(status);
            }
            if started.elapsed() >= CATCH_UP {
                let lag = goal.unwrap_or(0) - status.applied.unwrap_or(0);
                return Err(format!("it is {lag} log entries behind"));
            }
            tokio::time::sleep(PAUSE).await;
        }
    }

    /// Returns as soon as so many are found fit. The error says what is wrong with each of the rest.
    pub(super) async fn enough_fit(
        &self,
        seats: &[&pb::Seat],
        needed: usize,
    ) -> Result<(), Vec<String>> {
        let mut answers = FuturesUnordered::new();
        for seat in seats {
            answers.push(async move { (&seat.name, self.fitness(seat).await) });
        }
        let (mut fit, mut unfit) = (0, Vec::new());
        while let Some((name, answer)) = answers.next().await {
            match answer {
                Ok(_) if fit + 1 >= needed => return Ok(()),
                Ok(_) => fit += 1,
                Err(why) => unfit.push(format!("{name:?} is not: {why}")),
            }
        }
        unfit.sort();
        Err(unfit)
    }

    /// The first of these to prove fit and willing to lead.
    pub(super) async fn heir_among<'a>(
        &self,
        seats: &[&'a pb::Seat],
    ) -> Result<&'a pb::Seat, String> {
        let mut answers = FuturesUnordered::new();
        for seat in seats {
            answers.push(async move { (*seat, self.fitness(seat).await) });
        }
        let mut unfit = Vec::new();
        while let Some((seat, answer)) = answers.next().await {
            let why = match answer {
                Ok(status) if !status.retiring => return Ok(seat),
                Ok(_) => "it is shutting down".into(),
                Err(why) => why,
            };
            unfit.push(format!("member {:?} cannot lead: {why}", seat.name));
        }
        unfit.sort();
        Err(if unfit.is_empty() { "there is no other voter".into() } else { unfit.join("; ") })
    }
}
