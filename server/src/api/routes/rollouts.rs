//! Watching and steering rollouts.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use utoipa::{IntoParams, ToSchema};

use super::extract::{Limit, Path, Query, ReadParams, consistency};
use super::problem::Failure;
use super::reply::{Format, Reply, time, with_etag, written};
use super::rollout_policies::Policy;
use super::{App, Services};
use crate::catalog::{Caller, Command, Conditions, Page, WriteOptions, layout, rollouts};
use crate::rollout::{self, Cause, Phase, Progress, Verdict};

const GLANCE: Duration = Duration::from_millis(50);

/// A snapshot's latest rollout.
#[derive(Serialize, ToSchema)]
pub struct Rollout {
    name: String,
    /// `running`, `paused`, `completed`, `reverted` (a wave failed) or `aborted`.
    #[schema(value_type = String)]
    state: Phase,
    /// The version that it releases.
    version: u64,
    last_good_version: u64,
    /// The store's revision at its last step: a wave that opened, or a command.
    revision: u64,
    /// The version that brought the last good content back.
    undo_version: Option<u64>,
    author: String,
    #[schema(format = DateTime)]
    started: String,
    #[schema(format = DateTime)]
    ended: Option<String>,
    policy: Policy,
    /// The latest open wave, from 1; 0 before the first.
    wave: usize,
    waves: Vec<Wave>,
    /// Why it is not moving on yet.
    waiting_for: Option<String>,
    /// Set once the whole of the latest wave has accepted the version.
    bake_remaining_ms: Option<u64>,
    /// `rejected`, `restarted`, `vanished`, `silent`, `errors`, `collapse`, `operator`, `unsupported` or `restored`.
    #[schema(value_type = Option<String>)]
    cause: Option<Cause>,
    /// Why it did not complete.
    reason: Option<String>,
    /// The proxy that failed, or fared worst.
    proxy: Option<String>,
    /// That proxy's own words.
    error: Option<String>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RolloutWave)]
struct Wave {
    wave: String,
    /// `waiting`, `delivering`, `baking`, `passed`, `failed`, `skipped` or `stopped`.
    state: &'static str,
    /// How many connected proxies it added; null until it opens.
    proxies: Option<usize>,
    /// Null if it is not known: no leader has given the progress of an open wave, or an operator ended the wave before
    /// it was counted.
    accepted: Option<usize>,
    /// The ids of at most 20 of them.
    sample: Vec<String>,
    #[schema(format = DateTime)]
    opened: Option<String>,
    /// Its upstream requests on the new version, over the last minute or so; null without load reports.
    traffic: Option<Traffic>,
}

#[derive(Serialize, ToSchema)]
#[schema(as = RolloutTraffic)]
struct Traffic {
    successes: u64,
    errors: u64,
}

#[derive(Serialize, ToSchema)]
struct RolloutList {
    rollouts: Vec<Rollout>,
    /// The `after` of the next page; null at the end.
    next: Option<String>,
}

