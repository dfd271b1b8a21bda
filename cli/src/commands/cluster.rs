//! `cluster` and `member`.

use reqwest::Method;
use serde_json::{Value, json};

use crate::client::{Client, Connection, Request};
use crate::commands::freeze;
use crate::commands::snapshots::apply;
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values::{self, HostPort, shell_word};
use crate::output::{Output, cell, items, number, table};
use crate::term::{self, Page, count};

#[derive(clap::Args)]
pub struct Cluster {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct Member {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the members; works without a quorum
    List,
    /// Reserve a seat, which the replica that joins under this name takes; `serve --join` alone also adds one
    Add {
        /// The new member's name
        #[arg(value_parser = values::name)]
        name: String,
        /// Where the others are to reach it
        #[arg(long, value_name = "HOST:PORT")]
        peer_addr: HostPort,
        /// Leave it without a vote, instead of promoting it once it has caught up
        #[arg(long)]
        learner: bool,
    },
    /// Give a learner a vote
    Promote {
        /// The learner's name
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Remove a member, which then stops
    Remove {
        /// The member's name
        #[arg(value_parser = values::name)]
        name: String,
    },
    /// Hand leadership to a voter
    Lead {
        /// The voter's name [default: any but the leader]
        #[arg(value_parser = values::name)]
        name: Option<String>,
    },
    /// Keep the leader in a region, while a voter there is fit to lead
    PreferRegion {
        /// A region, as the members' --region gives it
        #[arg(value_parser = values::name, required_unless_present = "none")]
        region: Option<String>,
        /// Prefer no region
        #[arg(long, conflicts_with = "region")]
        none: bool,
    },
}

impl Cluster {
    pub async fn run(self) -> Outcome {
        let cluster = self.connection.client()?.send(&Request::get(&["cluster"])).await?;
        self.output.report(&cluster, |page| member_table(page, &cluster))?;
        // Beside the table, so that what reads its rows finds nothing else.
        if self.output.is_table() {
            summary(&cluster).iter().for_each(|line| term::note(line));
        }
        apply::warnings(&cluster);
        Ok(Exit::Done)
    }
}

fn member_table(page: &mut Page, reply: &Value) {
    let row = |member: &Value| {
        let [name, role, region, peer, applied, streams, release] =
            ["name", "role", "region", "peer_addr", "applied", "streams", "release"]
                .map(|field| cell(&member[field]));
        let voter = if member["voter"] == true { "yes" } else { "no" };
        let disk = match member["disk_full"] == true {
            true => "full",
            false if member["reachable"] == true => "ok",
            false => "",
        };
        [name, role, region, peer, applied, voter.to_owned(), streams, disk.to_owned(), release]
    };
    let header =
        ["NAME", "ROLE", "REGION", "PEER", "APPLIED", "VOTER", "STREAMS", "DISK", "RELEASE"];
    table(page, header, items(&reply["members"]).iter().map(row));
}

fn summary(cluster: &Value) -> Vec<String> {
    let region = |region: &Value| {
        let learners = match number(&region["learners"]) {
            0 => String::new(),
            learners => format!(", {}", count(learners, "learner")),
        };
        let preferred =
            if region["name"] == cluster["preferred_region"] { ", preferred" } else { "" };
        let name = Some(cell(&region["name"])).filter(|name| !name.is_empty());
        let (name, voters) =
            (name.unwrap_or("-".to_owned()), count(number(&region["voters"]), "voter"));
        format!("{name} ({voters}{learners}{preferred})")
    };
    let regions: Vec<_> = items(&cluster["regions"]).iter().map(region).collect();
    let verdict = match cluster["region_weakness"].as_str() {
        None => "The layout survives losing any one region".to_owned(),
        Some(why) => format!("The layout does not survive losing a region: {why}"),
    };
    let is_warned_of = |line: &String| {
        items(&cluster["warnings"]).iter().any(|warning| cell(warning).eq_ignore_ascii_case(line))
    };
    let freeze = freeze::describe(&cluster["freeze"]).map(|it| format!("Configuration is {it}"));
    [format!("Regions: {}", regions.join(", ")), verdict]
        .into_iter()
        .chain(freeze)
        .filter(|it| !is_warned_of(it))
        .collect()
}

impl Member {
    pub async fn run(self) -> Outcome {
        let client = self.connection.client()?;
        let post =
            |path: &[&str], body: Value| Request::write(Method::POST, path, body.to_string());
        // The request, and the state of affairs after it.
        let (request, subject, state) = match &self.action {
            Action::List => {
                let list = client.send(&Request::get(&["members"])).await?;
                self.output.report(&list, |page| member_table(page, &list))?;
                return Ok(Exit::Done);
            }
            Action::Add { name, peer_addr, learner } => {
                let body =
                    json!({"name": name, "peer_addr": peer_addr.to_string(), "learner": learner});
                (post(&["members"], body), format!("Member {name}"), "added".to_owned())
            }
            Action::Promote { name } => (
                post(&["members", name, "promote"], json!({})),
                format!("Member {name}"),
                "a voter".to_owned(),
            ),
            Action::Remove { name } => (
                Request::delete(&["members", name]),
                format!("Member {name}"),
                "removed".to_owned(),
            ),
            Action::Lead { name } => (
                post(&["cluster", "leader"], json!({"name": name})),
                "The leader".to_owned(),
                name.clone().unwrap_or_default(),
            ),
            Action::PreferRegion { region, .. } => {
                let body = json!({"preferred_region": region}).to_string();
                let state = region.clone().unwrap_or("none".to_owned());
                (
                    Request::write(Method::PATCH, &["cluster"], body),
                    "The preferred region".to_owned(),
                    state,
                )
            }
        };
        let reply = match client.send(&request).await {
            // The try that went unanswered has removed it.
            Err(failure) if self.is_removal() && failure.after_doubt && failure.is("not-found") => {
                json!({"changed": true, "warnings": []})
            }
            Err(failure) if failure.is("not-found") => {
                return Err(failure.hint("`chancery member list` lists them"));
            }
            reply => reply?,
        };
        apply::warnings(&reply);
        let state =
            reply["leader"].as_str().unwrap_or(if state.is_empty() { "another" } else { &state });
        let when = if reply["changed"] == true { "now" } else { "already" };
        self.output.report(&reply, |page| page.line(&format!("{subject} is {when} {state}")))?;
        if let Action::Add { name, peer_addr, learner } = &self.action
            && let Ok(peers) = peers(&client).await
        {
            let (name, learner) = (shell_word(name), if *learner { " --learner" } else { "" });
            term::note(&format!(
                "Start it, in an empty folder: chancery serve --name {name} --data-dir DIR {} --join {}{learner}",
                peer_addr.serve_flags(),
                shell_word(&peers),
            ));
        }
        Ok(Exit::Done)
    }

    fn is_removal(&self) -> bool {
        matches!(self.action, Action::Remove { .. })
    }
}

/// The voters' peer addresses, as `--join` takes them.
async fn peers(client: &Client) -> Result<String, Failure> {
    let list = client.send(&Request::get(&["members"])).await?;
    let voters = items(&list["members"]).iter().filter(|member| member["voter"] == true);
    Ok(voters.map(|member| cell(&member["peer_addr"])).collect::<Vec<_>>().join(","))
}
