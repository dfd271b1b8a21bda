//! Reading rollouts, and pausing, resuming, promoting and aborting them.

use chancery_api::common::ReadParams;
use chancery_api::policy::Wave;
use chancery_api::rollouts::{
    Rollout, RolloutCommandParams, RolloutList, RolloutListParams, RolloutTraffic, RolloutWave,
    WaveState,
};
use chancery_catalog::rollouts::{Command, Opened, Verdict};
use chancery_catalog::{Caller, Conditions, WriteOptions, rollouts};

use crate::api::error::ApiError;
use crate::api::extract::{Path, Query, consistency};
use crate::api::reply::{Reply, mark_write, rfc3339, with_etag};
use crate::api::state::App;
use crate::fleet::Progress;

/// List each snapshot's latest rollout, by name
///
/// The progress of an open wave is only in the route for one snapshot.
#[utoipa::path(get, path = "/v1/rollouts", tag = "rollouts", params(RolloutListParams), responses(
    (status = 200, description = "A page of rollouts", body = RolloutList),
))]
pub async fn list_rollouts(
    app: App,
    caller: Caller,
    Query(list, format): Query<RolloutListParams>,
) -> Reply {
    let (rollouts, after) = (app.catalog.rollouts(), list.after.as_deref());
    let consistency = consistency(list.stale);
    let page = rollouts.list(caller.scope(), list.state, after, list.limit.0, consistency).await?;
    let row = |(name, rollout)| to_rollout(name, rollout, None);
    let (rollouts, next) = page.into_reply(row, |(name, _)| name.clone());
    format.reply_large(&app.catalog, RolloutList { rollouts, next }).await
}

/// Read a snapshot's latest rollout
#[utoipa::path(get, path = "/v1/snapshots/{name}/rollout", tag = "rollouts", params(ReadParams), responses(
    (status = 200, description = "The rollout; its ETag is the version that it releases", body = Rollout),
    (status = 404, description = "No such snapshot, or it has had no rollout"),
))]
pub async fn get_rollout(
    app: App,
    Path(name): Path<String>,
    Query(read, format): Query<ReadParams>,
) -> Reply {
    let (name, rollout) = app.catalog.rollouts().get(&name, consistency(read.stale)).await?;
    let version = rollout.0.version;
    Ok(with_etag(format.reply(&with_progress(&app, name, rollout).await)?, version))
}

/// Defines the handler of `POST /v1/snapshots/{name}/rollout/VERB`.
macro_rules! command_handler {
    ($(#[$doc:meta])* $handler:ident, $path:tt, $command:expr) => {
        $(#[$doc])*
        #[utoipa::path(post, path = $path, tag = "rollouts", params(RolloutCommandParams), responses(
            (status = 200, description = "The rollout after the command", body = Rollout),
            (status = 404, description = "No such snapshot, or it has had no rollout"),
            (status = 409, description = "The rollout has ended, or a freeze stops this"),
        ))]
        pub async fn $handler(app: App, request: CommandRequest) -> Reply {
            run_command(&app, $command, request).await
        }
    };
}

command_handler!(
    /// Open no further wave; the open waves can still fail
    pause_rollout, "/v1/snapshots/{name}/rollout/pause", Command::Pause
);
command_handler!(
    /// Let a paused rollout go on
    resume_rollout, "/v1/snapshots/{name}/rollout/resume", Command::Resume
);
command_handler!(
    /// Give the version to all proxies now, or pass one wave
    promote_rollout, "/v1/snapshots/{name}/rollout/promote", Command::Promote
);
command_handler!(
    /// Return the proxies to the last good version
    abort_rollout, "/v1/snapshots/{name}/rollout/abort", Command::Abort
);

type CommandRequest = (Path<String>, Query<RolloutCommandParams>, Conditions);

