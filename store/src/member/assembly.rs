//! Builds a member's parts, each from those before it, and starts their tasks.

use std::{panic::AssertUnwindSafe, sync::Arc, time::Instant};

use futures_util::FutureExt;
use tokio::{
    net::TcpListener,
    runtime::Handle,
    sync::{Semaphore, mpsc},
};

use super::{
    admission::Admitter,
    announce::Announcer,
    backup::Backups,
    caller_check::CallerCheck,
    change::ChangeForwarder,
    compaction::Compactor,
    directory::Directory,
    disk_space::DiskGuard,
    dispatch::Dispatcher,
    formation::Formation,
    install::CheckpointReceiver,
    join::Joiner,
    leader::LeaderWatch,
    liveness::Liveness,
    monitor::Monitor,
    peer_health::PeerHealth,
    propose::{self, Proposer},
    raft_calls::RaftCalls,
    read::{self, Reader},
    reconfigure::Reconfigurer,
    status::StatusReporter,
    topics::Topics,
    transfer::LeaderTransfer,
    write::Writer,
};
use crate::{
    Config,
    disk::folder::Folder,
    health::Health,
    metrics::Metrics,
    peer::{self, Peers},
    raft::{Raft, machine::StateMachine},
};

/// What recovery has opened, and the parts are built on.
pub struct Resources {
    pub config: Config,
    pub folder: Folder,
    pub health: Arc<Health>,
    pub machine: Arc<StateMachine>,
    pub peers: Arc<Peers>,
    pub raft: Raft,
    pub metrics: Metrics,
}

/// The parts that the store's handle and the shutdown call. The others are owned by their tasks.
pub struct Member {
    pub runtime: Handle,
    pub config: Arc<Config>,
    pub health: Arc<Health>,
    pub machine: Arc<StateMachine>,
    pub raft: Raft,
    pub directory: Arc<Directory>,
    pub leader: Arc<LeaderWatch>,
    pub receiver: Arc<CheckpointReceiver>,
    pub writer: Arc<Writer>,
    pub reader: Arc<Reader>,
    pub backups: Arc<Backups>,
    pub status: Arc<StatusReporter>,
    pub transfer: Arc<LeaderTransfer>,
    pub changes: Arc<ChangeForwarder>,
    pub topics: Arc<Topics>,
}

