//! Rollouts: a version on its way to its proxies in waves.
//!
//! Only decisions are stored. The leader makes them from what the proxies report, and operators can overrule it.

mod policies;
mod step;

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{View, WriteError};

pub use self::policies::RolloutPolicies;
pub use self::step::{Command, Opening, Step};
use crate::layers;
use crate::model::event::{Action, Event, SYSTEM_AUTHOR};
pub use crate::model::rollout_state::{
    Baseline, Cause, Counts, Ending, LastGood, Opened, Phase, Rollout, Sample, Verdict,
};
pub use crate::model::rollouts::{
    ReleaseState, StoredRollout, active, governing, key, last_good, policy, policy_key, read,
    release_state,
};
use crate::model::token::Scope;
use crate::model::{
    Caller, Consistency, Error, Intent, Outcome, Page, Subject, WriteOptions, layout, names,
    rollouts, snapshot,
};
use crate::scrubber::Scrubber;
use crate::transaction::{Plan, Runner, Write};
use crate::versions::{Stored, run_planner, staging};

/// A proxy's error is cut to this length before it is stored.
const MAX_ERROR_BYTES: usize = 2000;

/// Reads rollouts, and moves them on.
pub struct Rollouts {
    pub(crate) runner: Arc<Runner>,
    pub(crate) scrubber: Scrubber,
}

