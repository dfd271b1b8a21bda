//! The running member. Its tasks run on the store's own runtime, which callers' load cannot starve.

mod calls;
mod formation;
mod propose;
mod read;
pub mod run;
pub mod status;
#[cfg(test)]
mod tests;
mod upkeep;
pub mod write;

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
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
    reads: read::Queue,
    formation: formation::Formation,
    incoming: tokio::sync::Mutex<Option<calls::Incoming>>,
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
    pub fn seats(&self) -> Vec<pb::Seat> {
        let state = self.machine.state();
        if !state.membership.members.is_empty() {
            return state.membership.members.clone();
        }
        self.peers
            .charter
            .get()
            .map_or_else(|| self.config.seats(), |charter| charter.seats.clone())
    }

    fn seat(&self, id: u64) -> Option<pb::Seat> {
        self.seats().into_iter().find(|seat| seat.id == id)
    }

    fn others(&self) -> Vec<pb::Seat> {
        self.seats().into_iter().filter(|seat| seat.id != self.id).collect()
    }
}

fn majority(members: usize) -> usize {
    members / 2 + 1
}

fn now_ms() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as u64)
}

fn refusal(reason: pb::Reason, detail: impl ToString) -> pb::Refusal {
    pb::Refusal { reason: reason.into(), detail: detail.to_string() }
}

fn failure(detail: impl ToString) -> pb::Refusal {
    refusal(pb::Reason::Failed, detail)
}