async fn run_command(app: &App, command: Command, request: CommandRequest) -> Reply {
    let (Path(name), Query(params, format), conditions) = request;
    let RolloutCommandParams { message, author, next, if_revision } = params;
    let command = match (command, next) {
        (Command::Promote, true) => Command::PromoteWave,
        (_, true) => return Err(ApiError::bad_request("next", "goes only with promote")),
        (command, false) => command,
    };
    let recorded_author = conditions.caller.name().unwrap_or(&author).to_owned();
    let options =
        WriteOptions { conditions, author: recorded_author, message, ..WriteOptions::default() };
    let outcome = app.catalog.rollouts().steer(&name, command, if_revision, options).await?;
    let (name, rollout) = app.catalog.rollouts().get(&name, consistency(true)).await?;
    Ok(mark_write(format.reply(&with_progress(app, name, rollout).await)?, &outcome, Some(author)))
}

/// Asks the leader for the progress of an active rollout.
async fn with_progress(
    app: &App,
    name: String,
    (rollout, revision): (rollouts::Rollout, u64),
) -> Rollout {
    let mut progress = None;
    if rollout.phase.is_active() {
        progress = app.fleet.rollouts.progress(&name, rollout.version, rollout.waves.len()).await;
    }
    to_rollout(name, (rollout, revision), progress)
}

/// The rollout of this version, without its progress: the reply to a write must not wait for the leader or fail.
pub fn rollout_of_version(app: &App, name: &str, version: u64) -> Option<Rollout> {
    let (rollout, revision) = rollouts::read(&app.store.view(), name).ok()??.with_revision();
    (rollout.version == version).then(|| to_rollout(name.to_owned(), (rollout, revision), None))
}

fn to_rollout(
    name: String,
    (rollout, revision): (rollouts::Rollout, u64),
    progress: Option<Progress>,
) -> Rollout {
    let planned = rollout.policy.waves.iter().enumerate();
    let waves = planned
        .map(|(index, wave)| to_wave(wave, rollout.waves.get(index), progress.as_ref()))
        .collect();
    let progress = progress.unwrap_or_default();
    let ending = rollout.ending.as_ref();
    Rollout {
        name,
        state: rollout.phase.into(),
        version: rollout.version,
        last_good_version: rollout.last_good.version,
        revision,
        undo_version: rollout.undo_version,
        author: rollout.author,
        started: rfc3339(rollout.started_ms),
        ended: rollout.ended_ms.map(rfc3339),
        policy: rollout.policy.into(),
        wave: rollout.waves.len(),
        waves,
        waiting_for: progress.waiting_for,
        bake_remaining_ms: progress.bake_remaining_ms,
        cause: ending.map(|ending| ending.cause.label()),
        reason: ending.map(|ending| ending.reason.clone()),
        proxy: ending.and_then(|ending| ending.proxy.clone()),
        error: ending.and_then(|ending| ending.error.clone()),
    }
}

fn to_wave(wave: &Wave, opened: Option<&Opened>, progress: Option<&Progress>) -> RolloutWave {
    let is_baking = progress.is_some_and(|progress| progress.bake_remaining_ms.is_some());
    let current_counts = progress.map(|progress| progress.counts).unwrap_or_default();
    let (state, counts) = match opened.map(|opened| (opened.verdict, opened.counts)) {
        None => (WaveState::Waiting, Default::default()),
        Some((None, _)) if is_baking => (WaveState::Baking, current_counts),
        Some((None, _)) => (WaveState::Delivering, current_counts),
        Some((Some(Verdict::Passed), counts)) => (WaveState::Passed, counts),
        Some((Some(Verdict::Failed), counts)) => (WaveState::Failed, counts),
        Some((Some(Verdict::Skipped), counts)) => (WaveState::Skipped, counts),
        Some((Some(Verdict::Stopped), counts)) => (WaveState::Stopped, counts),
    };
    let is_uncounted = match state {
        WaveState::Delivering => progress.is_none(),
        WaveState::Skipped | WaveState::Stopped => {
            counts.accepted == 0 && opened.is_some_and(|opened| opened.proxies > 0)
        }
        _ => false,
    };
    RolloutWave {
        wave: wave.to_string(),
        state: state.into(),
        proxies: opened.map(|opened| opened.proxies),
        accepted: Some(counts.accepted).filter(|_| !is_uncounted),
        sample: opened.map(|opened| opened.sample.clone()).unwrap_or_default(),
        opened: opened.map(|opened| rfc3339(opened.time_ms)),
        traffic: counts.requests.map(|(successes, errors)| RolloutTraffic { successes, errors }),
    }
}
