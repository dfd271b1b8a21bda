//! Reads of rollouts, and the writes with which operators and the leader steer them.

use std::sync::Arc;

use bytes::Bytes;
use chancery_store::{Op, Txn, View, WriteError};
use serde::Serialize;

use super::audit::{Action, Event};
use super::plan::{self, Plan, as_read};
use super::{
    Caller, Catalog, Consistency, Error, Intent, Outcome, Page, Scope, Subject, WriteOptions,
    layout, names, rollouts, staging,
};
use crate::rollout::{Cause, Counts, Ending, Opened, Phase, Policy, Rollout, Step, Verdict};

/// The author of what no person did.
const ITSELF: &str = "chancery";
/// Of a proxy's words, this much is stored.
const MAX_ERROR_BYTES: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Command {
    Pause,
    Resume,
    /// Gives the version to all proxies now.
    Promote,
    /// Passes the latest wave only.
    PromoteWave,
    Abort,
}

impl Catalog {
    /// The snapshot's latest rollout, with the revision of its last step.
    pub async fn rollout(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<(Rollout, u64), Error> {
        names::check_name("name", name)?;
        Ok(latest(&*self.view(consistency).await?, name)?.with_revision())
    }

    /// The latest rollout of each snapshot that has had one, by name.
    pub async fn rollouts(
        &self,
        scope: &Scope,
        phase: Option<Phase>,
        after: Option<&str>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<(String, (Rollout, u64))>, Error> {
        let (view, scope, after) =
            (self.view(consistency).await?, scope.clone(), after.map(str::to_owned));
        self.render(move || {
            let names =
                layout::records(&view, layout::ROLLOUT, after.as_deref()).map(|(name, _)| name);
            let read = |name: &str| {
                Some((name.to_owned(), rollouts::read(&view, name).ok()??.with_revision()))
            };
            let all = names.filter(|name| scope.covers(name)).filter_map(read);
            Page::first(
                limit,
                all.filter(|(_, (it, _))| phase.is_none_or(|phase| it.phase == phase)),
            )
        })
        .await
    }

    pub async fn rollout_policy(
        &self,
        name: &str,
        consistency: Consistency,
    ) -> Result<Policy, Error> {
        names::check_name("name", name)?;
        let policy = rollouts::policy(&*self.view(consistency).await?, name)?;
        policy.ok_or_else(|| Error::NotFound(Subject::RolloutPolicy(name.to_owned())))
    }

    /// Sets or removes the default for a snapshot's later versions. The snapshot need not exist yet. Of
    /// `options` it heeds the conditions, the author and the message.
    pub async fn set_rollout_policy(
        &self,
        name: &str,
        policy: Option<&Policy>,
        options: WriteOptions,
    ) -> Result<Outcome, Error> {
        names::check_name("name", name)?;
        options.validate()?;
        let WriteOptions { conditions, author, message, .. } = options;
        let (subject, key) = (Subject::RolloutPolicy(name.to_owned()), rollouts::policy_key(name));
        let said = policy.map_or("none".to_owned(), |it| format!("{}, bake {}", it.waves, it.bake));
        let said = if message.is_empty() { said } else { format!("{said}: {message}") };
        let event = Event::new(Action::RolloutPolicy, &subject).saying(&said);
        let event = event.by(&conditions.caller, &author);
        let write = self.begin(subject.clone(), event, &conditions, policy, &Bytes::new()).await?;
        let plan = |view: &View| {
            let (current, meta) =
                (view.records.get(&key), policy.map(rollouts::encode).transpose()?);
            conditions.check(&subject, current.map(|record| record.revision))?;
            let changed = current.map(|record| &record.meta) != meta.as_ref();
            let op = match meta {
                None if current.is_none() => return Err(Error::NotFound(subject.clone())),
                None => Op::Delete { key: key.clone() },
                meta => Op::Edit {
                    key: key.clone(),
                    puts: Vec::new(),
                    removes: Vec::new(),
                    meta,
                    version: None,
                },
            };
            let (conditions, ops) =
                (vec![as_read(view, key.clone())], Vec::from_iter(changed.then_some(op)));
            let revision = current.map_or(0, |record| record.revision);
            Ok(Plan {
                txn: Txn { conditions, ops, time_ms: self.now_ms(), ..Txn::default() },
                outcome: Outcome { revision, changed, ..Outcome::default() },
            })
        };
        write.commit(|view| std::future::ready(plan(&view))).await
    }

    /// With `if_revision`, only if the rollout has taken no step since. Of `options` it heeds the conditions, the
    /// author and the message.
    pub async fn steer_rollout(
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
        // As the body, it leaves the fingerprint of a request without it as every release computes it.
        let body = Bytes::from(if_revision.map(|it| it.to_string()).unwrap_or_default());
        let write = self.begin_change(name, action, command, &body, &options).await?;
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
        let (mut stored, now_ms) = (latest(&view, name)?, self.now_ms());
        let before = stored.rollout.clone();
        options.conditions.check(&Subject::Snapshot(name.to_owned()), Some(before.version))?;
        if !before.phase.is_active() {
            let (version, phase) = (before.version, before.phase.label());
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
        self.steady_ms() + self.settings.retire_after.as_millis() as u64
    }

    async fn plan_undo(
        &self,
        view: Arc<View>,
        name: &str,
        author: &str,
        ending: Ending,
        counts: Option<Counts>,
    ) -> Result<Plan, Error> {
        let why = ending.in_full();
        let options = WriteOptions {
            author: author.to_owned(),
            intent: Intent::Undo(ending, counts),
            ..WriteOptions::default()
        };
        self.plan(view, name, &options, move |planner| {
            let stored = latest(planner.view, planner.name)?;
            let Rollout { version, last_good, .. } = &stored.rollout;
            let mut message =
                format!("Undo version {version}, back to {}: {why}", last_good.version);
            message.truncate(message.floor_char_boundary(names::MAX_MESSAGE_BYTES));
            planner.version(
                &stored.last_good(),
                last_good.external_clusters.clone(),
                Vec::new(),
                &message,
            )
        })
        .await
    }

    /// Writes a step that was decided on `view`. It is dropped if the rollout has changed since.
    pub(crate) async fn advance_rollout(
        &self,
        view: Arc<View>,
        name: &str,
        step: Step,
        counts: Counts,
    ) -> Result<(), Error> {
        let (mut stored, now_ms) = (latest(&view, name)?, self.now_ms());
        let version = stored.rollout.version;
        let verdict = if stored.rollout.waved_through { Verdict::Skipped } else { Verdict::Passed };
        stored.rollout.judge(verdict);
        stored.rollout.waves.last_mut().into_iter().for_each(|wave| wave.counts = counts);
        let drained_ms = self.drained_ms();
        let (action, said, mut txn) = match step {
            Step::Open(opening) => {
                let rollout = &mut stored.rollout;
                rollout.skip_to(opening.index, now_ms);
                rollout.waves.push(Opened { time_ms: now_ms, ..opening.wave });
                let (number, wave) = (opening.index + 1, &rollout.policy.waves[opening.index]);
                let said =
                    format!("wave {number} ({wave}) opens; proxies: {}", opening.members.len());
                let txn = staging::update(
                    &view,
                    name,
                    &stored,
                    Some(&opening.members),
                    now_ms,
                    drained_ms,
                )?;
                (Action::RolloutWave, said, txn)
            }
            Step::Complete => {
                stored.rollout.complete(now_ms);
                let txn = staging::update(&view, name, &stored, None, now_ms, drained_ms)?;
                (Action::RolloutComplete, "all waves have passed".to_owned(), txn)
            }
            Step::Undo(mut ending) => {
                // It goes into history, which more people may read than may see secrets.
                if let Some(error) = &mut ending.error {
                    self.scrub(vec![(Some(name.to_owned()), error)]).await?;
                    error.truncate(error.floor_char_boundary(MAX_ERROR_BYTES));
                }
                let said = ending.in_full();
                let plan = self.plan_undo(view.clone(), name, ITSELF, ending, Some(counts)).await?;
                (Action::RolloutRevert, said, plan.txn)
            }
        };
        let subject = Subject::Snapshot(name.to_owned());
        let mut event = Event::new(action, &subject).saying(&said);
        (event.details.version, event.details.author) = (Some(version), ITSELF.to_owned());
        txn.ops.push(event.note(&Caller::Anonymous));
        txn.urgency = action.urgency();
        match (self.store.write(txn).await, action) {
            (Ok(_), Action::RolloutRevert) => {
                tracing::warn!(snapshot = name, version, reason = said, "undid a rollout")
            }
            (Ok(_), _) => {
                tracing::info!(snapshot = name, version, step = said, "a rollout moved on")
            }
            (Err(WriteError::Conflict), _) => {}
            (Err(error), _) => return Err(Error::of_write(error, &subject)),
        }
        Ok(())
    }
}

impl rollouts::Stored<'_> {
    /// The rollout, and the revision of its last step.
    pub fn with_revision(self) -> (Rollout, u64) {
        (self.rollout, self.record.revision)
    }
}

fn latest<'a>(view: &'a View, name: &str) -> Result<rollouts::Stored<'a>, Error> {
    plan::existing(view, name)?;
    rollouts::read(view, name)?.ok_or_else(|| Error::NotFound(Subject::Rollout(name.to_owned())))
}
