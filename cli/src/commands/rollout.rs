//! `rollout`, and the flags with which a write asks for one.

use std::time::Duration;

use chancery_api::policy::{Share, Span, Stages, Waves};
use reqwest::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::args::{Target, reword};
use crate::client::{Client, Connection, Request};
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::attribution::Attribution;
use crate::flags::values::shell_word;
use crate::output::{Output, cell, items, number, table, time};
use crate::term::{self, Page, Progress};
use crate::wait::delivery::{self, Terms, Wait};

const POLL: Duration = Duration::from_millis(250);

/// What a write says about its rollout.
#[derive(clap::Args)]
pub struct Staging {
    /// Release in waves, such as 1,25%,100% or region:eu; `none` overrides the snapshot's policy
    #[arg(long, value_name = "WAVES")]
    rollout: Option<Stages>,
    #[command(flatten)]
    limits: Limits,
}

#[derive(clap::Args)]
struct Limits {
    /// How long each wave must stay healthy [default: 30s]
    #[arg(long, value_name = "DURATION")]
    bake: Option<Span>,
    /// How long a proxy of a wave may be silent [default: the bake time, within 20s and 2m]
    #[arg(long, value_name = "DURATION")]
    patience: Option<Span>,
    /// The share of the proxies reached so far that may fail without ending the rollout [default: 0%]
    #[arg(long, value_name = "SHARE")]
    tolerate: Option<Share>,
}

impl Staging {
    pub fn is_given(&self) -> bool {
        let Limits { bake, patience, tolerate } = self.limits;
        self.rollout.is_some() || bake.is_some() || patience.is_some() || tolerate.is_some()
    }

    pub fn query(&self, request: Request) -> Request {
        let Limits { bake, patience, tolerate } = self.limits;
        let request = request.query("rollout", self.rollout.as_ref()).query("bake", bake);
        request.query("patience", patience).query("tolerate", tolerate)
    }
}

#[derive(clap::Args)]
pub struct Rollout {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show a snapshot's latest rollout, or list those of all
    #[command(mut_args(reword(
        "wait",
        "Return only when it has ended; exits 1 unless it completed"
    )))]
    #[command(mut_args(reword("timeout", "How long --wait waits [default: no limit]")))]
    Status {
        #[command(flatten)]
        target: Target,
        #[command(flatten)]
        wait: Wait,
        /// Read what the replica has, which works without a quorum but may be out of date
        #[arg(long, conflicts_with = "wait")]
        stale: bool,
    },
    /// Open no further wave; those that are open are still judged
    Pause(Steer),
    /// Let a paused rollout go on
    Resume(Steer),
    /// Give the version to all proxies now
    Promote {
        #[command(flatten)]
        steer: Steer,
        /// Pass only the current wave, and go on with the next
        #[arg(long)]
        next: bool,
    },
    /// Return the proxies to the last good version
    Abort(Steer),
    /// Show, set or remove the waves that a snapshot's versions get by default
    Policy(Policy),
}

#[derive(clap::Args)]
struct Policy {
    #[command(flatten)]
    target: Target,
    /// Set these waves, such as 1,25%,100%
    #[arg(long, value_name = "WAVES")]
    waves: Option<Waves>,
    #[command(flatten)]
    limits: Limits,
    /// Remove the policy
    #[arg(long, conflicts_with_all = ["waves", "bake", "patience", "tolerate"])]
    remove: bool,
    #[command(flatten)]
    attribution: Attribution,
}

#[derive(clap::Args)]
struct Steer {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    attribution: Attribution,
    /// Act only if the rollout is still that of this version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    /// Act only if this is still the latest open wave; 0 before the first
    #[arg(long, value_name = "N")]
    if_wave: Option<usize>,
}

impl Steer {
    /// For `--if-wave`: the revision at which the rollout was seen in that wave, which the write is then held to.
    async fn revision(&self, client: &Client) -> Result<Option<u64>, Failure> {
        let Some(wave) = self.if_wave else { return Ok(None) };
        let name = self.target.required()?;
        let rollout = client.send(&Request::get(&["snapshots", name, "rollout"])).await?;
        match number(&rollout["wave"]) {
            open if open == wave => Ok(Some(number(&rollout["revision"]) as u64)),
            open => Err(Failure::negative(format!(
                "the rollout of {name:?} is at wave {open}, not {wave}"
            ))),
        }
    }
}

