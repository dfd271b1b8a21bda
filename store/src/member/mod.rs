//! The running member. Its tasks run on the store's own runtime, which callers' load cannot starve.

mod backup;
mod caller_check;
pub mod change;
mod compact;
mod directory;
mod disk_space;
mod dispatch;
mod formation;
mod install;
mod join;
pub mod liveness;
mod monitor;
mod peer_health;
mod propose;
mod read;
mod reconfigure;
pub mod run;
pub mod status;
#[cfg(test)]
mod tests;
mod transfer;
pub mod write;

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, atomic::AtomicBool},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use crate::{
    Config, Handler,
    disk::folder::Folder,
    format as pb,
    health::Health,
    metrics::Metrics,
    peer::Peers,
    raft::{Raft, machine::Machine},
    state::State,
};

/// The pause before a refused request is tried again, unless a new leader comes first.
const RETRY_PAUSE: Duration = Duration::from_millis(50);

pub struct Member {
    pub config: Config,
    pub health: Arc<Health>,
    pub machine: Arc<Machine>,
    pub peers: Arc<Peers>,
    pub runtime: tokio::runtime::Handle,
    pub handlers: Mutex<HashMap<&'static str, Handler>>,
    id: u64,
    folder: Folder,
    raft: Raft,
    metrics: Metrics,
    /// The last elected leader that this member knows of. It may be dead.
    leader: watch::Sender<Option<Leader>>,
    writes: write::InFlight,
    proposals: propose::Queue,
    /// In KiB: large proposals that were found to fit into the log, and are not yet applied.
    proposing: tokio::sync::Semaphore,
    reads: read::Queue,
    /// Latecomers whose admission is on its way through the log.
    admitting: Mutex<HashSet<u64>>,
    incoming: tokio::sync::Mutex<Option<install::Incoming>>,
    /// The leader whose checkpoint this member has no key for, and why.
    locked_out: Mutex<Option<(pb::Vote, String)>>,
    started: Instant,
    /// When the latest round of probes began that a majority did not answer.
    isolated: watch::Sender<Option<Instant>>,
    retiring: AtomicBool,
    /// Another member has said that this one was removed.
    is_dismissed: AtomicBool,
    is_impostor: AtomicBool,
    backups: backup::Backups,
    /// How many bytes the leader last sent or offered, if there was no room for them.
    starved: Mutex<Option<u64>>,
    /// Held by the leader while it judges and makes a change of members.
    changing: tokio::sync::Mutex<()>,
    handing_over: tokio::sync::Mutex<()>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Leader {
    id: u64,
    term: u64,
    /// When this member learnt of it.
    since: Instant,
}

impl Member {
    /// The members according to the log, or before there is one, to the charter or the settings.
    fn known_seats(&self) -> Vec<pb::Seat> {
        let state = self.machine.state();
        if !state.membership.members.is_empty() {
            return state.membership.members.clone();
        }
        match self.peers.charter.get() {
            Some(charter) => charter.seats.clone(),
            None if self.config.join.is_empty() => self.config.seats(),
            None => Vec::new(),
        }
    }

    /// With this member, which is in its own log only once it has caught up. It displaces an earlier one of its name.
    pub fn seats(&self) -> Vec<pb::Seat> {
        let mut seats = self.known_seats();
        if seats.iter().all(|seat| seat.id != self.id) && !self.machine.state().is_removed(self.id)
        {
            seats.retain(|seat| seat.name != self.config.name);
            seats.push(self.own_seat());
        }
        seats
    }

    fn own_seat(&self) -> pb::Seat {
        let Config { name, advertise, learner, .. } = self.config.clone();
        pb::Seat { id: self.id, name, addr: advertise, learner, instance: String::new() }
    }

    fn voters(&self) -> Vec<pb::Seat> {
        let membership = self.machine.state().membership.clone();
        match membership.voters.is_empty() {
            true => self.known_seats(),
            false => membership.voter_seats().into_iter().cloned().collect(),
        }
    }

    /// The data folder that has held a seat, if any has.
    fn holder(&self, state: &State, id: u64) -> Option<String> {
        let founder =
            self.peers.charter.get().and_then(|it| it.seats.iter().find(|it| it.id == id));
        let seats = founder.into_iter().chain(state.membership.seat(id)).map(|seat| &seat.instance);
        seats
            .chain(state.members.get(&id).map(|row| &row.instance))
            .find(|it| !it.is_empty())
            .cloned()
    }

    fn seat(&self, id: u64) -> Option<pb::Seat> {
        let logged = self.machine.state().membership.seat(id).cloned();
        logged.or_else(|| self.seats().into_iter().find(|seat| seat.id == id))
    }

    fn others(&self) -> Vec<pb::Seat> {
        self.seats().into_iter().filter(|seat| seat.id != self.id).collect()
    }
}

fn majority(members: usize) -> usize {
    members / 2 + 1
}

fn refusal(reason: pb::Reason, detail: impl ToString) -> pb::Refusal {
    pb::Refusal { reason: reason.into(), detail: detail.to_string() }
}

fn failure(detail: impl ToString) -> pb::Refusal {
    refusal(pb::Reason::Failed, detail)
}
