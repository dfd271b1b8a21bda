//! Live secrets: secrets outside versions. `model::secrets` says how they are stored.

mod index;
mod listing;
mod plan;

use std::sync::Arc;

use bytes::Bytes;
use chancery_api::secrets::{Secret, SecretSource, SecretSummary};
use chancery_proto::{Diff, Document, Kind};
use chancery_store::View;
use parking_lot::Mutex;

pub use self::index::{Index, Served, named_by};
pub use self::listing::Listed;
use self::listing::Parsed;
pub use self::plan::SecretName;
use self::plan::SecretPlanner;
use crate::model::event::{Action, Event};
pub use crate::model::secrets::{GROUP, Live, SecretMeta, find, key, supply_key};
use crate::model::token::Scope;
use crate::model::{
    Conditions, Consistency, Error, Outcome, Page, layout, names, redaction, secrets,
};
use crate::transaction::{Input, Lane, Plan, Runner, Write};

const MAX_BODY_BYTES: usize = 2 << 20;
const MAX_PREFIXES: usize = 100;

/// When the first served certificate expires, in Unix milliseconds.
#[derive(Clone, Copy, Default)]
pub struct Expiry {
    pub live: Option<u64>,
    pub in_versions: Option<u64>,
}

#[derive(Default)]
struct Cache {
    index: Mutex<Index>,
    parsed: Mutex<Parsed>,
    /// With the generation of the index that it is for.
    expiry: Mutex<(u64, Expiry)>,
}

/// Writes and reads live secrets, and finds the certificates that are served.
#[derive(Clone)]
pub struct Secrets {
    runner: Arc<Runner>,
    cache: Arc<Cache>,
}

impl Secrets {
    pub(crate) fn new(runner: Arc<Runner>) -> Secrets {
        Secrets { runner, cache: Arc::default() }
    }

    /// Replaces a live secret, or creates it, from a `Secret`. Without `prefixes` it keeps those that it has.
    pub async fn put(
        &self,
        secret: &SecretName,
        body: Bytes,
        mut prefixes: Vec<String>,
        conditions: Conditions,
        dry_run: bool,
    ) -> Result<Outcome, Error> {
        if body.len() > MAX_BODY_BYTES {
            return Err(Error::TooLarge(format!(
                "a live secret can have {} MiB",
                MAX_BODY_BYTES >> 20
            )));
        }
        prefixes.iter().try_for_each(|prefix| names::check_writable_name("for", prefix))?;
        if prefixes.iter().any(|prefix| prefix.contains('*')) {
            return Err(Error::invalid(
                "for",
                "takes prefixes and no patterns: `shop` covers shop and shop-eu",
            ));
        }
        if prefixes.len() > MAX_PREFIXES {
            return Err(Error::invalid("for", format!("can have {MAX_PREFIXES} prefixes")));
        }
        if !prefixes.is_empty() && secret.snapshot().is_some() {
            return Err(Error::invalid("for", "is only for a shared secret"));
        }
        prefixes.sort();
        prefixes.dedup();
        let write =
            self.begin(secret, Action::SecretPut, &conditions, ("put", &prefixes), &body).await?;
        let name = secret.name.clone();
        let input = Input::new(body.clone(), Lane::Endpoints, move |schema, bytes| {
            schema.read_secret(&name, bytes)
        });
        let plan = |view, document: Arc<Document>| {
            let prefixes = prefixes.clone();
            self.run_planner(view, secret, &conditions, move |planner| {
                planner.put(&document, &prefixes)
            })
        };
        let work = write.commit_or_dry_run(dry_run, &input, plan);
        let outcome = self.runner.with_write_memory(Lane::Endpoints, &body, work).await?;
        Ok(Outcome { diff: dry_run.then(Diff::default), ..outcome })
    }

    pub async fn delete(
        &self,
        secret: &SecretName,
        conditions: Conditions,
        dry_run: bool,
    ) -> Result<Outcome, Error> {
        let write =
            self.begin(secret, Action::SecretDelete, &conditions, "delete", &Bytes::new()).await?;
        let plan = |view| self.run_planner(view, secret, &conditions, |planner| planner.delete());
        let outcome = write.commit_unless(dry_run, plan).await?;
        Ok(Outcome { diff: dry_run.then(Diff::default), ..outcome })
    }

