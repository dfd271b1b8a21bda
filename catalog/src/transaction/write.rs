//! The driver around a plan: read, take a turn, plan, write, and plan again on conflict.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_proto::{Problems, Schema};
use chancery_store::{Idempotency, Txn, View, WriteError};
use parking_lot::Mutex;
use serde::Serialize;
use sha2::{Digest, Sha256};
use tokio::time::{Instant, timeout_at};

use super::audit::Event;
use super::plan::Plan;
use super::schemas::SchemaId;
use super::workers::Lane;
use super::{Caller, Catalog, Conditions, Consistency, Error, Outcome, Subject, freeze, quota};

const MAX_ATTEMPTS: u32 = 50;
/// No attempt begins later than this after a write began to queue.
const PATIENCE: Duration = Duration::from_secs(60);
/// One lost race is chance; from this many on, the other replicas are asked to hold back.
const CLAIM_AFTER: u32 = 2;
/// Up to this size, hashing or parsing a body costs less than handing it to another thread.
const SMALL_BODY_BYTES: usize = 4096;

/// A write that has passed its read barrier.
///
/// Any view that this replica has from then on was current at some instant of the request. So an answer that needs no
/// transaction (a refusal, a dry run, "unchanged") is linearizable, and waiting for a turn needs no second barrier.
pub struct Write<'a> {
    catalog: &'a Catalog,
    subject: Subject,
    caller: Caller,
    event: Event,
    /// The idempotency key and the request's fingerprint.
    once: Option<(String, Bytes)>,
    passes_freeze: bool,
}

impl Catalog {
    /// `request` must hold everything beside the subject, conditions and body that makes this request what it is.
    pub(super) async fn begin(
        &self,
        subject: Subject,
        event: Event,
        conditions: &Conditions,
        request: impl Serialize,
        body: &Bytes,
    ) -> Result<Write<'_>, Error> {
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
                if small { digest() } else { self.workers.run(lane(&subject), digest).await? };
            once = Some((conditions.caller.own_key(key), fingerprint));
        }
        self.confirm(&conditions.caller).await?;
        let (caller, passes_freeze) = (conditions.caller.clone(), freeze::lets_pass(event.action));
        Ok(Write { catalog: self, subject, caller, event, once, passes_freeze })
    }

    /// Passes a read barrier, and checks that the caller has not been shut out.
    pub async fn confirm(&self, caller: &Caller) -> Result<(), Error> {
        caller.check(&*self.view(Consistency::Linearizable).await?, self.now_ms())
    }
}

fn lane(subject: &Subject) -> Lane {
    if matches!(subject, Subject::Service { .. } | Subject::Workloads) {
        Lane::Endpoints
    } else {
        Lane::Configuration
    }
}

impl Write<'_> {
    /// Lets the write pass a freeze. A plan that turns out to change configuration adds [`freeze::thawed`] itself.
    pub fn despite_freeze(self) -> Self {
        Write { passes_freeze: true, ..self }
    }

    /// The outcome of an earlier write with this idempotency key. Look after taking the view to plan on: a plan must
    /// never see the effects of its own first copy.
    pub fn replay(&self) -> Result<Option<Outcome>, Error> {
        let Some((key, fingerprint)) = &self.once else { return Ok(None) };
        let earlier = self.catalog.store.replay(key, fingerprint);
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
        let (catalog, plan) = (self.catalog, &plan);
        let view = catalog.store.view();
        if let Some(outcome) = self.replay()? {
            return Ok(outcome);
        }
        input.parsed(catalog, &view).await?;
        self.commit(|view| async move {
            let parsed = input.parsed(catalog, &view).await?;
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
        let view = self.catalog.store.view();
        Ok(plan(view.clone(), input.parsed(self.catalog, &view).await?).await?.outcome)
    }

    pub async fn commit<F>(self, plan: impl Fn(Arc<View>) -> F) -> Result<Outcome, Error>
    where
        F: Future<Output = Result<Plan, Error>>,
    {
        let Catalog { store, turns, .. } = self.catalog;
        let deadline = Instant::now() + PATIENCE;
        let contended = || Error::Contended(self.subject.clone());
        let mut turn = timeout_at(deadline, turns.take(&self.subject, store.name(), store.clock()))
            .await
            .map_err(|_| contended())?;

        for attempt in 1..=MAX_ATTEMPTS {
            let gave_way = timeout_at(deadline, turn.give_way()).await.map_err(|_| contended())?;
            if gave_way || attempt > 1 {
                self.catalog.view(Consistency::Linearizable).await?;
            }
            let view = store.view();
            if let Some(outcome) = self.replay()? {
                return Ok(outcome);
            }
            self.caller.check(&view, self.catalog.now_ms())?;
            let thawed = (!self.passes_freeze).then(|| freeze::thawed(&view));
            let Plan { mut txn, mut outcome } = match plan(view).await {
                Ok(plan) => plan,
                Err(error) => return Err(self.catalog.naming_members(error).await),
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
                event = event.saying(summary);
            }
            txn.ops.push(event.note(&self.caller));
            txn.conditions.extend(self.caller.condition());
            let idempotency = match self.once.clone() {
                Some((key, fingerprint)) => {
                    Some(Idempotency { key, fingerprint, reply: outcome.to_stored()? })
                }
                None => None,
            };
            match self
                .catalog
                .send(Txn { idempotency, urgency: event.action.urgency(), ..txn })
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

type Parser<T> = dyn Fn(&Schema, &[u8]) -> Result<T, Problems> + Send + Sync;
type Parsed<T> = Result<Arc<T>, Error>;

/// A request's body. It is parsed once, and again only if the descriptor sets change under the write.
pub struct Input<T> {
    body: Bytes,
    lane: Lane,
    parser: Arc<Parser<T>>,
    last: Mutex<Option<(SchemaId, Parsed<T>)>>,
}

impl<T: Send + Sync + 'static> Input<T> {
    pub fn new(
        body: Bytes,
        lane: Lane,
        parser: impl Fn(&Schema, &[u8]) -> Result<T, Problems> + Send + Sync + 'static,
    ) -> Input<T> {
        Input { body, lane, parser: Arc::new(parser), last: Mutex::new(None) }
    }

    pub async fn parsed(&self, catalog: &Catalog, view: &Arc<View>) -> Parsed<T> {
        let id = SchemaId::of(view);
        if let Some((_, parsed)) =
            self.last.lock().as_ref().filter(|(parsed_with, _)| *parsed_with == id)
        {
            return parsed.clone();
        }
        // Without a YAML alias, a small body is little work.
        let quick = matches!(self.lane, Lane::Endpoints)
            && self.body.len() <= SMALL_BODY_BYTES
            && !self.body.contains(&b'*');
        let parsed = match quick.then(|| catalog.schemas.get_if_built(view)).flatten() {
            Some(schema) => (self.parser)(&schema, &self.body),
            None => {
                let (schemas, view) = (catalog.schemas.clone(), view.clone());
                let (parser, body) = (self.parser.clone(), self.body.clone());
                catalog.workers.run(self.lane, move || parser(&schemas.get(&view), &body)).await?
            }
        };
        let parsed = parsed.map(Arc::new).map_err(Error::from);
        *self.last.lock() = Some((id, parsed.clone()));
        parsed
    }
}
