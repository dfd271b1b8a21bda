//! What happens to manifests without a write: roles that proxies ask for, and assignments that nothing uses.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_manifests::Role;
use chancery_store::{Txn, View};
use tokio::time::{Instant, sleep};

use super::demands::Demands;
use super::routing::{Compilation, MAX_ROLES};
use super::stored::{self, Edit, ORPHAN, ROLE, Shelf, VACANCY};
use crate::catalog::audit::{Action, Event};
use crate::catalog::layout::{self, ENDPOINTS_GROUP, SHARED};
use crate::catalog::plan::{self, Plan};
use crate::catalog::workers::Lane;
use crate::catalog::{
    Caller, Catalog, Conditions, Consistency, Error, Outcome, Subject, WriteOptions,
};

pub(super) const ITSELF: &str = "chancery";
const TICK: Duration = Duration::from_millis(100);
/// After a compilation that proxies caused, this replica makes no other for so long, nor for as long as it took.
const REST: Duration = Duration::from_millis(500);
/// Proxies cannot use up the room that objects need.
const MAX_ROLES_ON_DEMAND: usize = MAX_ROLES / 2;
const SWEEP_EVERY: Duration = Duration::from_secs(30);

impl Catalog {
    /// Runs for as long as the replica does. `awaited` gives the names under which its proxies wait for a snapshot.
    pub async fn keep_manifests(self, awaited: impl Fn() -> Vec<String>) {
        let sweep_every = self.settings.retire_after.clamp(TICK, SWEEP_EVERY);
        let (mut next_sweep, mut next_compile) = (Instant::now() + sweep_every, Instant::now());
        let mut demands = Demands::default();
        // Most clusters that have no manifests never will.
        let has_any =
            |view: &Arc<View>| layout::records(view, layout::MANIFESTS, None).next().is_some();
        if self.store.watch().wait_for(has_any).await.is_err() {
            return;
        }
        tokio::spawn(self.clone().compile_after_upgrade());
        loop {
            sleep(TICK).await;
            let view = self.store.view();
            let revisions = [Shelf::Routing, Shelf::Services].map(|shelf| shelf.revision(&view));
            self.warm(view).await;
            if Instant::now() >= next_sweep {
                if let Err(error) = self.sweep().await {
                    tracing::debug!(%error, "unused assignments were not collected");
                }
                next_sweep = Instant::now() + sweep_every;
            }
            // Without objects this may be a new cluster in the place of a lost one: proxies keep what they have.
            if revisions == [0; 2] || Instant::now() < next_compile {
                continue;
            }
            let asked = demands.next(&awaited(), revisions);
            if asked.is_empty() {
                continue;
            }
            let started = Instant::now();
            match self.add_roles(&asked).await {
                Ok(_) => demands.tried(asked, revisions),
                Err(error @ Error::Quota(_)) => {
                    tracing::warn!(%error, "proxies wait for a snapshot that cannot be made");
                    demands.tried(asked, revisions);
                }
                Err(error) => {
                    tracing::debug!(%error, "no snapshot was made for waiting proxies yet")
                }
            }
            next_compile = Instant::now() + REST.max(started.elapsed());
        }
    }

    /// So that a write finds the mirrors nearly current, whichever replica took the ones before it.
    async fn warm(&self, view: Arc<View>) {
        let (state, catalog) = (self.manifests.clone(), self.clone());
        if state.routing.is_behind(&view) || state.hosts.is_behind(&view) {
            let advance = move || {
                // A failure is reported to the next write, which meets it too.
                _ = (state.hosts.at(&view), state.routing.at(&view));
                drop(catalog.current_usage());
            };
            _ = self.render(advance).await;
        }
    }