impl Member {
    /// Must be called on the store's runtime. The tasks end when that is dropped.
    pub fn start(resources: Resources, listener: TcpListener) -> Member {
        let Resources { config, folder, health, machine, peers, raft, metrics } = resources;
        let (config, folder) = (Arc::new(config), Arc::new(folder));
        let (own_id, keys, started) = (folder.identity.member, &folder.disk.keys, Instant::now());

        let directory = Arc::new(Directory {
            own_id,
            config: config.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
        });
        let leader = Arc::new(LeaderWatch {
            config: config.clone(),
            health: health.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            directory: directory.clone(),
            started,
            current: Default::default(),
            last_failed_round: Default::default(),
        });
        let disk = Arc::new(DiskGuard {
            config: config.clone(),
            path: folder.path.clone(),
            machine: machine.clone(),
            leader: leader.clone(),
            refused_bytes: Default::default(),
        });
        let receiver = Arc::new(CheckpointReceiver {
            keys: keys.clone(),
            machine: machine.clone(),
            raft: raft.clone(),
            disk: disk.clone(),
            incoming: Default::default(),
            undecryptable: Default::default(),
        });

        let (queue, queued_proposals) = mpsc::channel(propose::MAX_BATCH);
        let proposer = Arc::new(Proposer {
            config: config.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            disk: disk.clone(),
            queue,
            large_budget: Semaphore::new(propose::large_budget_kib(&config) as usize),
        });
        let writer = Arc::new(Writer {
            config: config.clone(),
            health: health.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            disk: disk.clone(),
            proposer: proposer.clone(),
            write_seconds: metrics.write_seconds.clone(),
            boot: folder.identity.boot,
            in_flight: Default::default(),
        });
        let (queue, queued_reads) = mpsc::channel(read::MAX_WAITING);
        let reader = Arc::new(Reader {
            config: config.clone(),
            health: health.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            disk: disk.clone(),
            receiver: receiver.clone(),
            queue,
        });
        let backups = Arc::new(Backups {
            config: config.clone(),
            keys: keys.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            reader: reader.clone(),
            running: Default::default(),
        });
        let compactor = Compactor {
            config: config.clone(),
            keys: keys.clone(),
            health: health.clone(),
            machine: machine.clone(),
            raft: raft.clone(),
            backups: backups.clone(),
        };

        let status = Arc::new(StatusReporter {
            config: config.clone(),
            keys: keys.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            disk: disk.clone(),
            retiring: Default::default(),
        });
        let peer_health = Arc::new(PeerHealth {
            own_id,
            machine: machine.clone(),
            peers: peers.clone(),
            status: status.clone(),
        });
        let transfer = Arc::new(LeaderTransfer {
            own_id,
            config: config.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            leader: leader.clone(),
            disk: disk.clone(),
            status: status.clone(),
            peer_health: peer_health.clone(),
            transferring: Default::default(),
        });
        let reconfigurer = Arc::new(Reconfigurer {
            config: config.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            peer_health,
            transfer: transfer.clone(),
            changing: Default::default(),
        });
        let changes = Arc::new(ChangeForwarder {
            config: config.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            reader: reader.clone(),
            writer: writer.clone(),
            reconfigurer: reconfigurer.clone(),
        });

        let joiner = Arc::new(Joiner {
            config: config.clone(),
            folder: folder.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
        });
        let formation = Formation {
            config: config.clone(),
            folder: folder.clone(),
            log: machine.log.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            directory: directory.clone(),
            joiner: joiner.clone(),
        };
        let admitter = Arc::new(Admitter {
            config: config.clone(),
            instance: folder.identity.instance.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
            writer: writer.clone(),
            changes: changes.clone(),
            admitting: Default::default(),
        });
        let liveness = Arc::new(Liveness {
            config: config.clone(),
            folder: folder.clone(),
            health: health.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            directory: directory.clone(),
            leader: leader.clone(),
            started,
            is_reported_removed: Default::default(),
            is_wiped: Default::default(),
        });
        let announcer = Announcer {
            own_id,
            region: config.region.clone(),
            machine: machine.clone(),
            leader: leader.clone(),
            proposer: proposer.clone(),
            writer: writer.clone(),
        };
        let monitor = Monitor {
            own_id,
            machine: machine.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            metrics: metrics.clone(),
            leader: leader.clone(),
        };

        let topics = Arc::new(Topics {
            peers: peers.clone(),
            directory: directory.clone(),
            handlers: Default::default(),
        });
        let caller_check = CallerCheck {
            own_id,
            config: config.clone(),
            keys: keys.clone(),
            machine: machine.clone(),
            peers: peers.clone(),
            liveness: liveness.clone(),
        };
        let raft_calls = RaftCalls {
            config: config.clone(),
            path: folder.path.clone(),
            health: health.clone(),
            log: machine.log.clone(),
            peers: peers.clone(),
            raft: raft.clone(),
            disk: disk.clone(),
            receiver: receiver.clone(),
        };
        let dispatcher = Arc::new(Dispatcher {
            clock: machine.clock.clone(),
            peers,
            disk: disk.clone(),
            receiver: receiver.clone(),
            proposer: proposer.clone(),
            status: status.clone(),
            reconfigurer: reconfigurer.clone(),
            admitter,
            liveness: liveness.clone(),
            topics: topics.clone(),
            caller_check,
            raft: raft_calls,
        });

        let handler = Arc::new(move |request| dispatcher.clone().answer(request).boxed());
        let server = peer::server::serve(listener, config.port.clone(), handler);
        supervise(&health, "the peer server", server.map(Ok));
        supervise(&health, "the read barrier", reader.clone().run(queued_reads));
        supervise(&health, "proposals", proposer.run(queued_proposals));
        supervise(&health, "the leader watch", leader.clone().run(metrics.leader_changes));
        supervise(&health, "the Raft monitor", monitor.run());
        supervise(&health, "the disk space check", disk.run(metrics.disk_full));
        supervise(&health, "compaction", compactor.run());
        supervise(&health, "membership", async move {
            formation.run().await?;
            announcer.run().await
        });
        supervise(&health, "reconfiguration", reconfigurer.run());
        supervise(&health, "leader transfer", transfer.clone().run());
        supervise(&health, "the liveness check", liveness.run());
        supervise(&health, "the check of --join", joiner.check_addresses());

        Member {
            runtime: Handle::current(),
            config,
            health,
            machine,
            raft,
            directory,
            leader,
            receiver,
            writer,
            reader,
            backups,
            status,
            transfer,
            changes,
            topics,
        }
    }
}

/// Spawns a task, and stops the member if the task fails or panics.
fn supervise(
    health: &Arc<Health>,
    name: &'static str,
    task: impl Future<Output = Result<(), String>> + Send + 'static,
) {
    let health = health.clone();
    tokio::spawn(async move {
        let outcome = AssertUnwindSafe(task).catch_unwind().await;
        if let Err(reason) = outcome.unwrap_or_else(|_| Err(format!("{name} panicked")))
            && !health.stopping.is_cancelled()
        {
            health.fail(reason);
        }
    });
}
