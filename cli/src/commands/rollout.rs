//! `rollout`.

use chancery_api::client::Client;
use chancery_api::client::routes::{self, RolloutAction};
use chancery_api::common::ReadParams;
use chancery_api::policy::Waves;
use chancery_api::rollouts::{
    NewPolicy, PolicyParams, Rollout, RolloutCommandParams, RolloutListParams, RolloutWave,
    WaveState,
};
use serde_json::json;

use crate::failure::{Failure, Outcome, Reason};
use crate::flags::api::ApiCommand;
use crate::flags::override_help;
use crate::flags::target::SnapshotArg;
use crate::flags::wait::WaitFlags;
use crate::flags::write::{Attribution, RolloutLimits};
use crate::output::Output;
use crate::output::table::{optional, table, time};
use crate::term::Page;
use crate::wait;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show a snapshot's latest rollout, or list those of all
    #[command(mut_args(override_help(
        "wait",
        "Return only when it has ended; exits 1 unless it completed"
    )))]
    #[command(mut_args(override_help("timeout", "How long --wait waits [default: no limit]")))]
    Status {
        #[command(flatten)]
        target: SnapshotArg,
        #[command(flatten)]
        wait: WaitFlags,
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long, conflicts_with = "wait")]
        stale: bool,
    },
    /// Open no further wave; the open ones can still fail
    Pause(ControlFlags),
    /// Let a paused rollout go on
    Resume(ControlFlags),
    /// Give the version to all proxies now
    Promote {
        #[command(flatten)]
        flags: ControlFlags,
        /// Pass only the current wave, and go on with the next
        #[arg(long)]
        next: bool,
    },
    /// Return the proxies to the last good version
    Abort(ControlFlags),
    /// Show, set or remove the waves that a snapshot's versions get by default
    Policy(PolicyFlags),
}

#[derive(clap::Args)]
pub struct PolicyFlags {
    #[command(flatten)]
    target: SnapshotArg,
    /// Set these waves, such as 1,25%,100%
    #[arg(long, value_name = "WAVES")]
    waves: Option<Waves>,
    #[command(flatten)]
    limits: RolloutLimits,
    /// Remove the policy
    #[arg(long, conflicts_with_all = ["waves", "bake", "patience", "tolerate"])]
    remove: bool,
    #[command(flatten)]
    attribution: Attribution,
}

#[derive(clap::Args)]
pub struct ControlFlags {
    #[command(flatten)]
    target: SnapshotArg,
    #[command(flatten)]
    attribution: Attribution,
    /// Act only if the rollout is still that of this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Act only if this is still the latest open wave; 0 before the first
    #[arg(long, value_name = "N")]
    if_wave: Option<usize>,
}

pub async fn run(ApiCommand { action, api }: ApiCommand<Action>) -> Outcome {
    let (client, output) = (api.client()?, api.output);
    let (flags, action, next) = match &action {
        Action::Status { target, wait, .. } if wait.wait => {
            return wait_for_end(&client, target.required()?, *wait, output).await;
        }
        Action::Status { target, stale, .. } => {
            let Some(name) = target.name() else { return list(&client, *stale, output).await };
            let rollout =
                client.send(&routes::get_rollout(name, &ReadParams { stale: *stale })).await?;
            return output.report(&rollout.json, |page| show(page, &rollout));
        }
        Action::Policy(flags) => return flags.run(&client, output).await,
        Action::Pause(flags) => (flags, RolloutAction::Pause, false),
        Action::Resume(flags) => (flags, RolloutAction::Resume, false),
        Action::Promote { flags, next } => (flags, RolloutAction::Promote, *next),
        Action::Abort(flags) => (flags, RolloutAction::Abort, false),
    };
    let name = flags.target.required()?;
    let (message, author) = (flags.attribution.message(), flags.attribution.author());
    let if_revision = revision_at_wave(&client, name, flags.if_wave).await?;
    let params = RolloutCommandParams { message, author, next, if_revision };
    let request = routes::control_rollout(name, action, &params).if_match(flags.if_version);
    let rollout = client.send(&request).await?;
    output.report(&rollout.json, |page| show(page, &rollout))
}

/// For `--if-wave`: checks the wave, and returns the revision that the write must still find.
async fn revision_at_wave(
    client: &Client,
    name: &str,
    wave: Option<usize>,
) -> Result<Option<u64>, Failure> {
    let Some(wave) = wave else { return Ok(None) };
    let rollout = client.send(&routes::get_rollout(name, &ReadParams::default())).await?;
    if rollout.wave != wave {
        let message = format!("the rollout of {name:?} is at wave {}, not {wave}", rollout.wave);
        return Err(Failure::answer(Reason::Precondition, message));
    }
    Ok(Some(rollout.revision))
}

