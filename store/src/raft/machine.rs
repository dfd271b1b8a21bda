//! The driver around the pure apply step: it fetches what the step needs, stores what it made, and publishes views.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use futures_util::{Stream, StreamExt};
use openraft::{
    RaftSnapshotBuilder,
    storage::{EntryResponder, RaftStateMachine},
    type_config::alias,
};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::watch;

use super::{Checkpoint, CheckpointMeta, LogId, Types, blocking};
use crate::{
    OpenError, View,
    disk::{
        Disk,
        archive::Archive,
        checkpoint::{self, Checkpoints},
        log::Log,
        space::Space,
        tables::Tables,
    },
    format as pb,
    metrics::{self, Metrics},
    state::{Effects, Stamp, State},
};

/// How many entries are applied before a view is published, at most.
const MAX_APPLY_BATCH: usize = 1024;

pub struct Machine {
    disk: Arc<Disk>,
    pub log: Arc<Log>,
    pub checkpoints: Checkpoints,
    tables: Mutex<Arc<Tables>>,
    /// Until then the log is being replayed, which does not wait for sled.
    pub is_recovered: AtomicBool,
    /// Changes only with the epoch, the revision or the version.
    pub view: watch::Sender<Arc<View>>,
    /// Sent after the view that includes the entry.
    pub applied: watch::Sender<Option<u64>>,
    metrics: Metrics,
}

impl Machine {
    /// Recovers as far as sled or the checkpoint goes. openraft replays the committed entries beyond.
    pub fn open(disk: Arc<Disk>, log: Arc<Log>, metrics: Metrics) -> Result<Machine, OpenError> {
        let checkpoints = Checkpoints::open(disk.clone(), &log)?;
        let covered = checkpoints.extent().map(|(index, _)| index);
        let tables = match Tables::reopen(&disk, &log, || checkpoints.index())? {
            Some(tables) if tables.state().applied_index() >= covered => tables,
            outdated => {
                outdated.inspect(Tables::discard);
                Tables::new(disk.clone(), log.clone(), checkpoints.load()?)
            }
        };
        let machine = Machine {
            disk,
            log,
            checkpoints,
            tables: Mutex::new(Arc::new(tables)),
            is_recovered: AtomicBool::new(false),
            view: watch::Sender::default(),
            applied: watch::Sender::default(),
            metrics,
        };
        machine.publish();
        Ok(machine)
    }

    pub fn tables(&self) -> Arc<Tables> {
        self.tables.lock().clone()
    }

    pub fn state(&self) -> Arc<State> {
        self.tables().state()
    }

    pub async fn wait_applied(&self, index: u64) {
        // The sender is ours, so the channel cannot close.
        let _ = self.applied.subscribe().wait_for(|applied| *applied >= Some(index)).await;
    }

    pub fn space(&self) -> &Space {
        &self.disk.space
    }

    pub fn take_checkpoint(&self, is_wanted: impl Fn() -> bool) -> Result<(), OpenError> {
        let tables = self.tables();
        let _keeps_bodies = tables.cut();
        if let Some(archive) = self.checkpoints.take(tables.cut(), is_wanted)? {
            tables.rebase(archive);
            self.metrics.checkpoints_taken.inc();
        }
        Ok(())
    }

    fn apply(&self, entries: Vec<pb::Entry>) -> Result<Vec<pb::Outcome>, OpenError> {
        let tables = self.tables();
        let outcomes = replay(&tables, entries)?;
        self.publish();
        if self.is_recovered.load(Relaxed) {
            tables.relieve();
        }
        Ok(outcomes)
    }

    fn install(&self, checkpoint: checkpoint::Checkpoint) -> Result<(), OpenError> {
        let (state, archive) = checkpoint.reader()?.load(&self.disk.keys)?;
        self.checkpoints.adopt(checkpoint, state.head())?;
        let image = Some((state, Archive { path: self.checkpoints.path(), ..archive }));
        let tables = Arc::new(Tables::new(self.disk.clone(), self.log.clone(), image));
        let replaced = std::mem::replace(&mut *self.tables.lock(), tables);
        replaced.discard();
        self.metrics.checkpoints_installed.inc();
        self.publish();
        Ok(())
    }

