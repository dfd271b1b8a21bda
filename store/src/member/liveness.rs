//! Whether this member still belongs, and whether it is cut off.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::{StreamExt, future::join_all, stream::FuturesUnordered};

use super::{Member, majority};
use crate::{
    OpenError,
    format::{self as pb, Call, Reason},
    peer::{CallError, Lane},
    raft::blocking,
};

const TICK: Duration = Duration::from_millis(250);
/// The voters are called at this pace, so that connections are open, and addresses and clocks known.
const WARM_INTERVAL: Duration = Duration::from_secs(2);
/// Longer than an election and a reconnect. After it, no other cluster can stop a cluster of one by calling it.
const NEWBORN: Duration = Duration::from_secs(20);
/// Lets the member answer the request that removed it.
const PARTING: Duration = Duration::from_millis(500);

pub fn removed(name: &str) -> String {
    format!(
        "member {name:?} was removed from the cluster, and its data folder is of no more use. To add it again, \
         start it with --join and another, empty --data-dir"
    )
}

/// What to do about a member whose data cannot be used.
pub fn replace(name: &str) -> String {
    format!(
        "replace the member: run `chancery member remove {}`, then start it with --join and another, empty --data-dir. \
         If a majority has lost its data, keep the folders that are left: `chancery backup --data-dir` reads one, and \
         `chancery restore` makes a cluster from that",
        name.escape_debug()
    )
}

pub fn wiped(name: &str) -> String {
    format!(
        "member {name:?} has run in this cluster before, but this data folder is empty or new. Having forgotten its \
         votes it cannot rejoin: point --data-dir at the folder that it last ran with, or {}",
        replace(name)
    )
}

impl Member {
    pub(super) async fn keep_company(self: Arc<Member>) -> Result<(), String> {
        let mut warmed = Instant::now();
        loop {
            let state = self.machine.state();
            let is_removed = state.is_removed(self.id) || self.is_dismissed.load(Relaxed);
            if is_removed || self.is_impostor.load(Relaxed) {
                self.leave(is_removed).await;
                return Ok(());
            }
            let is_due = warmed.elapsed() >= WARM_INTERVAL;
            drop(state);
            if self.peers.charter.get().is_some() && (is_due || !self.in_touch()) {
                warmed = Instant::now();
                let member = self.clone();
                // Rounds overlap, but each ends by the deadline of its probes.
                tokio::spawn(async move { member.check_company().await });
            }
            tokio::time::sleep(TICK).await;
        }
    }

    async fn check_company(&self) {
        let (started, voters) = (Instant::now(), self.voters());
        let mut seats = voters.clone();
        if !self.in_touch() {
            // The voters that this member remembers may all be gone.
            seats.extend(self.join_seats());
        }
        seats.retain(|seat| seat.id != self.id);
        let warm = |seat| self.peers.call(seat, Lane::Bulk, Call::Status(pb::Empty {}), TICK * 4);
        let warming = join_all(seats.iter().filter(|_| self.in_touch()).map(warm));
        let (answers, _) =
            tokio::join!(join_all(seats.iter().map(|seat| self.probe(seat))), warming);
        let (mut silent, mut strangers) = (0, Vec::new());
        for (seat, answer) in seats.iter().zip(answers) {
            match answer {
                Err(CallError::Refused(Reason::Removed, _)) => {
                    return self.is_dismissed.store(true, Relaxed);
                }
                Err(CallError::Refused(Reason::Duplicate, why)) => {
                    return self.health.fail(format!(
                        "the data folder {:?} is a copy of a running member's ({why}): to add a member, start it \
                         with a name of its own, --join and an empty --data-dir",
                        self.folder.path
                    ));
                }
                _ if seat.id == 0 => {}
                Err(CallError::Refused(Reason::OtherCluster | Reason::NewerFormat, why)) => {
                    strangers.push(why)
                }
                // One that is still being admitted is about to count.
                Ok(_) | Err(CallError::Refused(Reason::NoCluster, _)) => {}
                Err(_) => silent += 1,
            }
        }
        let needed = majority(voters.len());
        if voters.len() - strangers.len() < needed && !self.in_touch() {
            self.health.fail(format!(
                "the data folder {:?} belongs to cluster {}, but a majority of the members refuse it ({}): check \
                 --data-dir and the addresses in --initial-cluster. Keep this folder: it may be the last copy of its \
                 cluster's data, which `chancery backup --data-dir` reads",
                self.folder.path,
                self.peers.cluster(),
                strangers.join("; ")
            ));
        } else if voters.len() - strangers.len() - silent < needed {
            self.isolated.send_modify(|latest| *latest = (*latest).max(Some(started)));
        }
    }

    /// A first member has no list by which to ask whether it has run before, so with an empty folder it founds a new
    /// cluster. Only the leader of the old one, still calling it, shows the mistake.
    pub(super) fn note_foreign_leader(&self, to: u64) {
        let is_newborn = self.folder.identity.charter.is_none() && self.started.elapsed() < NEWBORN;
        if is_newborn && to == self.id && self.seats().len() == 1 {
            self.is_impostor.store(true, Relaxed);
        }
    }

    async fn leave(&self, is_removed: bool) {
        let (folder, charter) = (self.folder.clone(), self.peers.charter.get().cloned());
        if let Err(error) = blocking(move || folder.bar(charter, is_removed)).await {
            tracing::warn!(%error, "cannot note in the data folder that it is of no more use");
        }
        let (path, name) = (self.folder.path.clone(), self.config.name.clone());
        if is_removed {
            tokio::time::sleep(PARTING).await;
            self.health.fail(removed(&name));
        } else {
            self.health.fail(OpenError::Wiped { path, name });
        }
    }

    /// Whether a majority of the voters answer this member.
    pub(super) async fn reaches_majority(&self) -> bool {
        let (voters, mut answers) = (self.voters(), FuturesUnordered::new());
        for seat in &voters {
            answers.push(async move { seat.id == self.id || self.probe(seat).await.is_ok() });
        }
        let mut missing = majority(voters.len());
        while missing > 0
            && let Some(has_answered) = answers.next().await
        {
            missing -= usize::from(has_answered);
        }
        missing == 0
    }

    pub(super) fn out_of_touch_for(&self) -> Duration {
        self.peers.contact.last().unwrap_or(self.started).elapsed()
    }

    /// Resolves when waiting for a leader is pointless: there has been none for longer than an election takes, and a
    /// majority did not answer calls made after this began.
    pub(super) async fn cut_off(&self) {
        let (since, mut isolated) = (Instant::now(), self.isolated.subscribe());
        let is_hopeless = |round: &Option<Instant>| {
            *round >= Some(since) && self.out_of_touch_for() > self.config.leader_wait
        };
        // The sender is ours, so the channel cannot close.
        let _ = isolated.wait_for(is_hopeless).await;
    }

    pub(super) fn why_cut_off(&self) -> String {
        format!(
            "a majority of the members cannot be reached: member {:?} has been cut off for {} s; use a member that \
             is in touch, or restore the link",
            self.config.name,
            self.out_of_touch_for().as_secs()
        )
    }

    /// The addresses to join through. Whose they are is not known, so they have no id.
    pub(super) fn join_seats(&self) -> Vec<pb::Seat> {
        let others = self.config.join.iter().filter(|addr| **addr != self.config.advertise);
        others.map(|addr| pb::Seat { addr: addr.clone(), ..pb::Seat::default() }).collect()
    }
}