async fn wait_for_end(client: &Client, name: &str, options: WaitFlags, output: Output) -> Outcome {
    let rollout = wait::rollout::poll(client, name, None, options.timeout).await?;
    output.report_pending(&rollout.json, |page| show(page, &rollout))?;
    wait::rollout::check(&rollout, false)?;
    let options = wait::rollout::delivery_options(&rollout, options);
    // A replica of an earlier release sends no revision, which reads as 0.
    let revision = Some(rollout.revision).filter(|revision| *revision > 0);
    let delivery = wait::delivery::poll_snapshot(client, name, revision, options).await?;
    wait::rollout::check_delivery(&rollout, &delivery, options)
}

async fn list(client: &Client, stale: bool, output: Output) -> Outcome {
    let params = RolloutListParams { stale, ..RolloutListParams::default() };
    let list = client.list(&routes::list_rollouts(&params), None).await?;
    let header = ["NAME", "VERSION", "STATE", "WAVE", "STARTED", "REASON"];
    let row = |rollout: &Rollout| {
        [
            rollout.name.clone(),
            rollout.version.to_string(),
            rollout.state.to_string(),
            format!("{}/{}", rollout.wave, rollout.waves.len()),
            time(&rollout.started),
            optional(rollout.reason.as_ref()),
        ]
    };
    let if_empty = "No rollouts yet; `chancery apply --rollout 1,25%,100%` starts one";
    output.list(&list.json, header, list.rollouts.iter().map(row), if_empty)
}

impl PolicyFlags {
    async fn run(&self, client: &Client, output: Output) -> Outcome {
        let name = self.target.required()?;
        let params =
            PolicyParams { message: self.attribution.message(), author: self.attribution.author() };
        if self.remove {
            let reply = client.send(&routes::delete_policy(name, &params)).await?;
            let line = format!("New versions of {name} go to all proxies at once");
            return output.sentence(&reply.json, &line);
        }
        let request = match &self.waves {
            Some(waves) => {
                let RolloutLimits { bake, patience, tolerate } = self.limits;
                let policy =
                    NewPolicy { waves: json!(waves), bake, patience, tolerate, name: None };
                routes::put_policy(name, &params, &policy)
            }
            None if self.limits.is_given() => {
                return Err(Failure::usage("a policy is set as a whole, so --waves is required"));
            }
            None => routes::get_policy(name, &ReadParams::default()),
        };
        let reply = client.send(&request).await?;
        let line = format!("New versions of {name} go out in {}", reply.policy);
        output.sentence(&reply.json, &line)
    }
}

fn show(page: &mut Page, rollout: &Rollout) {
    let Rollout { name, version, state, last_good_version, .. } = rollout;
    page.line(&format!(
        "Rollout of version {version} of {name}: {state}; the last good version was {last_good_version}"
    ));
    let header = ["WAVE", "SIZE", "STATE", "PROXIES", "ACCEPTED", "SUCCESSES", "ERRORS", "IDS"];
    table(page, header, rollout.waves.iter().zip(1..).map(|(wave, number)| wave_row(number, wave)));
    page.lines(wait::rollout::waiting_for(rollout));
    page.lines(rollout.reason.iter().map(|reason| format!("Reason: {}", reason.trim_end())));
    page.lines(rollout.error.iter().map(|error| format!("Error: {}", error.trim_end())));
    page.lines(rollout.undo_version.map(|version| format!("Undone by version: {version}")));
}

fn wave_row(number: usize, wave: &RolloutWave) -> [String; 8] {
    let accepted = match wave.accepted {
        None if wave.state == WaveState::Delivering => "unknown".to_owned(),
        accepted => optional(wave.proxies.and(accepted)),
    };
    let mut ids: Vec<&str> = wave.sample.iter().take(3).map(String::as_str).collect();
    ids.extend((wave.proxies.unwrap_or(0) > ids.len()).then_some("..."));
    [
        number.to_string(),
        wave.wave.clone(),
        wave.state.to_string(),
        optional(wave.proxies),
        accepted,
        optional(wave.traffic.as_ref().map(|traffic| traffic.successes)),
        optional(wave.traffic.as_ref().map(|traffic| traffic.errors)),
        ids.join(","),
    ]
}