impl Rollout {
    fn new(
        name: String,
        (rollout, revision): (rollout::Rollout, u64),
        progress: Option<Progress>,
    ) -> Rollout {
        let (is_watched, progress) = (progress.is_some(), progress.unwrap_or_default());
        let describe = |(index, wave): (usize, &rollout::Wave)| {
            let opened = rollout.waves.get(index);
            let (state, counts) = match opened.map(|it| (it.verdict, it.counts)) {
                None => ("waiting", Default::default()),
                Some((None, _)) if progress.bake_remaining_ms.is_some() => {
                    ("baking", progress.counts)
                }
                Some((None, _)) => ("delivering", progress.counts),
                Some((Some(Verdict::Passed), counts)) => ("passed", counts),
                Some((Some(Verdict::Failed), counts)) => ("failed", counts),
                Some((Some(Verdict::Skipped), counts)) => ("skipped", counts),
                Some((Some(Verdict::Stopped), counts)) => ("stopped", counts),
            };
            let is_uncounted = match state {
                "delivering" => !is_watched,
                "skipped" | "stopped" => {
                    counts.accepted == 0 && opened.is_some_and(|it| it.proxies > 0)
                }
                _ => false,
            };
            Wave {
                wave: wave.to_string(),
                state,
                proxies: opened.map(|it| it.proxies),
                accepted: Some(counts.accepted).filter(|_| !is_uncounted),
                sample: opened.map(|it| it.sample.clone()).unwrap_or_default(),
                opened: opened.map(|it| time(it.time_ms)),
                traffic: counts.requests.map(|(successes, errors)| Traffic { successes, errors }),
            }
        };
        let ending = rollout.ending.as_ref();
        Rollout {
            name,
            state: rollout.phase,
            version: rollout.version,
            last_good_version: rollout.last_good.version,
            revision,
            undo_version: rollout.undo_version,
            started: time(rollout.started_ms),
            ended: rollout.ended_ms.map(time),
            policy: (&rollout.policy).into(),
            wave: rollout.waves.len(),
            waves: rollout.policy.waves.iter().enumerate().map(describe).collect(),
            waiting_for: progress.waiting_for,
            bake_remaining_ms: progress.bake_remaining_ms,
            cause: ending.map(|it| it.cause),
            reason: ending.map(|it| it.reason.clone()),
            proxy: ending.and_then(|it| it.proxy.clone()),
            error: ending.and_then(|it| it.error.clone()),
            author: rollout.author,
        }
    }

    async fn live(
        app: &Services,
        name: String,
        (rollout, revision): (rollout::Rollout, u64),
    ) -> Rollout {
        let mut progress = None;
        if rollout.phase.is_active() {
            progress =
                app.fleet.rollout_progress(&name, rollout.version, rollout.waves.len()).await;
        }
        Rollout::new(name, (rollout, revision), progress)
    }

    /// For the reply to a write, which must not wait for the leader or fail.
    pub fn of_version(app: &Services, name: &str, version: u64) -> Option<Rollout> {
        let rollout = rollouts::read(&app.store.view(), name).ok()??.with_revision();
        (rollout.0.version == version).then(|| Rollout::new(name.to_owned(), rollout, None))
    }
}

/// Waits until `deadline` for the rollouts that `revision` began, of one snapshot or of all, to end. Returns those that
/// did not complete, each with the revision that ended it.
pub async fn outlast(
    app: &Services,
    snapshot: Option<&str>,
    revision: u64,
    deadline: Instant,
) -> Vec<(String, rollout::Ending, u64)> {
    let view = app.store.view();
    let names: Vec<String> = match snapshot {
        Some(name) => vec![name.to_owned()],
        None => {
            let all = layout::records(&view, layout::ROLLOUT, None);
            all.filter(|(_, it)| it.created >= revision).map(|(name, _)| name.to_owned()).collect()
        }
    };
    drop(view);
    let (mut undone, mut stop) = (Vec::new(), std::pin::pin!(app.readiness.blocked()));
    let mut stopped = false;
    for name in names {
        loop {
            let view = app.store.view();
            let Ok(Some(stored)) = rollouts::read(&view, &name) else { break };
            if !stored.carries(revision) {
                break;
            }
            if !stored.rollout.phase.is_active() || stopped || Instant::now() >= deadline {
                let ended = stored.released();
                undone.extend(stored.rollout.ending.map(|ending| (name, ending, ended)));
                break;
            }
            stopped = tokio::time::timeout_at(deadline.min(Instant::now() + GLANCE), &mut stop)
                .await
                .is_ok();
        }
    }
    undone
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RolloutParams {
    /// Only rollouts in this state.
    #[param(value_type = Option<String>)]
    state: Option<Phase>,
    /// Items on a page: 500 by default, and at most 1000.
    #[serde(default)]
    #[param(value_type = u32, minimum = 1)]
    limit: Limit,
    /// The `next` of the page before.
    after: Option<String>,
    /// Answer from this replica's copy, without a quorum.
    #[serde(default)]
    stale: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SteerParams {
    /// Why, for the audit trail; that of an abort also goes into the history.
    #[serde(default)]
    message: String,
    /// Who. With a token it is the token's name instead.
    #[serde(default)]
    author: String,
    /// With `promote` only: pass the current wave, and go on with the next.
    #[serde(default)]
    next: bool,
    /// Act only if the rollout's `revision` is still this: no wave has opened, and nobody has steered it.
    if_revision: Option<u64>,
}

/// List each snapshot's latest rollout, by name
///
/// The progress of an open wave is only in the route for one snapshot.
#[utoipa::path(get, path = "/v1/rollouts", tag = "rollouts", params(RolloutParams), responses(
    (status = 200, description = "A page of rollouts", body = RolloutList),
))]
pub async fn list_rollouts(
    app: App,
    caller: Caller,
    Query(list, format): Query<RolloutParams>,
) -> Reply {
    let (after, consistency) = (list.after.as_deref(), consistency(list.stale));
    let Page { items, more } =
        app.catalog.rollouts(caller.scope(), list.state, after, list.limit.0, consistency).await?;
    let next = items.last().filter(|_| more).map(|(name, _)| name.clone());
    let rollouts = items.into_iter().map(|(name, it)| Rollout::new(name, it, None));
    format.render(&app.catalog, RolloutList { rollouts: rollouts.collect(), next }).await
}

