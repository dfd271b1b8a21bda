//! How a data folder comes to belong to a cluster.
//!
//! A blank member takes no part in Raft. It greets the others, and either is admitted by a cluster that exists, or, if
//! all of them are blank too, the first by name founds one. A member that does not answer may hold the data.
//!
//! The cluster records which folder holds each seat before that folder may vote: in the charter for those present at
//! the founding, and through the log for those that follow a restore. That tells a wiped member from a late one.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use openraft::errors::RaftError;

use super::{Member, liveness, majority};
use crate::{
    disk::folder::{random_id, seat_names},
    format::{self as pb, Call, Reason, Reply, Standing},
    peer::{CallError, Lane},
    raft::blocking,
};

const GREETING_DEADLINE: Duration = Duration::from_secs(2);
const ROUND_PAUSE: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

/// What one round of greetings found.
#[derive(Default)]
struct Round {
    /// Members without a cluster, with their folders' ids.
    blank: BTreeMap<u64, String>,
    /// How the settings of some differ from ours.
    strangers: Vec<String>,
    silent: Vec<String>,
    admission: Option<pb::Charter>,
}

impl Member {
    /// Returns when the folder is bound and, if it is a founder's, the log has its first entry.
    pub(super) async fn form(self: &Arc<Member>) -> Result<(), String> {
        let mut is_founder = false;
        if self.peers.charter.get().is_none() {
            let charter;
            (charter, is_founder) = match self.config.join.is_empty() {
                true => self.find_cluster().await?,
                false => (self.join().await?, false),
            };
            let (member, bound) = (self.clone(), charter.clone());
            blocking(move || member.folder.bind(&bound))
                .await
                .map_err(|error| error.to_string())?;
            tracing::info!(cluster = %charter.cluster, founder = is_founder, "this member now belongs to a cluster");
            self.peers.charter.get_or_init(|| charter);
        }
        let may_begin =
            |it: &pb::Charter| !it.restored && it.seats.iter().any(|it| it.id == self.id);
        if self.peers.charter.get().is_some_and(may_begin) {
            self.start_log(is_founder).await?;
        }
        Ok(())
    }

    async fn find_cluster(&self) -> Result<(pb::Charter, bool), String> {
        let (seats, others) = (self.config.seats(), self.others());
        let (started, mut reported) = (Instant::now(), Instant::now());
        loop {
            let mut round = self.greet(&others).await?;
            if let Some(charter) = round.admission {
                return Ok((charter, false));
            }
            if seats.len() - round.strangers.len() < majority(seats.len()) {
                return Err(round.strangers.join("; "));
            }
            if round.blank.len() == others.len() && others.iter().all(|it| it.id > self.id) {
                round.blank.insert(self.id, self.folder.identity.instance.clone());
                let seat = |it: pb::Seat| pb::Seat {
                    instance: round.blank.remove(&it.id).unwrap_or_default(),
                    ..it
                };
                let seats = seats.into_iter().map(seat).collect();
                return Ok((pb::Charter { cluster: random_id(), seats, restored: false }, true));
            }
            if reported.elapsed() >= REPORT_INTERVAL {
                reported = Instant::now();
                tracing::warn!(silent = ?round.silent, differing = ?round.strangers, "a new cluster needs all of --initial-cluster");
            }
            tokio::time::sleep(if started.elapsed() < REPORT_INTERVAL {
                ROUND_PAUSE
            } else {
                5 * ROUND_PAUSE
            })
            .await;
        }
    }

    async fn greet(&self, seats: &[pb::Seat]) -> Result<Round, String> {
        let instance = self.folder.identity.instance.clone();
        let hello = pb::Hello { member: self.id, instance, seats: self.config.seats() };
        let mut replies = FuturesUnordered::new();
        for seat in seats {
            let reply =
                self.peers.call(seat, Lane::Control, Call::Hello(hello.clone()), GREETING_DEADLINE);
            replies.push(async move { (seat, reply.await) });
        }
        let mut round = Round::default();
        while let Some((seat, reply)) = replies.next().await {
            let greeting = match reply {
                Ok(Reply::Greeting(greeting)) => greeting,
                Err(CallError::Refused(Reason::Denied, why)) => {
                    return Err(format!("this member cannot join: {why}"));
                }
                Err(CallError::Refused(Reason::OtherKeys, why)) => {
                    round.strangers.push(format!("this member is refused by {why}"));
                    continue;
                }
                other => {
                    round.silent.extend(other.err().map(|error| error.to_string()));
                    continue;
                }
            };
            match greeting.standing() {
                Standing::Blank => drop(round.blank.insert(seat.id, greeting.instance)),
                Standing::Stranger => round.strangers.push(format!(
                    "this member's --initial-cluster differs from that of the member at {}: give all members of a \
                     cluster the same list, and no address of another cluster",
                    seat.addr
                )),
                Standing::Pending => {}
                Standing::Admitted => {
                    return Ok(Round { admission: greeting.charter, ..Round::default() });
                }
                Standing::SeatTaken => return Err(self.refused(liveness::wiped(&self.config.name))),
                Standing::Removed => return Err(self.refused(liveness::removed(&self.config.name))),
            }
        }
        Ok(round)
    }