impl Rollout {
    pub async fn run(self) -> Outcome {
        let (client, output) = (self.connection.client()?, self.output);
        let (steer, verb, next) = match &self.action {
            Action::Status { target, wait, stale } => {
                let Some(terms) = wait.terms() else {
                    return status(&client, target.name(), *stale, output).await;
                };
                let name = target.required()?;
                let rollout = follow(&client, name, None, terms.limit).await?;
                output.report(&rollout, |page| show(page, &rollout))?;
                conclude(&rollout, false)?;
                let terms = afterwards(&rollout, terms);
                let delivery = delivery::follow(&client, name, &rollout["revision"], terms).await?;
                return confirm(&rollout, &delivery, terms);
            }
            Action::Policy(flags) => return policy(&client, flags, output).await,
            Action::Pause(steer) => (steer, "pause", false),
            Action::Resume(steer) => (steer, "resume", false),
            Action::Promote { steer, next } => (steer, "promote", *next),
            Action::Abort(steer) => (steer, "abort", false),
        };
        let path = ["snapshots", steer.target.required()?, "rollout", verb];
        let request = steer.attribution.query(Request::write(Method::POST, &path, ""));
        let request = request.switch("next", next).if_match(steer.if_version);
        let request = request.query("if_revision", steer.revision(&client).await?);
        let rollout = client.send(&request).await?;
        output.report(&rollout, |page| show(page, &rollout))?;
        Ok(Exit::Done)
    }
}

async fn status(client: &Client, name: Option<&str>, stale: bool, output: Output) -> Outcome {
    if let Some(name) = name {
        let request = Request::get(&["snapshots", name, "rollout"]).switch("stale", stale);
        let rollout = client.send(&request).await?;
        output.report(&rollout, |page| show(page, &rollout))?;
        return Ok(Exit::Done);
    }
    let list =
        client.list(Request::get(&["rollouts"]).switch("stale", stale), "rollouts", None).await?;
    let row = |it: &Value| {
        let [name, version, state, reason] =
            ["name", "version", "state", "reason"].map(|field| cell(&it[field]));
        let wave = format!("{}/{}", it["wave"], items(&it["waves"]).len());
        [name, version, state, wave, time(&it["started"]), reason]
    };
    output.report(&list, |page| match items(&list["rollouts"]) {
        [] => term::note("No rollouts yet; `chancery apply --rollout 1,25%,100%` starts one"),
        all => table(
            page,
            ["NAME", "VERSION", "STATE", "WAVE", "STARTED", "REASON"],
            all.iter().map(row),
        ),
    })?;
    Ok(Exit::Done)
}

async fn policy(client: &Client, flags: &Policy, output: Output) -> Outcome {
    let Policy { target, waves, limits, remove, attribution } = flags;
    let (name, &Limits { bake, patience, tolerate }) = (target.required()?, limits);
    let path = ["snapshots", name, "rollout", "policy"];
    let request = match waves {
        _ if *remove => attribution.query(Request::delete(&path)),
        Some(waves) => {
            let body =
                json!({"waves": waves, "bake": bake, "patience": patience, "tolerate": tolerate});
            attribution.query(Request::write(Method::PUT, &path, body.to_string()))
        }
        None if bake.or(patience).is_some() || tolerate.is_some() => {
            return Err(Failure::usage("a policy is set as a whole, so --waves is required"));
        }
        None => Request::get(&path),
    };
    let reply = client.send(&request).await?;
    output.report(&reply, |page| match remove {
        true => page.line(&format!("New versions of {name} go to all proxies at once")),
        false => page.line(&format!("New versions of {name} go out in {}", describe(&reply))),
    })?;
    Ok(Exit::Done)
}

fn describe(policy: &Value) -> String {
    let waves = items(&policy["waves"]).iter().map(cell).collect::<Vec<_>>().join(",");
    let [bake, patience, tolerate] = ["bake", "patience", "tolerate"].map(|it| cell(&policy[it]));
    format!("waves {waves} (bake {bake}, patience {patience}, tolerate {tolerate})")
}

fn show(page: &mut Page, rollout: &Value) {
    let [name, version, state, good] =
        ["name", "version", "state", "last_good_version"].map(|it| cell(&rollout[it]));
    page.line(&format!(
        "Rollout of version {version} of {name}: {state}; the last good version was {good}"
    ));
    let row = |(index, wave): (usize, &Value)| {
        let [size, state, proxies] = ["wave", "state", "proxies"].map(|it| cell(&wave[it]));
        let [successes, errors] = ["successes", "errors"].map(|it| cell(&wave["traffic"][it]));
        let accepted = match &wave["accepted"] {
            Value::Null if state == "delivering" => "unknown".to_owned(),
            _ if proxies.is_empty() => String::new(),
            known => cell(known),
        };
        let mut ids: Vec<_> = items(&wave["sample"]).iter().take(3).map(cell).collect();
        ids.extend((number(&wave["proxies"]) > ids.len()).then(|| "...".to_owned()));
        [(index + 1).to_string(), size, state, proxies, accepted, successes, errors, ids.join(",")]
    };
    let header = ["WAVE", "SIZE", "STATE", "PROXIES", "ACCEPTED", "SUCCESSES", "ERRORS", "IDS"];
    table(page, header, items(&rollout["waves"]).iter().enumerate().map(row));
    waiting(rollout).into_iter().for_each(|line| page.line(&line));
    for (label, field) in
        [("Reason", "reason"), ("Error", "error"), ("Undone by version", "undo_version")]
    {
        if !rollout[field].is_null() {
            page.line(&format!("{label}: {}", cell(&rollout[field]).trim_end()));
        }
    }
}