/// Read a snapshot's latest rollout
#[utoipa::path(get, path = "/v1/snapshots/{name}/rollout", tag = "rollouts", params(("name" = String, Path), ReadParams), responses(
    (status = 200, description = "The rollout; its ETag is the version that it releases", body = Rollout),
    (status = 404, description = "No such snapshot, or it has had no rollout"),
))]
pub async fn get_rollout(
    app: App,
    Path(name): Path<String>,
    Query(read, format): Query<ReadParams>,
) -> Reply {
    let rollout = app.catalog.rollout(&name, consistency(read.stale)).await?;
    let version = rollout.0.version;
    Ok(with_etag(format.reply(&Rollout::live(&app, name, rollout).await)?, version))
}

/// Defines the handler of `POST /v1/snapshots/{name}/rollout/VERB`.
macro_rules! steering {
    ($(#[$doc:meta])* $handler:ident, $path:tt, $command:expr) => {
        $(#[$doc])*
        #[utoipa::path(post, path = $path, tag = "rollouts", params(("name" = String, Path), SteerParams), responses(
            (status = 200, description = "The rollout as it now stands", body = Rollout),
            (status = 404, description = "No such snapshot, or it has had no rollout"),
            (status = 409, description = "The rollout has ended, or a freeze stops this"),
        ))]
        pub async fn $handler(
            app: App,
            Path(name): Path<String>,
            Query(params, format): Query<SteerParams>,
            conditions: Conditions,
        ) -> Reply {
            steer(&app, name, $command, params, format, conditions).await
        }
    };
}

steering!(
    /// Open no further wave; those that are open are still judged
    pause_rollout, "/v1/snapshots/{name}/rollout/pause", Command::Pause
);
steering!(
    /// Let a paused rollout go on
    resume_rollout, "/v1/snapshots/{name}/rollout/resume", Command::Resume
);
steering!(
    /// Give the version to all proxies now, or pass one wave
    promote_rollout, "/v1/snapshots/{name}/rollout/promote", Command::Promote
);
steering!(
    /// Return the proxies to the last good version
    abort_rollout, "/v1/snapshots/{name}/rollout/abort", Command::Abort
);

async fn steer(
    app: &Services,
    name: String,
    command: Command,
    SteerParams { message, author, next, if_revision }: SteerParams,
    format: Format,
    conditions: Conditions,
) -> Reply {
    let command = match (command, next) {
        (Command::Promote, true) => Command::PromoteWave,
        (_, true) => return Err(Failure::bad("next", "goes only with promote")),
        (command, false) => command,
    };
    let by = conditions.caller.name().unwrap_or(&author).to_owned();
    let options = WriteOptions { conditions, author: by, message, ..WriteOptions::default() };
    let outcome = app.catalog.steer_rollout(&name, command, if_revision, options).await?;
    let rollout = app.catalog.rollout(&name, consistency(true)).await?;
    Ok(written(format.reply(&Rollout::live(app, name, rollout).await)?, &outcome, Some(author)))
}
