//! The life of a member, on a thread of its own: recover, run, stop.

use std::{net::TcpListener, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use futures_util::FutureExt;
use tokio::sync::oneshot;

use super::{assembly::Member, dispatch, node::Node};
use crate::{
    Config, OpenError,
    disk::{folder::Folder, log::Log},
    health::{Exit, Health},
    metrics::Metrics,
    peer::server,
    raft::machine::StateMachine,
    system_ms,
};

const WORKER_THREADS: usize = 3;
const BLOCKING_THREADS: usize = 64;
const RAFT_SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

pub struct Args {
    pub config: Config,
    pub listener: TcpListener,
    pub metrics: Metrics,
    pub health: Arc<Health>,
}

type Opened = oneshot::Sender<Result<Arc<Member>, OpenError>>;

/// Sends the member once its state is recovered, or an error once the data folder is free again.
pub fn spawn(args: Args, opened: Opened) -> Result<(), OpenError> {
    let thread = std::thread::Builder::new().name("store".into()).spawn(move || {
        let (health, mut opened) = (args.health.clone(), Some(opened));
        let outcome = std::panic::catch_unwind(AssertUnwindSafe(|| run_thread(args, &mut opened)));
        let outcome = outcome.unwrap_or_else(|_| Err(OpenError::start("its thread panicked")));
        if let Err(error) = outcome {
            match opened {
                Some(opened) => drop(opened.send(Err(error))),
                None => health.fail(error),
            }
        }
        health.stopped.cancel();
    });
    thread.map(drop).map_err(OpenError::start)
}

fn run_thread(args: Args, opened: &mut Option<Opened>) -> Result<(), OpenError> {
    let Args { config, metrics, health, .. } = &args;
    let (folder, _lock) = Folder::open(config, system_ms())?;
    let health = health.clone();
    // Disk space is freed a whole file at a time, so a file is a fraction of what is purged at once. `raft-log`
    // also keeps a copy of the newest file in memory.
    let file_bytes = (config.log_per_checkpoint(0) / 4).clamp(16 << 10, 2 << 20) as usize;
    let is_bound = folder.identity.cluster.is_some();
    let fsync_seconds = metrics.fsync_seconds.clone();
    let log =
        Arc::new(Log::open(&folder.disk, is_bound, file_bytes, fsync_seconds, health.clone())?);
    let machine = Arc::new(StateMachine::open(folder.disk.clone(), log.clone(), metrics.clone())?);

    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(WORKER_THREADS)
        .max_blocking_threads(BLOCKING_THREADS)
        .thread_name("store-raft")
        .enable_all()
        .build()
        .map_err(OpenError::start)?;
    let outcome = runtime.block_on(run(args, folder, machine, opened));
    // Unless the member was told to stop, the log's writer may still be waiting for disk space.
    health.stop(Exit::Abrupt);
    // Waits for blocking work, so that nothing touches the folder after the lock is gone.
    drop(runtime);
    log.close();
    outcome
}

async fn run(
    args: Args,
    folder: Folder,
    machine: Arc<StateMachine>,
    opened: &mut Option<Opened>,
) -> Result<(), OpenError> {
    let Args { config, listener, metrics, health } = args;
    let listener = tokio::net::TcpListener::from_std(listener).map_err(OpenError::start)?;
    let node = Node::start(Arc::new(config), folder, health, machine, metrics).await?;
    let member = Arc::new(Member::start(node.clone()));
    let callee = member.clone();
    let handler = Arc::new(move |request| dispatch::answer(callee.clone(), request).boxed());
    let server = server::serve(listener, node.config.port.clone(), handler);
    node.supervise("the peer server", server.map(Ok));
    if opened.take().is_some_and(|opened| opened.send(Ok(member.clone())).is_ok()) {
        node.health.stopping.cancelled().await;
    }
    if node.health.is_clean() {
        hand_over(&member).await;
        // An error means that Raft has stopped already.
        let _ = tokio::time::timeout(RAFT_SHUTDOWN_TIMEOUT, node.raft.shutdown()).await;
    }
    // A handler may hold the store that holds it, which would keep both alive.
    member.topics.handlers.lock().clear();
    member.receiver.discard().await;
    Ok(())
}

/// Transfers leadership, then lets the writes in flight finish while there is a leader to finish them.
async fn hand_over(member: &Member) {
    member.transfer.retire().await;
    let Node { config, leader, .. } = &*member.node;
    let limit = if leader.in_touch() { config.leader_wait } else { config.election_timeout };
    let _ = tokio::time::timeout(limit, member.writer.drained()).await;
}
