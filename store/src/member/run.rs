//! The life of a member, on a thread of its own: recover, run, stop.

use std::{
    net::TcpListener,
    panic::AssertUnwindSafe,
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot, watch};

use super::{Member, propose, read};
use crate::{
    Config, OpenError,
    disk::{folder::Folder, log::Log},
    health::{Exit, Health},
    metrics::Metrics,
    peer::{self, Peers},
    raft::{self, Raft, machine::Machine, network::Network},
    system_ms,
};

const WORKER_THREADS: usize = 3;
const BLOCKING_THREADS: usize = 64;

pub struct Start {
    pub config: Config,
    pub listener: TcpListener,
    pub metrics: Metrics,
    pub health: Arc<Health>,
}

type Opened = oneshot::Sender<Result<Arc<Member>, OpenError>>;

/// Sends the member once its state is recovered, or an error once the data folder is free again.
pub fn spawn(start: Start, opened: Opened) -> Result<(), OpenError> {
    let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
        let (health, mut opened) = (start.health.clone(), Some(opened));
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| live(start, &mut opened)));
        if let Err(error) = outcome.unwrap_or_else(|_| Err(OpenError::start("its thread panicked")))
        {
            match opened {
                Some(opened) => drop(opened.send(Err(error))),
                None => health.fail(error),
            }
        }
        health.stopped.cancel();
    });
    thread.map(drop).map_err(OpenError::start)
}

fn live(start: Start, opened: &mut Option<Opened>) -> Result<(), OpenError> {
    let Start { config, metrics, health, .. } = &start;
    let (folder, _lock) = Folder::open(config, system_ms())?;
    let health = health.clone();
    // Space comes back a file at a time, so a file is a fraction of what is purged at once.
    let file_bytes = (config.log_per_checkpoint(0) / 4).clamp(16 << 10, 16 << 20) as usize;
    let is_bound = folder.identity.charter.is_some();
    let log = Arc::new(Log::open(
        &folder.disk,
        is_bound,
        file_bytes,
        metrics.fsync_seconds.clone(),
        health.clone(),
    )?);
    let machine = Arc::new(Machine::open(folder.disk.clone(), log.clone(), metrics.clone())?);

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("store-raft")
        .enable_all()
        .build()
        .map_err(OpenError::start)?;
    let outcome = runtime.block_on(run(start, folder, machine, opened));
    // If it was not told to stop, the log's writer may still be waiting for room.
    health.stop(Exit::Abrupt);
    // Waits for blocking work, so that nothing touches the folder after the lock is gone.
    drop(runtime);
    log.close();
    outcome
}

async fn run(
    start: Start,
    folder: Folder,
    machine: Arc<Machine>,
    opened: &mut Option<Opened>,
) -> Result<(), OpenError> {
    let Start { config, listener, metrics, health } = start;
    let listener = tokio::net::TcpListener::from_std(listener).map_err(OpenError::start)?;
    let id = folder.identity.member;
    let peers =
        Arc::new(Peers::new(&config, id, folder.identity.charter.clone(), machine.clock.clone()));
    let network =
        Network { peers: peers.clone(), health: health.clone(), metrics: metrics.clone() };
    let (log, state) =
        (raft::log::Handle(machine.log.clone()), raft::machine::Handle(machine.clone()));
    // Returns only after replaying the committed entries.
    let raft = Raft::new(id, Arc::new(raft::settings(&config)?), network, log, state)
        .await
        .map_err(OpenError::start)?;

    let (reads, waiting_reads) = read::queue();
    let (proposals, waiting_proposals) = propose::queue();
    let member = Arc::new(Member {
        proposing: Semaphore::new(propose::share_kib(&config) as usize),
        config,
        health,
        machine,
        peers,
        runtime: tokio::runtime::Handle::current(),
        handlers: Mutex::default(),
        id,
        folder,
        raft,
        metrics,
        leader: watch::Sender::default(),
        writes: Default::default(),
        proposals,
        reads,
        admitting: Mutex::default(),
        locked_out: Mutex::default(),
        incoming: Default::default(),
        started: Instant::now(),
        isolated: watch::Sender::default(),
        starved: Mutex::default(),
        backups: Default::default(),
        is_dismissed: Default::default(),
        is_impostor: Default::default(),
        retiring: Default::default(),
        changing: Default::default(),
        handing_over: Default::default(),
    });
    let callee = member.clone();
    let server = peer::server::serve(
        listener,
        member.config.port.clone(),
        Arc::new(move |request| callee.clone().take_call(request).boxed()),
    );
    member.keep_running("the peer server", server.map(Ok));
    member.keep_running("the read barrier", member.clone().serve_reads(waiting_reads));
    member.keep_running("proposals", member.clone().serve_proposals(waiting_proposals));
    member.keep_running("the leader watch", member.clone().follow_leader());
    member.keep_running("upkeep", member.clone().keep_up());
    member.keep_running("the watch on the disk", member.clone().keep_room());
    member.keep_running("compaction", member.clone().keep_compact());
    member.keep_running("membership", member.clone().take_part());
    member.keep_running("the roster", member.clone().keep_roster());
    member.keep_running("leadership", member.clone().keep_leadership());
    member.keep_running("the watch on the others", member.clone().keep_company());
    member.keep_running("the check of --join", member.clone().check_join_addresses());

    if opened.take().is_some_and(|opened| opened.send(Ok(member.clone())).is_ok()) {
        member.health.stopping.cancelled().await;
    }
    if member.health.is_clean() {
        member.hand_over().await;
        // Raft may have stopped already, which is as good.
        let _ = tokio::time::timeout(Duration::from_secs(5), member.raft.shutdown()).await;
    }
    // Handlers may hold the store that holds them.
    member.handlers.lock().clear();
    *member.incoming.lock().await = None;
    Ok(())
}

impl Member {
    /// A member that has lost one of its tasks must not limp on.
    fn keep_running(
        &self,
        name: &'static str,
        task: impl Future<Output = Result<(), String>> + Send + 'static,
    ) {
        let health = self.health.clone();
        tokio::spawn(async move {
            let outcome = AssertUnwindSafe(task).catch_unwind().await;
            if let Err(reason) = outcome.unwrap_or_else(|_| Err(format!("{name} panicked")))
                && !health.stopping.is_cancelled()
            {
                health.fail(reason);
            }
        });
    }

    /// Passes leadership on, then lets the writes in flight finish while there is a leader to finish them.
    async fn hand_over(&self) {
        self.retire().await;
        let patience = match self.in_touch() {
            true => self.config.leader_wait,
            false => self.config.election_timeout,
        };
        let _ = tokio::time::timeout(patience, self.writes.drained()).await;
    }
}
