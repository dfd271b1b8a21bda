//! Runs a watch for each rollout while this replica leads.
//!
//! Every step is conditional on the state that it was decided on, so two replicas that both think they lead do no harm.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chancery_store::{Store, View};
use imbl::ordmap::DiffItem;
use prometheus::Registry;
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use super::metrics::Metrics;
use super::watch::{Input, Watch};
use super::{Cause, Ending, Step};
use crate::catalog::version::{self, Feature};
use crate::catalog::{Catalog, Freeze, layout, rollouts};
use crate::fleet::Fleet;

/// The store can change thousands of times a second, and is looked at no more often than this.
const GLANCE: Duration = Duration::from_millis(50);
const LEADER_CHECK: Duration = Duration::from_secs(1);
const ROUND: Duration = Duration::from_millis(200);
/// A round of a large fleet is followed by a rest this many times as long, up to the limit.
const REST_FACTOR: u32 = 4;
const MAX_REST: Duration = Duration::from_secs(1);
const ROUNDS_AT_ONCE: usize = 32;

#[derive(Clone)]
struct Driver {
    store: Store,
    catalog: Catalog,
    fleet: Fleet,
    rounds: Arc<Semaphore>,
}

/// Dropping it ends the watch.
struct Task(JoinHandle<()>);

impl Drop for Task {
    fn drop(&mut self) {
        self.0.abort();
    }
}

pub fn run(
    store: Store,
    catalog: Catalog,
    fleet: Fleet,
    registry: &Registry,
) -> prometheus::Result<impl Future<Output = ()> + use<>> {
    let metrics = Metrics::register(registry)?;
    let driver = Driver { store, catalog, fleet, rounds: Arc::new(Semaphore::new(ROUNDS_AT_ONCE)) };
    Ok(driver.supervise(metrics))
}

impl Driver {
    async fn supervise(self, metrics: Metrics) {
        let (mut views, mut last) = (self.store.watch(), Arc::<View>::default());
        // By the snapshot's name: the revision that began its rollout, and the watch.
        let mut active = BTreeMap::<String, (u64, Option<Task>)>::new();
        let (mut leads, mut checked) = (false, None::<Instant>);
        loop {
            let view = views.borrow_and_update().clone();
            let changed = last.records.diff(&view.records).filter_map(|change| {
                let (DiffItem::Add(key, _) | DiffItem::Update { new: (key, _), .. }) = change
                else {
                    return None;
                };
                (key.kind == layout::ROLLOUT).then(|| key.name.clone())
            });
            for name in changed.collect::<Vec<_>>() {
                // What had ended before this replica started is no news.
                let has_ended = || rollouts::active(&view, &name).is_none();
                if last.revision > 0 || !has_ended() {
                    active.entry(name).or_default();
                }
            }
            let mut states = Vec::new();
            active.retain(|name, (began, task)| {
                let Ok(Some(stored)) = rollouts::read(&view, name) else { return false };
                if !stored.rollout.phase.is_active() {
                    metrics.ended(&stored.rollout);
                    return false;
                }
                if std::mem::replace(began, stored.began()) != stored.began() {
                    *task = None;
                }
                states.push(stored.rollout);
                true
            });
            metrics.show(&states, self.catalog.now_ms());
            last = view;

            if active.is_empty() {
                checked = None;
            } else if checked.is_none_or(|at| at.elapsed() >= LEADER_CHECK) {
                leads = self.store.status().await.leader.as_deref() == Some(self.store.name());
                checked = Some(Instant::now());
            }
            for (name, (began, task)) in &mut active {
                task.take_if(|Task(task)| !leads || task.is_finished());
                if leads && task.is_none() {
                    *task = Some(Task(tokio::spawn(self.clone().drive(name.clone(), *began))));
                }
            }
            self.fleet.keep_progress(|name| leads && active.contains_key(name));

            tokio::time::sleep(GLANCE).await;
            let patience = if active.is_empty() { Duration::from_secs(3600) } else { LEADER_CHECK };
            if let Ok(Err(_)) = tokio::time::timeout(patience, views.changed()).await {
                return;
            }
        }
    }

    async fn drive(self, name: String, began: u64) {
        let (mut watch, mut cursors) = (Watch::default(), HashMap::new());
        // Far from zero, so that nothing that happened before the watch began is at or after its start.
        let started = Instant::now();
        let clock = move || started.elapsed().as_millis() as u64 + 3_600_000;
        let mut failure = None;
        loop {
            let permit = self.rounds.acquire().await;
            let (round_began, asked) = (Instant::now(), clock());
            let surveys = self.fleet.survey(&name, &mut cursors, &watch.misplaced).await;
            let silent = surveys.iter().filter(|(_, survey)| survey.is_none());
            let silent: Vec<_> = silent.map(|(member, _)| member.clone()).collect();
            let absences = self.fleet.absences(Some(&name), None, &silent).await;
            drop(permit);
            let view = self.store.view();
            let Some(stored) = rollouts::active(&view, &name).filter(|it| it.began() == began)
            else {
                return;
            };
            let (rollout, members) = (stored.rollout.clone(), stored.members());
            let (revision, frozen) = (stored.released(), Freeze::of(&view).is_some());
            let by_process = version::supports(&view, Feature::WavesOfProcesses);
            let judge = move || {
                let (rollout, members, now) = (&rollout, &members[..], clock());
                let step = watch.step(Input {
                    rollout,
                    members,
                    revision,
                    frozen,
                    surveys,
                    absences,
                    by_process,
                    asked,
                    now,
                });
                (watch, step)
            };
            let Ok((same, step)) = tokio::task::spawn_blocking(judge).await else { return };
            watch = same;
            self.fleet.post_progress(&name, watch.progress.clone());

            if stored.rollout.epoch != view.epoch {
                let reason =
                    "it was restored from a backup, and what became of it since is not known";
                failure = Some(Ending::new(Cause::Restored, reason));
            }
            // A failure stands until it is written, however long that takes.
            if let Some(step) = failure.clone().map(Step::Undo).or(step) {
                if let Step::Undo(ending) = &step {
                    failure = Some(ending.clone());
                }
                let counts = watch.progress.counts;
                if let Err(error) =
                    self.catalog.advance_rollout(view.clone(), &name, step, counts).await
                {
                    tracing::warn!(snapshot = name, %error, "a rollout's next step was not written");
                    tokio::time::sleep(MAX_REST).await;
                }
            }
            tokio::time::sleep((round_began.elapsed() * REST_FACTOR).clamp(ROUND, MAX_REST)).await;
        }
    }
}
