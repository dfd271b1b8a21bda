//! The driver around a plan: read, take a turn, plan, write, and plan again on conflict.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_store::{Idempotency, Txn, View, WriteError};
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::input::{Input, SMALL_BODY_BYTES};
use super::plan::{Plan, require_unfrozen};
use super::quota;
use super::runner::Runner;
use super::workers::Lane;
use crate::model::event::{Action, Event};
use crate::model::{Caller, Conditions, Consistency, Error, Outcome, Subject, WriteOptions};

const MAX_ATTEMPTS: u32 = 50;
/// No attempt begins later than this after a write began to queue.
const PATIENCE: Duration = Duration::from_secs(60);
/// One lost race is chance; from this many on, the other replicas are asked to hold back.
const CLAIM_AFTER: u32 = 2;

/// A write that has passed its read barrier.
///
/// Any view that this replica has from then on was current at some instant of the request. So an answer that needs no
/// transaction (a refusal, a dry run, "unchanged") is linearizable, and waiting for a turn needs no second barrier.
pub struct Write<'a> {
    runner: &'a Runner,
    subject: Subject,
    caller: Caller,
    event: Event,
    /// The idempotency key and the request's fingerprint.
    once: Option<(String, Bytes)>,
    passes_freeze: bool,
}

fn lane(subject: &Subject) -> Lane {
    if matches!(subject, Subject::Service { .. } | Subject::Workloads) {
        Lane::Endpoints
    } else {
        Lane::Configuration
    }
}