    fn refused(&self, why: String) -> String {
        format!("cannot use the data folder {:?}: {why}", self.folder.path)
    }

    /// Any member may write the first entry, since it is the same for all. The others leave it to the founder for a
    /// while, to spare a contested election.
    async fn start_log(&self, is_founder: bool) -> Result<(), String> {
        let (started, others) = (Instant::now(), self.others());
        while self.machine.log.bounds().1.is_none() {
            if started.elapsed() > 3 * self.config.election_timeout
                || is_founder && self.have_joined(&others).await
            {
                let seat =
                    |it: pb::Seat| (it.id, pb::Seat { id: 0, instance: String::new(), ..it });
                let seats: BTreeMap<_, _> = self.seats().into_iter().map(seat).collect();
                return match self.raft.initialize(seats).await {
                    Err(RaftError::Fatal(error)) => Err(error.to_string()),
                    // The one refusal left is that another member was first.
                    Ok(()) | Err(RaftError::APIError(_)) => Ok(()),
                };
            }
            tokio::time::sleep(ROUND_PAUSE / 2).await;
        }
        Ok(())
    }

    async fn have_joined(&self, others: &[pb::Seat]) -> bool {
        let replies = join_all(others.iter().map(|seat| self.probe(seat))).await;
        replies.iter().flatten().count() + 1 >= majority(others.len() + 1)
    }

    /// Answers at once.
    pub(super) fn answer_hello(self: &Arc<Member>, to: u64, hello: pb::Hello) -> pb::Greeting {
        let charter = self.peers.charter.get();
        let standing = match charter {
            _ if hello.member == self.id || !self.has_same_members(&hello.seats) => {
                Standing::Stranger
            }
            // Whoever has taken over a founder's address speaks for the cluster.
            Some(charter) => self.admit(charter, hello),
            None if !self.config.join.is_empty() => Standing::Pending,
            None if to != self.id => Standing::Stranger,
            None => Standing::Blank,
        };
        pb::Greeting {
            standing: standing.into(),
            instance: self.folder.identity.instance.clone(),
            charter: charter.filter(|_| standing == Standing::Admitted).cloned(),
        }
    }

    /// Names alone would not do: many clusters are called a, b and c.
    fn has_same_members(&self, theirs: &[pb::Seat]) -> bool {
        let same = |ours: &[pb::Seat]| {
            seat_names(ours) == seat_names(theirs)
                && ours.iter().zip(theirs).all(|(a, b)| a.addr == b.addr)
        };
        same(&self.config.seats())
            || self.peers.charter.get().is_some_and(|charter| same(&charter.seats))
    }

    fn admit(self: &Arc<Member>, charter: &pb::Charter, hello: pb::Hello) -> Standing {
        let pb::Hello { member: id, instance, .. } = hello;
        if charter.seats.iter().all(|seat| seat.id != id) {
            return Standing::Stranger;
        }
        let state = self.machine.state();
        match self.holder(&state, id) {
            _ if state.is_removed(id) => return Standing::Removed,
            Some(holder) if holder == instance => return Standing::Admitted,
            Some(_) => return Standing::SeatTaken,
            None => {}
        }
        if self.admitting.lock().insert(id) {
            let member = self.clone();
            tokio::spawn(async move {
                // The caller keeps asking, which repeats a failed attempt.
                let _ = member.submit(pb::Action::Admit(pb::Admit { member: id, instance })).await;
                member.admitting.lock().remove(&id);
            });
        }
        Standing::Pending
    }
}