    fn publish(&self) {
        let state = self.state();
        metrics::set(&self.metrics.revision, state.revision);
        metrics::set(&self.metrics.used_bytes, state.usage.total());
        metrics::set(&self.metrics.quota_bytes, state.quota);
        metrics::set(&self.metrics.applied_index, state.applied_index().unwrap_or(0));
        let shown = self.view.borrow().clone();
        if (shown.epoch, shown.revision, shown.version)
            != (state.epoch, state.revision, state.version())
        {
            self.view.send_replace(Arc::new(state.view()));
        }
        self.applied.send_replace(state.applied_index());
    }
}

/// Applies entries to the tables' state.
pub fn replay(
    tables: &Arc<Tables>,
    entries: Vec<pb::Entry>,
) -> Result<Vec<pb::Outcome>, OpenError> {
    let mut state = State::clone(&tables.state());
    let mut effects = Effects::default();
    let mut outcomes = Vec::with_capacity(entries.len());
    for entry in entries {
        outcomes.push(match entry.payload {
            None => pb::Outcome::default(),
            Some(pb::Payload::Membership(membership)) => {
                state.set_membership(entry.id, membership, &mut effects);
                pb::Outcome::default()
            }
            Some(pb::Payload::Proposal(proposal)) => {
                // Every member fails to decode the same bytes, and so skips the same command.
                let command = pb::Command::decode(proposal.command).unwrap_or_default();
                let (cold, mut recalled) = (state.bodies_to_recall(&command), HashMap::new());
                if !cold.is_empty() {
                    // An earlier entry of this batch may have brought the body.
                    tables.advance(Arc::new(state.clone()), std::mem::take(&mut effects));
                    let cut = tables.cut();
                    for hash in cold {
                        recalled.insert(hash, cut.body(&hash)?);
                    }
                }
                let pb::Proposal { time_ms, quota_bytes: quota, version, .. } = proposal;
                let stamp = Stamp { time_ms, quota, version };
                state.apply(stamp, &command, recalled, &mut effects)
            }
        });
        state.applied = Some(entry.id);
    }
    tables.advance(Arc::new(state), effects);
    Ok(outcomes)
}

pub struct Handle(pub Arc<Machine>);

impl RaftStateMachine<Types> for Handle {
    type SnapshotData = checkpoint::Checkpoint;
    type SnapshotBuilder = Builder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogId>, alias::StoredMembershipOf<Types>)> {
        let meta = self.0.state().head().to_raft()?;
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let mut batches = entries.ready_chunks(MAX_APPLY_BATCH);
        while let Some(batch) = batches.next().await {
            let batch = batch
                .into_iter()
                .map(|item| item.map(|(entry, responder)| (entry.into(), responder)));
            let (entries, responders): (Vec<pb::Entry>, Vec<_>) =
                batch.collect::<io::Result<_>>()?;
            // Nothing is served that a restart without quorum would not serve again.
            self.0.log.commit_written(entries.last().map_or(0, |entry| entry.id.index)).await?;
            let machine = self.0.clone();
            for (outcome, responder) in
                blocking(move || machine.apply(entries)).await?.into_iter().zip(responders)
            {
                if let Some(responder) = responder {
                    responder.send(outcome);
                }
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Builder {
        Builder(self.0.clone(), None)
    }

    /// Unless Raft insists, it is shown the checkpoint that the member has just taken.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<Builder> {
        let taken = if force { None } else { Some(self.get_current_snapshot().await.ok()??) };
        Some(Builder(self.0.clone(), taken))
    }

    async fn install_snapshot(
        &mut self,
        _: &CheckpointMeta,
        checkpoint: checkpoint::Checkpoint,
    ) -> io::Result<()> {
        let machine = self.0.clone();
        blocking(move || machine.install(checkpoint)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Checkpoint>> {
        let machine = self.0.clone();
        let current = blocking(move || machine.checkpoints.current()).await?;
        current
            .map(|(head, snapshot)| Ok(Checkpoint { meta: head.to_raft()?, snapshot }))
            .transpose()
    }
}

/// Without a checkpoint, it takes one.
pub struct Builder(Arc<Machine>, Option<Checkpoint>);

impl RaftSnapshotBuilder<Types> for Builder {
    type SnapshotData = checkpoint::Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<Checkpoint> {
        if let Some(checkpoint) = self.1.take() {
            return Ok(checkpoint);
        }
        let machine = self.0.clone();
        blocking(move || machine.take_checkpoint(|| true)).await?;
        let taken = Handle(self.0.clone()).get_current_snapshot().await?;
        taken.ok_or_else(|| io::Error::other("the checkpoint is gone"))
    }
}