impl Rollouts {
    /// The snapshot's latest rollout, with the revision of its last step. If that was a layer's, it comes with the
    /// layer's name.
    pub async fn get(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<(String, (Rollout, u64)), Error> {
        names::check_name("name", name)?;
        let view = self.runner.view(consistency).await?;
        let part = rollouts::governing(&view, name);
        let whole = part.and_then(|part| {
            let leader = part.rollout.led_by.clone()?;
            let whole = rollouts::read(&view, &leader)
                .ok()?
                .filter(|whole| whole.began() == part.began())?;
            Some((leader, whole.with_revision()))
        });
        whole.map_or_else(|| Ok((name.to_owned(), latest(&view, name)?.with_revision())), Ok)
    }

    /// The latest rollout of each snapshot that has had one, by name.
    pub async fn list(
        &self,
        scope: &Scope,
        phase: Option<Phase>,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<(String, (Rollout, u64))>, Error> {
        let (view, scope, after) =
            (self.runner.view(consistency).await?, scope.clone(), after.map(str::to_owned));
        let page = move || {
            let read = |name: &str| {
                let stored = rollouts::read(&view, name).ok()??;
                let is_wanted = stored.rollout.led_by.is_none()
                    && phase.is_none_or(|phase| stored.rollout.phase == phase);
                is_wanted.then(|| (name.to_owned(), stored.with_revision()))
            };
            let names =
                layout::records(&view, layout::ROLLOUT, after.as_deref()).map(|(name, _)| name);
            Page::first(limit, names.filter(|name| scope.covers(name)).filter_map(read))
        };
        self.runner.blocking_read(page).await
    }

    /// Runs an operator's command. With `if_revision`, it fails if the rollout has taken a step since. Only the
    /// conditions, the author and the message of `options` are used.
    pub async fn steer(
        &self,
        name: &str,
        command: Command,
        if_revision: Option<u64>,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        let action = match command {
            Command::Pause => Action::RolloutPause,
            Command::Resume => Action::RolloutResume,
            Command::Promote | Command::PromoteWave => Action::RolloutPromote,
            Command::Abort => Action::RolloutAbort,
        };
        // The revision is passed as the body, so that a request without one has the same fingerprint in every release.
        let body =
            Bytes::from(if_revision.map(|revision| revision.to_string()).unwrap_or_default());
        let write =
            Write::begin_on_snapshot(&self.runner, name, action, command, &body, &options).await?;
        let options = &options;
        write.commit(|view| self.plan_command(view, name, command, if_revision, options)).await
    }

    async fn plan_command(
        &self,
        view: Arc<View>,
        name: &str,
        command: Command,
        if_revision: Option<u64>,
        options: &WriteOptions,
    ) -> Result<Plan, Error> {
        let part = rollouts::governing(&view, name).filter(|part| part.rollout.phase.is_active());
        if let Some(leader) = part.and_then(|part| part.rollout.led_by) {
            return Err(Error::Rollout(format!(
                "{name:?} takes part in the rollout of layer {leader:?}; give the command to that"
            )));
        }
        let (mut stored, now_ms) = (latest(&view, name)?, self.runner.now_ms());
        let before = stored.rollout.clone();
        options.conditions.check(&Subject::Snapshot(name.to_owned()), Some(before.version))?;
        if !before.phase.is_active() {
            let (version, phase) = (before.version, before.phase);
            return Err(Error::Rollout(format!(
                "the rollout of version {version} of snapshot {name:?} has ended: it is {phase}"
            )));
        }
        if if_revision.is_some_and(|seen| seen != stored.record.revision) {
            let (subject, current) = (Subject::Rollout(name.to_owned()), stored.record.revision);
            return Err(Error::Precondition { subject, current: Some(current) });
        }
        let rollout = &mut stored.rollout;
        match command {
            Command::Pause => (rollout.phase, rollout.waved_through) = (Phase::Paused, false),
            Command::Resume => rollout.phase = Phase::Running,
            Command::PromoteWave => rollout.waved_through = true,
            Command::Promote => {
                rollout.judge(Verdict::Skipped);
                rollout.complete(now_ms);
            }
            Command::Abort => {
                let WriteOptions { author, message, .. } = options;
                let by = if author.is_empty() { String::new() } else { format!(" by {author:?}") };
                let why = if message.is_empty() { String::new() } else { format!(": {message}") };
                let ending = Ending::new(Cause::Operator, format!("it was aborted{by}{why}"));
                return self.plan_undo(view.clone(), name, author, ending, None).await;
            }
        }
        let mut txn = staging::update(&view, name, &stored, None, now_ms, self.drained_ms())?;
        let changed = stored.rollout != before;
        txn.ops.retain(|_| changed);
        let (revision, version) = (stored.record.revision, before.version);
        Ok(Plan { txn, outcome: Outcome { revision, changed, version, ..Outcome::default() } })
    }

    /// When, by the steady clock, listeners that are replaced now will have drained.
    fn drained_ms(&self) -> u64 {
        self.runner.steady_ms() + self.runner.settings.retire_after.as_millis() as u64
    }

    async fn plan_undo(
        &self,
        view: Arc<View>,
        name: &str,
        author: &str,
        ending: Ending,
        counts: Option<Counts>,
    ) -> Result<Plan, Error> {
        let Rollout { version, last_good, .. } = latest(&view, name)?.rollout;
        let mut message =
            format!("Undo version {version}, back to {}: {}", last_good.version, ending.in_full());
        message.truncate(message.floor_char_boundary(names::MAX_MESSAGE_BYTES));
        let (author, intent) = (author.to_owned(), Intent::Undo(ending, counts));
        let options = WriteOptions { author, message, intent, ..WriteOptions::default() };
        if last_good.is_layered || snapshot::is_layered(snapshot::existing(&view, name)?) {
            return layers::undo(&self.runner, view, name, &options).await;
        }
        run_planner(&self.runner, view, name, &options, move |planner| {
            let target = latest(planner.view, planner.name)?.last_good();
            let stored = Stored::again(&target, last_good.hash, last_good.external_clusters);
            planner.version(&layout::resources(&target), stored, Vec::new())
        })
        .await
    }

    /// Writes a step that was decided on `view`. It is dropped if the rollout has changed since.
    pub async fn advance(
        &self,
        view: Arc<View>,
        name: &str,
        step: Step,
        counts: Counts,
    ) -> Result<(), Error> {
        let (mut stored, now_ms) = (latest(&view, name)?, self.runner.now_ms());
        let version = stored.rollout.version;
        let verdict = if stored.rollout.waved_through { Verdict::Skipped } else { Verdict::Passed };
        stored.rollout.judge(verdict);
        stored.rollout.waves.last_mut().into_iter().for_each(|wave| wave.counts = counts);
        let drained_ms = self.drained_ms();
        let (action, summary, mut txn) = match step {
            Step::Open(opening) => {
                let rollout = &mut stored.rollout;
                rollout.skip_to(opening.index, now_ms);
                rollout.waves.push(Opened { time_ms: now_ms, ..opening.wave });
                let (number, wave) = (opening.index + 1, &rollout.policy.waves[opening.index]);
                let members = &opening.members;
                let summary = format!("wave {number} ({wave}) opens; proxies: {}", members.len());
                let txn = staging::update(&view, name, &stored, Some(members), now_ms, drained_ms)?;
                (Action::RolloutWave, summary, txn)
            }
            Step::Complete => {
                stored.rollout.complete(now_ms);
                let txn = staging::update(&view, name, &stored, None, now_ms, drained_ms)?;
                (Action::RolloutComplete, "all waves have passed".to_owned(), txn)
            }
            Step::Undo(mut ending) => {
                // The error goes into history, which more people may read than may see secrets.
                if let Some(error) = &mut ending.error {
                    self.scrubber.scrub(vec![(Some(name.to_owned()), error)]).await?;
                    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
                }
                let summary = ending.in_full();
                let plan =
                    self.plan_undo(view.clone(), name, SYSTEM_AUTHOR, ending, Some(counts)).await?;
                (Action::RolloutRevert, summary, plan.txn)
            }
        };
        let subject = Subject::Snapshot(name.to_owned());
        let mut event = Event::new(action, &subject).with_message(&summary);
        (event.details.version, event.details.author) = (Some(version), SYSTEM_AUTHOR.to_owned());
        txn.ops.push(event.to_op(&Caller::Anonymous));
        txn.urgency = action.urgency();
        match (self.runner.store.write(txn).await, action) {
            (Ok(_), Action::RolloutRevert) => {
                tracing::warn!(snapshot = name, version, reason = summary, "undid a rollout")
            }
            (Ok(_), _) => {
                tracing::info!(snapshot = name, version, step = summary, "a rollout moved on")
            }
            (Err(WriteError::Conflict), _) => {}
            (Err(error), _) => return Err(Error::of_write(error, &subject)),
        }
        Ok(())
    }
}

fn latest<'a>(view: &'a View, name: &str) -> Result<rollouts::StoredRollout<'a>, Error> {
    snapshot::visible(view, name)?;
    rollouts::read(view, name)?.ok_or_else(|| Error::NotFound(Subject::Rollout(name.to_owned())))
}