    async fn begin(
        &self,
        secret: &SecretName,
        action: Action,
        conditions: &Conditions,
        request: impl serde::Serialize,
        body: &Bytes,
    ) -> Result<Write<'_>, Error> {
        secret
            .snapshot()
            .map_or(Ok(()), |snapshot| names::check_writable_name("name", snapshot))?;
        names::check_writable_name("secret", &secret.name)?;
        let event = Event::new(action, &secret.subject());
        Write::begin(&self.runner, secret.subject(), event, conditions, request, body).await
    }

    /// Plans in the lane of endpoints, so that a rotation never waits for a snapshot to be parsed.
    async fn run_planner(
        &self,
        view: Arc<View>,
        secret: &SecretName,
        conditions: &Conditions,
        plan: impl FnOnce(&SecretPlanner<'_>) -> Result<Plan, Error> + Send + 'static,
    ) -> Result<Plan, Error> {
        let (Secrets { runner, cache }, secret, conditions) =
            (self.clone(), secret.clone(), conditions.clone());
        let work = move || {
            let (schema, now_ms) = (&runner.schema(&view), runner.now_ms());
            let (view, index, secret, conditions) = (&*view, &cache.index, &secret, &conditions);
            plan(&SecretPlanner { view, schema, index, secret, conditions, now_ms })
        };
        self.runner.workers.run(Lane::Endpoints, work).await?
    }

    /// A secret that `scope` may not see does not exist for it.
    pub async fn get(
        &self,
        secret: &SecretName,
        scope: &Scope,
        reveal: bool,
        consistency: Consistency,
    ) -> Result<Secret, Error> {
        if reveal && scope.is_limited() && secret.snapshot().is_none() {
            return Err(Error::Forbidden(
                "a limited token cannot reveal a shared secret".to_owned(),
            ));
        }
        let view = self.runner.view(consistency).await?;
        let (this, secret, scope) = (self.clone(), secret.clone(), scope.clone());
        let read = move || {
            let missing = || Error::NotFound(secret.subject());
            let live = secrets::stored(&view, &secret.scope, &secret.name).ok_or_else(missing)?;
            let is_it = |it: &SecretSummary| {
                it.revision.is_some()
                    && it.name == secret.name
                    && it.snapshot.as_deref() == secret.snapshot()
            };
            let all = this.listing(&view, &scope, secret.snapshot());
            let summary = all.into_iter().map(|row| row.summary).find(is_it).ok_or_else(missing)?;
            let resource = layout::resource(Kind::Secret, &secret.name, live.item);
            let json = redaction::to_json(&this.runner.schema(&view), &resource, reveal);
            let undecodable = |problems| Error::Undecodable {
                subject: secret.subject(),
                problems: Arc::new(problems),
            };
            Ok(Secret { summary, secret: json.map_err(undecodable)? })
        };
        self.runner.blocking_read(read).await?
    }

    /// The live secrets and the certificates within versions: all that `scope` may see, or those of one snapshot.
    pub async fn list(
        &self,
        snapshot: Option<&str>,
        scope: &Scope,
        after: Option<String>,
        limit: usize,
        consistency: Consistency,
    ) -> Result<Page<Listed>, Error> {
        snapshot.map_or(Ok(()), |snapshot| names::check_name("name", snapshot))?;
        let view = self.runner.view(consistency).await?;
        let (this, scope, snapshot) = (self.clone(), scope.clone(), snapshot.map(str::to_owned));
        let page = move || {
            let all = this.listing(&view, &scope, snapshot.as_deref()).into_iter();
            Page::first(limit, all.filter(|row| Some(&row.cursor) > after.as_ref()))
        };
        self.runner.blocking_read(page).await
    }

    /// By this replica's view. It costs next to nothing while no snapshot or secret changes.
    pub async fn first_expiry(&self) -> Result<Expiry, Error> {
        let (this, view) = (self.clone(), self.runner.store.view());
        let find = move || {
            let generation = {
                let mut index = this.cache.index.lock();
                index.advance(&view);
                index.generation
            };
            let mut known = this.cache.expiry.lock();
            if known.0 != generation {
                let all = this.listing(&view, &Scope::default(), None);
                let first = |is_live: bool| {
                    let served = all.iter().filter(|row| row.summary.users > 0);
                    let chosen = served
                        .filter(|row| (row.summary.source != SecretSource::Version) == is_live);
                    chosen.filter_map(|row| row.expires_ms).min()
                };
                *known = (generation, Expiry { live: first(true), in_versions: first(false) });
            }
            known.1
        };
        self.runner.blocking_read(find).await
    }

    fn listing(&self, view: &View, scope: &Scope, only: Option<&str>) -> Vec<Listed> {
        let (schema, mut index) = (self.runner.schema(view), self.cache.index.lock());
        index.advance(view);
        listing::list(view, &schema, &index, &mut self.cache.parsed.lock(), scope, only)
    }
}
