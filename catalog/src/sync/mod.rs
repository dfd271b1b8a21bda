//! Makes the store hold what a folder of files holds, in one transaction. `model::ownership` says whose things are whose.
//!
//! | Module | Job |
//! |---|---|
//! | `files` | Files to snapshots, layers and manifests |
//! | `snapshots` | Plans the snapshots and layers; `manifests::owned` plans the rest |
//! | `standing` | Where to look to tell whether it is all live |

mod files;
mod snapshots;
mod standing;

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use chancery_api::policy::Stages;
use chancery_api::sync::{SyncAction, SyncCounts};
use chancery_manifests::ReadOptions;
use chancery_store::View;
use serde::Serialize;

use self::files::Folder;
pub use self::standing::Standing;
use crate::manifests::{Manifests, Queues};
use crate::model::event::{Action, Event};
use crate::model::feature::Feature;
use crate::model::freeze::Freeze;
pub use crate::model::ownership::Owner;
pub use crate::model::synced::Report;
use crate::model::{
    Caller, Conditions, Consistency, Error, Outcome, Subject, WriteOptions, layout, ownership,
};
use crate::transaction::{Input, Lane, Plan, Runner, Write, if_unchanged, require_feature};
use crate::versions::{bounded, run_planner};

/// Below this many things, an owner may prune any share of them but all without `force`.
const GUARDED_SIZE: usize = 10;

/// A sync, but for its files. Its serialised form goes into the request's fingerprint.
#[derive(Serialize)]
pub struct Request {
    pub owner: Owner,
    pub options: WriteOptions,
    /// A dry run that passes the guards.
    pub check: bool,
    pub namespace: String,
    pub skip_kinds: Vec<String>,
    /// How many proxies get each snapshot.
    #[serde(skip)]
    pub proxies: Arc<BTreeMap<String, usize>>,
}

pub struct Syncs {
    pub(crate) runner: Arc<Runner>,
    pub(crate) manifests: Manifests,
}

impl Syncs {
    pub async fn sync(&self, body: Bytes, request: Request) -> Result<Outcome, Error> {
        let (runner, Request { owner, options, .. }) = (&*self.runner, &request);
        let (caller, lane) = (&options.conditions.caller, Lane::Configuration);
        options.validate()?;
        ownership::check_owner(caller, &owner.name)?;
        let event =
            Event::named(Action::Sync, Some(&owner.name)).with_author(caller, &options.author);
        // Its queue comes before those of manifests, whose writers never wait for this one.
        let write =
            Write::begin(runner, Subject::Layers, event, &options.conditions, &request, &body)
                .await?;

        let packed = body.clone();
        let unpack = runner.workers.run(lane, move || {
            files::unpack(&packed).map(|files| (Bytes::from(files::joined(&files)), files))
        });
        let (text, files) = runner.with_write_memory(lane, &body, unpack).await??;
        if files.is_empty() && !(owner.prune && options.force) {
            let why = "there are none; to delete all that the owner has, prune and force";
            return Err(Error::invalid("files", why));
        }
        let (namespace, skip_kinds) = (request.namespace.clone(), request.skip_kinds.clone());
        let input = Input::new(Bytes::new(), lane, move |schema, _| {
            let options =
                ReadOptions { namespace: &namespace, skip_kinds: &skip_kinds, for_deletion: false };
            files::read(schema, &files, options)
        });
        let queues = Queues::default();
        let plan = |view, folder| self.plan(view, folder, &request, &queues);
        let work = write.commit_or_dry_run(options.dry_run, &input, plan);
        runner.with_write_memory(lane, &text, work).await
    }

    async fn plan<'a>(
        &'a self,
        view: Arc<View>,
        folder: Arc<Folder>,
        request: &Request,
        queues: &Queues<'a>,
    ) -> Result<Plan, Error> {
        let Request { owner, options, check, .. } = request;
        require_feature(&view, Feature::Sync)?;
        let subject = Subject::Object(format!("the owner {:?}", owner.name));
        options.conditions.check(&subject, ownership::last_sync(&view, &owner.name))?;
        let conditions =
            Conditions { caller: options.conditions.caller.clone(), ..Conditions::default() };
        let mut own = WriteOptions { conditions, ..options.clone() };
        if own.message.is_empty() {
            own.message = format!("Sync of {}", owner.name);
        }
        if *check {
            own.rollout =
                chancery_api::policy::Request { stages: Some(Stages::None), ..Default::default() };
            // A limited token may not ask for waves, or for none.
            if own.conditions.caller.scope().is_limited() {
                own.rollout = Default::default();
            }
        }

        // Host changes must not wait while snapshots are composed.
        queues.leave_workloads().await;
        let unguarded = WriteOptions { force: own.force || *check, ..own.clone() };
        let inputs = (owner.clone(), folder.clone(), request.proxies.clone());
        let mut plan = run_planner(&self.runner, view.clone(), "", &unguarded, move |planner| {
            snapshots::plan(planner, &inputs.0, &inputs.1, &inputs.2)
        })
        .await?;
        self.manifests.plan_sync(queues, &view, owner, &folder.objects, own, &mut plan).await?;

        let Plan { txn, outcome } = &mut plan;
        let report = outcome.sync.get_or_insert_default();
        if !unguarded.force {
            guard(report, &owner.name)?;
        }
        (outcome.changed, outcome.revision) =
            (report.effective().next().is_some() || report.indirect > 0, view.revision);
        let frozen = Freeze::of(&view);
        if !outcome.changed && frozen.is_some() {
            // All that is left is marks to be brought up to date, and they can wait.
            txn.ops.clear();
        }
        if !txn.ops.is_empty() {
            // Two syncs of one owner must not each leave a part of their files.
            let key = ownership::sync_key(&owner.name);
            txn.conditions.push(if_unchanged(&view, key.clone()));
            txn.ops.push(layout::set_meta(key, view.revision.to_string().into()));
        }
        txn.time_ms = self.runner.now_ms();
        let frozen = frozen.filter(|_| options.dry_run).map(|freeze| freeze.to_string());
        outcome.warnings = bounded(frozen.into_iter().chain(outcome.warnings.drain(..)).collect());
        outcome.summary = Some(match &*options.message {
            "" => report.counts.to_string(),
            message => format!("{}: {message}", report.counts),
        });
        Ok(plan)
    }

    pub async fn standing(
        &self,
        owner: &str,
        caller: &Caller,
        consistency: Consistency,
    ) -> Result<Standing, Error> {
        ownership::check_owner(caller, owner)?;
        let view = self.runner.view(consistency).await?;
        let (manifests, owner, scope) =
            (self.manifests.clone(), owner.to_owned(), caller.scope().clone());
        self.runner.blocking_read(move || Standing::of(&view, &manifests, &owner, &scope)).await?
    }
}

/// Stops a pruning that looks like the wrong folder.
fn guard(report: &Report, owner: &str) -> Result<(), Error> {
    let SyncCounts { deleted, unchanged, .. } = report.counts;
    let edited = report.changes.iter().filter(|change| change.action == SyncAction::Changed);
    let had = deleted + unchanged + edited.filter(|change| change.taken_from.is_none()).count();
    if deleted > 0 && (deleted == had || (had >= GUARDED_SIZE && deleted * 2 > had)) {
        return Err(Error::Guard(vec![format!(
            "prunes {deleted} of the {had} things that the owner {owner:?} has, as the wrong folder would"
        )]));
    }
    Ok(())
}
