//! Builds a member's parts, each from those before it, and starts their tasks.

use std::sync::Arc;

use futures_util::TryFutureExt;
use tokio::runtime::Handle;

use super::{
    admission::Admitter, announce, backup::Backups, change::ChangeForwarder, compaction, formation,
    install::CheckpointReceiver, liveness::Liveness, monitor, node::Node, propose::Proposer,
    read::Reader, reconfigure::Reconfigurer, topics::Topics, transfer::LeaderTransfer,
    write::Writer,
};

/// The parts that the store's handle and the other members call.
pub struct Member {
    pub runtime: Handle,
    pub node: Arc<Node>,
    pub receiver: Arc<CheckpointReceiver>,
    pub proposer: Arc<Proposer>,
    pub writer: Arc<Writer>,
    pub reader: Arc<Reader>,
    pub backups: Arc<Backups>,
    pub transfer: Arc<LeaderTransfer>,
    pub reconfigurer: Arc<Reconfigurer>,
    pub changes: Arc<ChangeForwarder>,
    pub admitter: Arc<Admitter>,
    pub liveness: Arc<Liveness>,
    pub topics: Arc<Topics>,
}

impl Member {
    /// Must be called on the store's runtime.
    pub fn start(node: Arc<Node>) -> Member {
        let receiver = CheckpointReceiver::new(node.clone());
        let proposer = Proposer::start(node.clone());
        let writer = Writer::new(node.clone(), proposer.clone());
        let reader = Reader::start(node.clone(), receiver.clone());
        let backups = Backups::new(node.clone(), reader.clone());
        let transfer = LeaderTransfer::new(node.clone());
        let reconfigurer = Reconfigurer::new(node.clone(), transfer.clone());
        let changes = Arc::new(ChangeForwarder {
            node: node.clone(),
            reader: reader.clone(),
            writer: writer.clone(),
            reconfigurer: reconfigurer.clone(),
        });
        let admitter = Admitter::new(node.clone(), writer.clone(), changes.clone());
        let liveness = Liveness::new(node.clone());

        let metrics = node.metrics.clone();
        node.supervise("the leader watch", node.leader.clone().run(metrics.leader_changes));
        node.supervise("the Raft monitor", monitor::run(node.clone()));
        node.supervise("the disk space check", node.disk.clone().run(metrics.disk_full));
        node.supervise("compaction", compaction::run(node.clone(), backups.clone()));
        let (form, announce) =
            (formation::run(node.clone()), announce::run(node.clone(), writer.clone()));
        node.supervise("membership", form.and_then(|()| announce));
        node.supervise("reconfiguration", reconfigurer.clone().run());
        node.supervise("leader transfer", transfer.clone().run());
        node.supervise("the liveness check", liveness.clone().run());
        node.supervise("the check of --join", formation::check_join_addresses(node.clone()));

        Member {
            runtime: Handle::current(),
            topics: Topics::new(node.clone()),
            node,
            receiver,
            proposer,
            writer,
            reader,
            backups,
            transfer,
            reconfigurer,
            changes,
            admitter,
            liveness,
        }
    }
}