impl<'a> Write<'a> {
    /// `request` must hold everything beside the subject, conditions and body that makes this request what it is.
    pub async fn begin(
        runner: &'a Runner,
        subject: Subject,
        event: Event,
        conditions: &Conditions,
        request: impl Serialize,
        body: &Bytes,
    ) -> Result<Write<'a>, Error> {
        conditions.validate()?;
        let mut once = None;
        if let Some(key) = &conditions.idempotency_key {
            let head = serde_json::to_vec(&(&subject, conditions, request));
            let (head, body) =
                (head.map_err(|error| Error::Internal(error.to_string()))?, body.clone());
            let small = body.len() <= SMALL_BODY_BYTES;
            let digest = move || {
                Bytes::from(Sha256::new_with_prefix(head).chain_update(body).finalize().to_vec())
            };
            let fingerprint =
                if small { digest() } else { runner.workers.run(lane(&subject), digest).await? };
            once = Some((conditions.caller.own_key(key), fingerprint));
        }
        runner.confirm_caller(&conditions.caller).await?;
        let (caller, passes_freeze) = (conditions.caller.clone(), event.action.passes_freeze());
        Ok(Write { runner, subject, caller, event, once, passes_freeze })
    }

    /// Begins a write that carries [`WriteOptions`].
    pub async fn begin_on_snapshot(
        runner: &'a Runner,
        name: &str,
        action: Action,
        operation: impl serde::Serialize,
        body: &Bytes,
        options: &WriteOptions,
    ) -> Result<Write<'a>, Error> {
        options.validate()?;
        let subject = Subject::Snapshot(name.to_owned());
        let event = Event::new(action, &subject).with_message(&options.message);
        let event = event.with_author(&options.conditions.caller, &options.author);
        Write::begin(runner, subject, event, &options.conditions, (operation, options), body).await
    }

    /// Lets the write pass a freeze. A plan that turns out to change configuration adds [`require_unfrozen`] itself.
    pub fn despite_freeze(self) -> Self {
        Write { passes_freeze: true, ..self }
    }

    /// The outcome of an earlier write with this idempotency key. Look after taking the view to plan on: a plan must
    /// never see the effects of its own first copy.
    pub fn replay(&self) -> Result<Option<Outcome>, Error> {
        let Some((key, fingerprint)) = &self.once else { return Ok(None) };
        let earlier = self.runner.store.replay(key, fingerprint);
        earlier
            .map_err(|error| Error::of_write(error, &self.subject))?
            .as_ref()
            .map(Outcome::replayed)
            .transpose()
    }

    /// Like [`Write::commit`], but parses before queueing, so that nobody waits for that.
    pub async fn commit_input<T, F>(
        self,
        input: &Input<T>,
        plan: impl Fn(Arc<View>, Arc<T>) -> F,
    ) -> Result<Outcome, Error>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<Plan, Error>>,
    {
        let (runner, plan) = (self.runner, &plan);
        let view = runner.store.view();
        if let Some(outcome) = self.replay()? {
            return Ok(outcome);
        }
        input.parsed(runner, &view).await?;
        self.commit(|view| async move {
            let parsed = input.parsed(runner, &view).await?;
            plan(view, parsed).await
        })
        .await
    }

    /// A dry run only plans.
    pub async fn try_or_commit<T, F>(
        self,
        dry_run: bool,
        input: &Input<T>,
        plan: impl Fn(Arc<View>, Arc<T>) -> F,
    ) -> Result<Outcome, Error>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<Plan, Error>>,
    {
        if !dry_run {
            return self.commit_input(input, plan).await;
        }
        let view = self.runner.store.view();
        Ok(plan(view.clone(), input.parsed(self.runner, &view).await?).await?.outcome)
    }

    pub async fn commit<F>(self, plan: impl Fn(Arc<View>) -> F) -> Result<Outcome, Error>
    where
        F: Future<Output = Result<Plan, Error>>,
    {
        let Runner { store, memory, .. } = self.runner;
        let deadline = Instant::now() + PATIENCE;
        let contended = || Error::Contended(self.subject.clone());
        let mut turn = timeout_at(deadline, self.runner.queue_for(&self.subject))
            .await
            .map_err(|_| contended())?;

        for attempt in 1..=MAX_ATTEMPTS {
            let gave_way = timeout_at(deadline, turn.give_way()).await.map_err(|_| contended())?;
            if gave_way || attempt > 1 {
                self.runner.view(Consistency::Linearizable).await?;
            }
            let view = store.view();
            if let Some(outcome) = self.replay()? {
                return Ok(outcome);
            }
            self.caller.check(&view, self.runner.now_ms())?;
            let thawed = (!self.passes_freeze).then(|| require_unfrozen(&view));
            let Plan { mut txn, mut outcome } = match plan(view).await {
                Ok(plan) => plan,
                Err(error) => return Err(self.runner.naming_members(error).await),
            };
            if !txn.ops.is_empty() {
                txn.conditions.extend(thawed.transpose()?);
            }
            // A keyed write that changes nothing is still recorded, or its repeat would undo whatever came between.
            if txn.ops.is_empty() && self.once.is_none() {
                return Ok(outcome);
            }
            if matches!(lane(&self.subject), Lane::Configuration) {
                outcome.warnings.extend(quota::warning(store.fill()));
            }
            let mut event = self.event.clone();
            event.details.version = (outcome.version > 0).then_some(outcome.version);
            if let Some(summary) = &outcome.summary {
                event = event.with_message(summary);
            }
            txn.ops.push(event.note(&self.caller));
            txn.conditions.extend(self.caller.condition());
            let idempotency = match self.once.clone() {
                Some((key, fingerprint)) => {
                    Some(Idempotency { key, fingerprint, reply: outcome.to_stored()? })
                }
                None => None,
            };
            match memory
                .send(store, Txn { idempotency, urgency: event.action.urgency(), ..txn })
                .await?
            {
                Ok(committed) => return outcome.committed(&committed),
                Err(WriteError::Conflict) if Instant::now() < deadline => {}
                Err(error) => return Err(Error::of_write(error, &self.subject)),
            }
            if attempt >= CLAIM_AFTER {
                turn.claim(store);
            }
            tokio::time::sleep(Duration::from_millis(fastrand::u64(0..1 << attempt.min(6)))).await;
        }
        Err(contended())
    }
}