    /// Passes a freeze: it changes nothing for any proxy that has a configuration.
    async fn add_roles(&self, asked: &BTreeSet<Role>) -> Result<Outcome, Error> {
        let first = asked.first().map(Role::to_string);
        let mut event = Event::named(Action::ManifestsCompile, first.as_deref());
        ITSELF.clone_into(&mut event.details.author);
        let conditions = Conditions { caller: Caller::Replica, ..Conditions::default() };
        let write = self
            .begin(Subject::Manifests, event, &conditions, (), &Bytes::new())
            .await?
            .despite_freeze();
        let plan = |view: Arc<View>| {
            let (catalog, mut asked) = (self.clone(), asked.clone());
            let work = move || {
                let room =
                    MAX_ROLES_ON_DEMAND.saturating_sub(Shelf::Routing.read(&view)?.count(ROLE));
                if room == 0 {
                    let why = format!("there are {MAX_ROLES_ON_DEMAND} compiled snapshots or more");
                    return Err(Error::Quota(why));
                }
                asked = asked.into_iter().take(room).collect();
                let options = &WriteOptions {
                    author: ITSELF.to_owned(),
                    message: "A proxy asked for this role".to_owned(),
                    ..WriteOptions::default()
                };
                let compilation = Compilation {
                    catalog: &catalog,
                    view: &view,
                    options,
                    now_ms: catalog.now_ms(),
                };
                Ok(Plan { txn: compilation.add_roles(&asked)?.txn, outcome: Outcome::default() })
            };
            async move { self.workers.run(Lane::Configuration, work).await? }
        };
        write.commit(plan).await
    }

    /// Deletes a compiled snapshot that no object calls for.
    pub(in crate::catalog) async fn delete_role(
        &self,
        role: Role,
        conditions: Conditions,
    ) -> Result<Outcome, Error> {
        let name = role.to_string();
        let event = Event::new(Action::SnapshotDelete, &Subject::Snapshot(name.clone()));
        let write = self
            .begin(Subject::Manifests, event, &conditions, ("delete", &name), &Bytes::new())
            .await?;
        let plan = |view: Arc<View>| {
            let (catalog, role, conditions) = (self.clone(), role.clone(), conditions.clone());
            let work = move || {
                let (options, now_ms) = (&WriteOptions::default(), catalog.now_ms());
                let mut plan = plan::delete(&view, &role.to_string(), &conditions, now_ms)?;
                let txn = Compilation { catalog: &catalog, view: &view, options, now_ms }
                    .remove_role(&role)?;
                plan.txn.conditions.extend(txn.conditions);
                plan.txn.ops.extend(txn.ops);
                Ok(plan)
            };
            async move { self.workers.run(Lane::Configuration, work).await? }
        };
        write.commit(plan).await
    }

    /// Removes each orphaned assignment once no snapshot has used it for as long as a cluster may retire.
    async fn sweep(&self) -> Result<(), Error> {
        if Shelf::Workloads.read(&self.store.view())?.count(ORPHAN) == 0 {
            return Ok(());
        }
        let _turn =
            self.turns.take(&Subject::Workloads, self.store.name(), self.store.clock()).await;
        let (catalog, view) = (self.clone(), self.view(Consistency::Linearizable).await?);
        let txn = self.workers.run(Lane::Endpoints, move || catalog.plan_sweep(&view)).await??;
        if !txn.ops.is_empty() {
            self.store.write(txn).await.map_err(|it| Error::of_write(it, &Subject::Workloads))?;
        }
        Ok(())
    }

    fn plan_sweep(&self, view: &View) -> Result<Txn, Error> {
        let (workloads, steady_ms) = (Shelf::Workloads.read(view)?, self.steady_ms());
        let usage = self.current_usage();
        let (mut live, mut notes) = (Edit::default(), Edit::default());
        for (name, item) in layout::items(&workloads, ORPHAN) {
            let unused_for = Duration::from_millis(steady_ms.saturating_sub(stored::time_ms(item)));
            match (usage.is_used(SHARED, name), stored::time_ms(item)) {
                (true, 0) => {}
                (true, _) => notes.put(ORPHAN, name, item.body.clone(), "0"),
                (false, 0) => notes.put(ORPHAN, name, item.body.clone(), steady_ms.to_string()),
                (false, _) if unused_for > self.settings.retire_after => {
                    live.remove(ENDPOINTS_GROUP, name);
                    notes.remove(ORPHAN, name);
                    notes.remove(VACANCY, name);
                }
                (false, _) => {}
            }
        }
        Ok(Txn {
            conditions: vec![Shelf::Workloads.as_read(view)],
            ops: live.on_shared_endpoints().into_iter().chain(notes.on(Shelf::Workloads)).collect(),
            time_ms: self.now_ms(),
            ..Txn::default()
        })
    }
}
