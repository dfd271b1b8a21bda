//! Why one proxy has, or lacks, the current version.

use std::time::Duration;

use chancery_api::diagnosis::{
    Cause, Diagnosis, DiagnosisParams, Exchange, Process, ResourceGroup, Sighting,
};
use chancery_catalog::{Caller, Consistency};
use chancery_xds as xds;

use super::proxies::{errors, to_proxy};
use crate::api::auth::permissions::check_reveal;
use crate::api::extract::{Path, Query};
use crate::api::operations::verdict::{self, Release};
use crate::api::reply::{Reply, rfc3339};
use crate::api::state::App;
use crate::fleet::{self, Diagnosed};
use crate::peers;

/// After this long without a quorum, the reply goes by this replica's copy.
const BARRIER_WAIT: Duration = Duration::from_secs(2);

/// Find out why a proxy has, or lacks, the current version
///
/// A proxy that a limited token may not see is reported like one that was never connected.
#[utoipa::path(get, path = "/v1/proxies/{id}/diagnosis", tag = "proxies", params(DiagnosisParams), responses(
    (status = 200, description = "The verdict, also for a proxy that is not connected", body = Diagnosis),
))]
pub async fn diagnose_proxy(
    app: App,
    caller: Caller,
    Path(id): Path<String>,
    Query(params, format): Query<DiagnosisParams>,
) -> Reply {
    let reveal = check_reveal(&caller, params.reveal, "a proxy's errors")?;
    let stale = params.stale || app.store.read(BARRIER_WAIT).await.is_err();
    let (view, scope) = (app.store.view(), caller.scope());
    let mut found = app.fleet.diagnose(&id, scope, view.revision).await;
    let now_ms = app.store.clock().now_ms();
    let time = |ago_ms: u64| rfc3339(now_ms.saturating_sub(ago_ms));

    let total = found.processes.len() + found.omitted;
    let mut processes = Vec::new();
    for process in std::mem::take(&mut found.processes) {
        let status = &process.diagnosis.status;
        let selection = verdict::selection(&view, scope, &id, &status.cluster);
        let release = release(&app, &process.diagnosis).await;
        let (cause, predicate) = verdict::of_process(&process, &selection, release.as_ref());
        let subject = match total {
            1 => format!("Proxy {id:?}"),
            _ => format!("The process at {}", status.address),
        };
        let Diagnosed { replica, diagnosis, .. } = process;
        processes.push(Process {
            cause: cause.into(),
            verdict: format!("{subject} {predicate}."),
            proxy: to_proxy(fleet::Proxy { replica, status: diagnosis.status }),
            selection,
            target_version: diagnosis.target_version,
            current_version: diagnosis.newest.map(|(version, _)| version),
            rollout: release.map(|release| release.name),
            waiting_for: diagnosis.waiting_for,
            resources: diagnosis.resources.into_iter().map(to_group).collect(),
            exchanges: diagnosis.exchanges.into_iter().map(|it| to_exchange(it, time)).collect(),
        });
    }
    if !reveal {
        let errors = processes.iter_mut().flat_map(|process| errors(&mut process.proxy));
        app.catalog.scrubber().scrub(errors.collect()).await?;
    }
    let (cause, verdict) = match processes.first() {
        Some(first) if total > 1 && first.cause == Cause::Current => {
            let text = format!("All {total} processes of proxy {id:?} have the current version.");
            (first.cause.clone(), text)
        }
        Some(first) => (first.cause.clone(), first.verdict.clone()),
        None => {
            let (cause, predicate) = verdict::of_absence(&found, scope);
            (cause.into(), format!("Proxy {id:?} {predicate}."))
        }
    };
    let to_sighting = |peers::Sighting { replica, cluster, ago_ms, .. }| {
        let selection = verdict::selection(&view, scope, &id, &cluster);
        Sighting { replica, time: time(ago_ms), cluster, selection }
    };
    let last_seen = found.last_seen.filter(|_| total == 0).map(to_sighting);
    let denied = found.denied.map(to_sighting);
    let (omitted, unreachable) = (found.omitted, found.unreachable);
    let body =
        Diagnosis { id, cause, verdict, processes, omitted, last_seen, denied, unreachable, stale };
    format.reply(&body)
}

async fn release(app: &App, diagnosis: &xds::Diagnosis) -> Option<Release> {
    let (snapshot, (_, written)) = diagnosis.status.snapshot.as_ref().zip(diagnosis.newest)?;
    let latest = app.catalog.rollouts().get(snapshot, Consistency::Stale).await;
    let (name, (rollout, last_step)) = latest.ok()?;
    let is_undone = rollout.undo_version.is_some() && last_step == written;
    let state = rollout.phase.to_string();
    (is_undone || rollout.phase.is_active()).then_some(Release { name, state, is_undone })
}

fn to_group(group: xds::ResourceGroup) -> ResourceGroup {
    let xds::ResourceGroup { kind, standing, count, names } = group;
    ResourceGroup { kind, state: standing.to_string(), count, names }
}

fn to_exchange(exchange: xds::Exchange, time: impl Fn(u64) -> String) -> Exchange {
    let xds::Exchange { kind, version, ago_ms, answer } = exchange;
    let (is_accepted, answered_after_ms) = answer.unzip();
    let answer = match is_accepted {
        Some(true) => "accepted",
        Some(false) => "rejected",
        None => "unanswered",
    };
    Exchange { kind, version, sent: time(ago_ms), answer: answer.to_owned(), answered_after_ms }
}
