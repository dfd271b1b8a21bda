//! How a data folder comes to belong to a cluster.
//!
//! A blank member takes no part in Raft. It greets the others, and either is admitted by a cluster that exists, or, if a
//! majority is blank too, the lowest of them founds one. A folder is bound once and for good, so no two clusters can
//! both have a majority; pledges only keep two members from founding at the same moment.
//!
//! The cluster records which folder holds each seat before that folder may vote: in the charter for those present at
//! the founding, and through the log for latecomers. That tells a wiped member from a late one.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};
use openraft::errors::RaftError;
use parking_lot::Mutex;

use super::{Member, company, majority};
use crate::{
    disk::folder::{random_id, seat_names},
    format::{self as pb, Call, Reply, Standing},
    peer::Lane,
    raft::blocking,
};

const GREETING_DEADLINE: Duration = Duration::from_secs(2);
const PLEDGE_LIFETIME: Duration = Duration::from_secs(5);
const ROUND_PAUSE: Duration = Duration::from_millis(50);
const REPORT_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Formation {
    stance: Mutex<Stance>,
    /// Latecomers whose admission is on its way through the log.
    admitting: Mutex<HashSet<u64>>,
}

#[derive(Default)]
struct Stance {
    pledge: Option<(u64, Instant)>,
    /// From then on this member neither founds another nor helps to.
    knows_of_cluster: bool,
}

impl Formation {
    fn pledge(&self, to: u64) -> bool {
        let mut stance = self.stance.lock();
        let is_taken = stance
            .pledge
            .is_some_and(|(holder, since)| holder != to && since.elapsed() < PLEDGE_LIFETIME);
        if stance.knows_of_cluster || is_taken {
            return false;
        }
        stance.pledge = Some((to, Instant::now()));
        true
    }
}

/// What one round of greetings found.
#[derive(Default)]
struct Round {
    /// Members without a cluster, with their folders' ids.
    blank: BTreeMap<u64, String>,
    pledges: usize,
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
        let needed = majority(seats.len());
        let (started, mut reported) = (Instant::now(), Instant::now());
        loop {
            let round = self.greet(others.iter(), false).await?;
            if let Some(charter) = round.admission {
                return Ok((charter, false));
            }
            if seats.len() - round.strangers.len() < needed {
                return Err(format!(
                    "this member's --initial-cluster differs from that of {}: give all members of a cluster the same \
                     list, and no address of another cluster",
                    round.strangers.join(" and ")
                ));
            }
            let is_lowest = round.blank.keys().all(|id| *id > self.id);
            if is_lowest && round.blank.len() + 1 >= needed && self.formation.pledge(self.id) {
                let mut claim = self
                    .greet(others.iter().filter(|it| round.blank.contains_key(&it.id)), true)
                    .await?;
                if claim.pledges + 1 >= needed && self.formation.pledge(self.id) {
                    claim.blank.insert(self.id, self.folder.identity.instance.clone());
                    let seat = |it: pb::Seat| pb::Seat {
                        instance: claim.blank.remove(&it.id).unwrap_or_default(),
                        ..it
                    };
                    return Ok((
                        pb::Charter {
                            cluster: random_id(),
                            seats: seats.into_iter().map(seat).collect(),
                            restored: false,
                        },
                        true,
                    ));
                }
            }
            if reported.elapsed() >= REPORT_INTERVAL {
                reported = Instant::now();
                tracing::warn!(silent = ?round.silent, differing = ?round.strangers, "waiting for a majority of the members");
            }
            tokio::time::sleep(if started.elapsed() < REPORT_INTERVAL {
                ROUND_PAUSE
            } else {
                5 * ROUND_PAUSE
            })
            .await;
        }
    }

    async fn greet(
        &self,
        seats: impl Iterator<Item = &pb::Seat>,
        founding: bool,
    ) -> Result<Round, String> {
        let instance = self.folder.identity.instance.clone();
        let hello = pb::Hello { member: self.id, instance, seats: self.config.seats(), founding };
        let mut replies = FuturesUnordered::new();
        for seat in seats {
            let reply =
                self.peers.call(seat, Lane::Control, Call::Hello(hello.clone()), GREETING_DEADLINE);
            replies.push(async move { (seat, reply.await) });
        }
        let mut round = Round::default();
        while let Some((seat, reply)) = replies.next().await {
            let Ok(Reply::Greeting(greeting)) = reply else {
                round.silent.extend(reply.err().map(|error| error.to_string()));
                continue;
            };
            match greeting.standing() {
                Standing::Blank | Standing::Pledged => {
                    round.pledges += usize::from(greeting.standing() == Standing::Pledged);
                    round.blank.insert(seat.id, greeting.instance);
                }
                Standing::Stranger => round.strangers.push(format!("the member at {}", seat.addr)),
                Standing::Pending => self.formation.stance.lock().knows_of_cluster = true,
                Standing::Admitted => {
                    self.formation.stance.lock().knows_of_cluster = true;
                    return Ok(Round { admission: greeting.charter, ..Round::default() });
                }
                Standing::SeatTaken => return Err(self.refused(company::wiped(&self.config.name))),
                Standing::Removed => return Err(self.refused(company::removed(&self.config.name))),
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

    /// Answers at once. Silence would let the caller think that there is no cluster.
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
            None if self.formation.stance.lock().knows_of_cluster => Standing::Pending,
            None if hello.founding && self.formation.pledge(hello.member) => Standing::Pledged,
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
        if self.formation.admitting.lock().insert(id) {
            let member = self.clone();
            tokio::spawn(async move {
                // The caller keeps asking, which repeats a failed attempt.
                let _ = member.submit(pb::Action::Admit(pb::Admit { member: id, instance })).await;
                member.formation.admitting.lock().remove(&id);
            });
        }
        Standing::Pending
    }
}
