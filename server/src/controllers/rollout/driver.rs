//! Runs an evaluator for each rollout while this replica leads, and writes the steps that it decides.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use chancery_catalog::feature::{self, Feature};
use chancery_catalog::freeze::Freeze;
use chancery_catalog::layout;
use chancery_catalog::rollouts::{self, Cause, Ending, Step};
use chancery_store::View;
use tokio::sync::Semaphore;
use tokio_util::task::AbortOnDropHandle;

use super::evaluator::Evaluator;
use super::input::Input;
use super::metrics::Metrics;
use crate::controllers::frame::Context;

/// The store can change thousands of times a second, and is looked at no more often than this.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
const LEADER_CHECK: Duration = Duration::from_secs(1);
const ROUND: Duration = Duration::from_millis(200);
/// A round of a large fleet is followed by a rest this many times as long, up to the limit.
const PAUSE_FACTOR: u32 = 4;
const MAX_PAUSE: Duration = Duration::from_secs(1);
const ROUNDS_AT_ONCE: usize = 32;

pub async fn run(context: Context, metrics: Metrics) {
    let Context { store, catalog, fleet, .. } = &context;
    let rounds = Arc::new(Semaphore::new(ROUNDS_AT_ONCE));
    let (mut views, mut last) = (store.watch(), Arc::<View>::default());
    // By the snapshot's name: the revision that began its rollout, and the evaluator.
    let mut active = BTreeMap::<String, (u64, Option<AbortOnDropHandle<()>>)>::new();
    let (mut leads, mut checked) = (false, None::<Instant>);
    loop {
        let view = views.borrow_and_update().clone();
        let changed = layout::changes(&last.records, &view.records);
        let changed = changed.filter(|(key, _, new)| key.kind == layout::ROLLOUT && new.is_some());
        for name in changed.map(|(key, ..)| key.name.clone()) {
            // Rollouts that had ended before this replica started are not counted.
            let has_ended = || rollouts::active(&view, &name).is_none();
            if last.revision > 0 || !has_ended() {
                active.entry(name).or_default();
            }
        }
        let mut states = Vec::new();
        active.retain(|name, (began, task)| {
            let Ok(Some(stored)) = rollouts::read(&view, name) else { return false };
            if stored.rollout.led_by.is_some() {
                return false;
            }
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
        metrics.show(&states, catalog.runner().now_ms());
        last = view;

        if active.is_empty() {
            checked = None;
        } else if checked.is_none_or(|at| at.elapsed() >= LEADER_CHECK) {
            leads = store.status().await.leader.as_deref() == Some(store.name());
            checked = Some(Instant::now());
        }
        for (name, (began, task)) in &mut active {
            task.take_if(|task| !leads || task.is_finished());
            if leads && task.is_none() {
                let driving = drive(context.clone(), rounds.clone(), name.clone(), *began);
                *task = Some(AbortOnDropHandle::new(tokio::spawn(driving)));
            }
        }
        fleet.rollouts.keep_progress(|name| leads && active.contains_key(name));

        tokio::time::sleep(POLL_INTERVAL).await;
        let patience = if active.is_empty() { Duration::from_secs(3600) } else { LEADER_CHECK };
        if let Ok(Err(_)) = tokio::time::timeout(patience, views.changed()).await {
            return;
        }
    }
}

/// Drives the rollout that revision `began` started, until it ends.
async fn drive(context: Context, rounds: Arc<Semaphore>, name: String, began: u64) {
    let Context { store, catalog, fleet, .. } = context;
    let (mut evaluator, mut cursors) = (Evaluator::default(), HashMap::new());
    // Far from zero, so that nothing that happened before the evaluator began is at or after its start.
    let started = Instant::now();
    let clock = move || started.elapsed().as_millis() as u64 + 3_600_000;
    let mut failure = None;
    loop {
        let permit = rounds.acquire().await;
        let (round_began, asked) = (Instant::now(), clock());
        let surveys = fleet.rollouts.survey(&name, &mut cursors, evaluator.misplaced()).await;
        let silent = surveys.iter().filter(|(_, survey)| survey.is_none());
        let silent: Vec<_> = silent.map(|(member, _)| member.clone()).collect();
        let absences = fleet.absences.find(Some(&name), None, &silent).await;
        drop(permit);
        let view = store.view();
        let stored = rollouts::active(&view, &name).filter(|stored| stored.began() == began);
        let Some(stored) = stored else { return };
        let (rollout, members) = (stored.rollout.clone(), stored.members());
        let (revision, frozen) = (stored.released(), Freeze::of(&view).is_some());
        let by_process = feature::supports(&view, Feature::WavesOfProcesses);
        let judge = move || {
            let (rollout, members, now) = (&rollout, &members[..], clock());
            let step = evaluator.step(Input {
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
            (evaluator, step)
        };
        let Ok((same, step)) = tokio::task::spawn_blocking(judge).await else { return };
        evaluator = same;
        fleet.rollouts.post_progress(&name, evaluator.progress.clone());

        if stored.rollout.epoch != view.epoch {
            let reason = "it was restored from a backup, and what became of it since is not known";
            failure = Some(Ending::new(Cause::Restored, reason));
        }
        // A failure stands until it is written, however long that takes.
        if let Some(step) = failure.clone().map(Step::Undo).or(step) {
            if let Step::Undo(ending) = &step {
                failure = Some(ending.clone());
            }
            let counts = evaluator.progress.counts;
            if let Err(error) = catalog.rollouts().advance(view.clone(), &name, step, counts).await
            {
                tracing::warn!(snapshot = name, %error, "a rollout's next step was not written");
                tokio::time::sleep(MAX_PAUSE).await;
            }
        }
        tokio::time::sleep((round_began.elapsed() * PAUSE_FACTOR).clamp(ROUND, MAX_PAUSE)).await;
    }
}
