//! The driver around the pure apply step: it fetches what the step needs, stores what it made, and publishes views.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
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

use crate::{
    Clock, OpenError, View,
    disk::{
        Disk, blocking,
        checkpoint::{Checkpoint, Checkpoints},
        image_reader::ImageBodies,
        log::Log,
        read_view::ReadView,
        space::Space,
    },
    format as pb,
    metrics::{self, Metrics},
    raft_types::{LogId, SnapshotMeta, Types},
    state::State,
};

/// How many entries are applied before a view is published, at most.
const MAX_APPLY_BATCH: usize = 1024;

/// A checkpoint as openraft sees it.
pub type Snapshot = alias::SnapshotOf<Types, Checkpoint>;

pub struct StateMachine {
    pub disk: Arc<Disk>,
    pub log: Arc<Log>,
    pub checkpoints: Checkpoints,
    pub clock: Arc<Clock>,
    latest: Mutex<ReadView>,
    /// Held while the next read view is made, so that readers of `latest` do not wait for that.
    changing: Mutex<()>,
    /// The size of all entries applied since the start.
    pub applied_bytes: AtomicU64,
    /// Changes only with the epoch, the revision or the version.
    pub view: watch::Sender<Arc<View>>,
    /// Sent after the view that includes the entry.
    pub applied: watch::Sender<Option<u64>>,
    metrics: Metrics,
}

impl StateMachine {
    /// Recovers as far as the checkpoint goes. openraft replays the committed entries beyond.
    pub fn open(
        disk: Arc<Disk>,
        log: Arc<Log>,
        metrics: Metrics,
    ) -> Result<StateMachine, OpenError> {
        let checkpoints = Checkpoints::open(disk.clone(), &log)?;
        let machine = StateMachine {
            latest: Mutex::new(checkpoints.load()?),
            disk,
            log,
            checkpoints,
            clock: Arc::default(),
            changing: Mutex::default(),
            applied_bytes: AtomicU64::new(0),
            view: watch::Sender::default(),
            applied: watch::Sender::default(),
            metrics,
        };
        machine.publish();
        Ok(machine)
    }

    pub fn read_view(&self) -> ReadView {
        self.latest.lock().clone()
    }

    pub fn state(&self) -> Arc<State> {
        self.latest.lock().state.clone()
    }

    pub async fn wait_applied(&self, index: u64) {
        // The sender is ours, so the channel cannot close.
        let _ = self.applied.subscribe().wait_for(|applied| *applied >= Some(index)).await;
    }

    pub fn space(&self) -> &Space {
        &self.disk.space
    }

    pub fn take_checkpoint(&self, is_wanted: impl Fn() -> bool) -> Result<(), OpenError> {
        let source = self.read_view();
        if let Some(image) = self.checkpoints.take(source.clone(), is_wanted)? {
            self.change(|view| {
                view.rebase(&source, image);
                Ok(())
            })?;
            self.metrics.checkpoints_taken.inc();
        }
        Ok(())
    }

    fn apply(&self, entries: Vec<pb::Entry>) -> Result<Vec<pb::Outcome>, OpenError> {
        self.applied_bytes
            .fetch_add(entries.iter().map(|entry| entry.encoded_len() as u64).sum(), Relaxed);
        self.change(|view| view.apply(&entries))
    }

    fn install(&self, checkpoint: Checkpoint) -> Result<(), OpenError> {
        let (state, image) = checkpoint.reader()?.load(&self.disk.keys, &self.state())?;
        self.checkpoints.adopt(checkpoint, state.head())?;
        self.metrics.checkpoints_installed.inc();
        self.change(|view| {
            *view =
                ReadView::from_image(state, ImageBodies { path: self.checkpoints.path(), ..image });
            Ok(())
        })
    }

    fn change<T>(
        &self,
        change: impl FnOnce(&mut ReadView) -> Result<T, OpenError>,
    ) -> Result<T, OpenError> {
        let _one_at_a_time = self.changing.lock();
        let mut view = self.read_view();
        let result = change(&mut view)?;
        // The old read view is freed outside the lock.
        std::mem::swap(&mut *self.latest.lock(), &mut view);
        self.publish();
        Ok(result)
    }

    fn publish(&self) {
        let state = self.state();
        let fill = state.fill();
        self.clock.advance(state.steady_ms);
        metrics::set(&self.metrics.revision, state.revision);
        metrics::set(&self.metrics.used_bytes, fill.used);
        metrics::set(&self.metrics.current_bytes, fill.current);
        metrics::set(&self.metrics.quota_bytes, fill.quota);
        metrics::set(&self.metrics.memory_bytes, fill.memory);
        metrics::set(&self.metrics.memory_quota_bytes, fill.memory_quota);
        metrics::set(&self.metrics.applied_index, state.applied_index().unwrap_or(0));
        let published = self.view.borrow().clone();
        if (published.epoch, published.revision, published.version)
            != (state.epoch, state.revision, state.version())
        {
            self.view.send_replace(Arc::new(state.view()));
        }
        self.applied.send_replace(state.applied_index());
    }
}

pub struct Handle(pub Arc<StateMachine>);

impl RaftStateMachine<Types> for Handle {
    type SnapshotData = Checkpoint;
    type SnapshotBuilder = SnapshotBuilder;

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
            let convert = |(entry, responder): EntryResponder<Types>| (entry.into(), responder);
            let (entries, responders): (Vec<pb::Entry>, Vec<_>) =
                batch.into_iter().map(|item| item.map(convert)).collect::<io::Result<_>>()?;
            // The commit index is written first, so that a restart without a quorum serves all that was served before.
            self.0.log.commit_written(entries.last().map_or(0, |entry| entry.id.index)).await?;
            let machine = self.0.clone();
            let outcomes = blocking(move || machine.apply(entries)).await?;
            for (outcome, responder) in outcomes.into_iter().zip(responders) {
                if let Some(responder) = responder {
                    responder.send(outcome);
                }
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder(self.0.clone(), None)
    }

    /// Unless Raft forces a new one, it gets the checkpoint that compaction has just taken.
    async fn try_create_snapshot_builder(&mut self, force: bool) -> Option<SnapshotBuilder> {
        let taken = if force { None } else { Some(self.get_current_snapshot().await.ok()??) };
        Some(SnapshotBuilder(self.0.clone(), taken))
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMeta,
        checkpoint: Checkpoint,
    ) -> io::Result<()> {
        let machine = self.0.clone();
        blocking(move || machine.install(checkpoint)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        let machine = self.0.clone();
        let current = blocking(move || machine.checkpoints.current()).await?;
        current.map(|(head, snapshot)| Ok(Snapshot { meta: head.to_raft()?, snapshot })).transpose()
    }
}

/// Returns the checkpoint that it holds, or takes a new one.
pub struct SnapshotBuilder(Arc<StateMachine>, Option<Snapshot>);

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Checkpoint;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        if let Some(checkpoint) = self.1.take() {
            return Ok(checkpoint);
        }
        let machine = self.0.clone();
        blocking(move || machine.take_checkpoint(|| true)).await?;
        let taken = Handle(self.0.clone()).get_current_snapshot().await?;
        taken.ok_or_else(|| io::Error::other("the checkpoint is gone"))
    }
}