fn waiting(rollout: &Value) -> Option<String> {
    let what = rollout["waiting_for"].as_str()?;
    Some(match number(&rollout["bake_remaining_ms"]).div_ceil(1000) {
        0 => format!("Waiting for {what}"),
        seconds => format!("Waiting for {what} ({seconds}s of bake time left)"),
    })
}

/// What to tell the writer of a version that is being rolled out.
pub fn announce(reply: &Value) -> Option<String> {
    if reply["staged"] == true && reply["dry_run"] == true {
        return Some("It would go out in waves".to_owned());
    }
    let rollout = &reply["rollout"];
    let name = shell_word(rollout["name"].as_str().filter(|_| is_active(rollout))?);
    Some(format!(
        "It goes out in {}; see `chancery rollout status {name}`",
        describe(&rollout["policy"])
    ))
}

/// `--wait` for a write whose version is being rolled out.
pub async fn wait(
    client: &Client,
    name: &str,
    mut reply: Value,
    terms: Terms,
    output: Output,
) -> Outcome {
    let rollout = match follow(client, name, reply["version"].as_u64(), terms.limit).await {
        Ok(rollout) => rollout,
        Err(failure) => return output.report(&reply, |_| {}).and(Err(failure)),
    };
    let terms = afterwards(&rollout, terms);
    let delivery = delivery::follow(client, name, &reply["revision"], terms).await;
    reply["rollout"] = rollout.clone();
    reply["delivery"] = delivery.as_ref().ok().cloned().unwrap_or_default();
    output.report(&reply, |_| {})?;
    conclude(&rollout, output.is_table())?;
    confirm(&rollout, &delivery?, terms)
}

/// Whether it has completed, and its policy lets no proxy go without the version.
fn is_for_all(rollout: &Value) -> bool {
    rollout["state"] == "completed" && rollout["policy"]["tolerate"] == "0%"
}

/// A rollout that was promoted has completed before its proxies have the version.
fn afterwards(rollout: &Value, terms: Terms) -> Terms {
    if is_for_all(rollout) { terms } else { terms.at_once() }
}

/// The ending that delivery makes of a completed rollout.
fn confirm(rollout: &Value, delivery: &Value, terms: Terms) -> Outcome {
    let judge = if is_for_all(rollout) { delivery::conclude } else { delivery::enough };
    judge(delivery, terms, false)
}

fn is_active(rollout: &Value) -> bool {
    rollout["state"] == "running" || rollout["state"] == "paused"
}

/// Polls until the rollout (by default the latest) has ended or the time is up, and returns its last state.
pub async fn follow(
    client: &Client,
    name: &str,
    mut version: Option<u64>,
    timeout: Option<Duration>,
) -> Result<Value, Failure> {
    let (deadline, mut progress) = (timeout.map(|it| Instant::now() + it), Progress::default());
    loop {
        let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        match client.send(&Request::get(&["snapshots", name, "rollout"])).await {
            Ok(rollout) => {
                let found = number(&rollout["version"]) as u64;
                // A version that no proxy had yet may have given its place to a later one.
                if *version.get_or_insert(found) <= number(&rollout["last_good_version"]) as u64 {
                    let message = "the rollout has ended, and another has begun";
                    let hint = format!(
                        "`chancery history {}` shows whether it was undone",
                        shell_word(name)
                    );
                    return Err(Failure::new(Exit::Negative, message).hint(hint));
                }
                if !is_active(&rollout) || is_late {
                    return Ok(rollout);
                }
                if let Some(what) = rollout["waiting_for"].as_str() {
                    progress.show(format!("Waiting for {what}"));
                }
            }
            Err(failure) => {
                let message = format!("the state of the rollout is not known: {}", failure.message);
                return Err(if version.is_some() {
                    Failure { message, ..failure }
                } else {
                    failure
                });
            }
        }
        tokio::time::sleep(POLL).await;
    }
}

/// Turns the last state into the command's ending. `speak` is false when stdout has shown the state.
pub fn conclude(rollout: &Value, speak: bool) -> Outcome {
    let [version, state, reason] = ["version", "state", "reason"].map(|it| cell(&rollout[it]));
    if is_active(rollout) {
        let message = format!("the rollout of version {version} is still {state}");
        return Err(Failure::new(Exit::Unreachable, message).details(waiting(rollout)));
    }
    if state != "completed" {
        let message = format!("the rollout of version {version} was {state}: {reason}");
        let error = rollout["error"].as_str().map(|error| error.trim_end().to_owned());
        return Err(Failure::negative(message).details(error));
    }
    if speak {
        term::say(&format!("The rollout of version {version} is completed"))?;
    }
    Ok(Exit::Done)
}
