//! `cluster` and `member`.

use chancery_api::client::{Error, Reply, routes};
use chancery_api::cluster::{
    Cluster, ClusterChanged, ClusterSettings, Member, NewLeader, NewMember, Region,
};
use itertools::Itertools;
use serde_json::json;

use super::freeze;
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::api::{ApiCommand, ApiFlags};
use crate::output::table::{optional, table};
use crate::term::{self, Page, count};
use crate::values::{self, HostPort, shell_quote};

pub async fn show(api: ApiFlags) -> Outcome {
    let cluster = api.client()?.send(&routes::get_cluster()).await?;
    api.output.report(&cluster.json, |page| member_table(page, &cluster.members))?;
    // The summary goes to stderr, so that scripts find only the table on stdout.
    if api.output.is_table() {
        summary(&cluster).iter().for_each(|line| term::note(line));
    }
    term::warn_all(&cluster.warnings);
    Ok(Exit::Done)
}

/// Leaves out the lines that a warning repeats.
fn summary(cluster: &Cluster) -> Vec<String> {
    let describe = |region: &Region| {
        let learners = match region.learners {
            0 => String::new(),
            learners => format!(", {}", count(learners, "learner")),
        };
        let is_preferred = cluster.preferred_region.as_ref() == Some(&region.name);
        let preferred = if is_preferred { ", preferred" } else { "" };
        let name = if region.name.is_empty() { "-" } else { &region.name };
        format!("{name} ({}{learners}{preferred})", count(region.voters, "voter"))
    };
    let regions = cluster.regions.iter().map(describe).join(", ");
    let verdict = match &cluster.region_weakness {
        None => "The layout survives losing any one region".to_owned(),
        Some(why) => format!("The layout does not survive losing a region: {why}"),
    };
    let mut lines = vec![format!("Regions: {regions}"), verdict];
    if cluster.freeze.is_some() {
        lines.push(freeze::status(cluster.freeze.as_ref()));
    }
    lines.retain(|line| !cluster.warnings.iter().any(|warning| warning.eq_ignore_ascii_case(line)));
    lines
}

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the members; works without a quorum
    List,
    /// Add a member that has not started yet, and will join under this name; `serve --join` alone also adds one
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
    /// Keep the leader in a region, while a healthy voter is there
    PreferRegion {
        /// A region, as the members' --region gives it
        #[arg(value_parser = values::name, required_unless_present = "none")]
        region: Option<String>,
        /// Prefer no region
        #[arg(long, conflicts_with = "region")]
        none: bool,
    },
}

pub async fn member(ApiCommand { action, api }: ApiCommand<Action>) -> Outcome {
    let (client, output) = (api.client()?, api.output);
    // The report reads "SUBJECT is now STATE".
    let (request, subject, state) = match &action {
        Action::List => {
            let list = client.send(&routes::list_members()).await?;
            return output.report(&list.json, |page| member_table(page, &list.members));
        }
        Action::Add { name, peer_addr, learner } => {
            let (peer_addr, learner) = (peer_addr.to_string(), *learner);
            let member = NewMember { name: name.clone(), peer_addr, learner };
            (routes::add_member(&member), format!("Member {name}"), "added")
        }
        Action::Promote { name } => {
            (routes::promote_member(name), format!("Member {name}"), "a voter")
        }
        Action::Remove { name } => {
            (routes::remove_member(name), format!("Member {name}"), "removed")
        }
        Action::Lead { name } => {
            let request = routes::move_leader(&NewLeader { name: name.clone() });
            (request, "The leader".to_owned(), name.as_deref().unwrap_or("another"))
        }
        Action::PreferRegion { region, .. } => {
            let request =
                routes::patch_cluster(&ClusterSettings { preferred_region: region.clone() });
            (request, "The preferred region".to_owned(), region.as_deref().unwrap_or("none"))
        }
    };
    let reply = match client.send(&request).await {
        Err(error) if error.code() == Some("not-found") => not_found(&action, error)?,
        reply => reply?,
    };
    term::warn_all(&reply.warnings);
    let state = reply.leader.as_deref().unwrap_or(state);
    let when = if reply.changed { "now" } else { "already" };
    output.sentence(&reply.json, &format!("{subject} is {when} {state}"))?;
    if let Action::Add { name, peer_addr, learner } = &action
        && let Ok(list) = client.send(&routes::list_members()).await
    {
        let voters = list.members.iter().filter(|member| member.voter);
        let peers = voters.map(|member| &member.peer_addr).join(",");
        let (name, learner) = (shell_quote(name), if *learner { " --learner" } else { "" });
        term::note(&format!(
            "Start it, in an empty folder: chancery serve --name {name} --data-dir DIR {} --join {}{learner}",
            peer_addr.serve_flags(),
            shell_quote(&peers),
        ));
    }
    Ok(Exit::Done)
}

/// A removal that finds no member has succeeded if an earlier try of it went unanswered.
fn not_found(action: &Action, error: Error) -> Result<Reply<ClusterChanged>, Failure> {
    match (action, &error) {
        (Action::Remove { .. }, Error::Refused { after_doubt: true, .. }) => {
            let body = ClusterChanged { changed: true, leader: None, warnings: Vec::new() };
            Ok(Reply { json: json!(body), body })
        }
        _ => Err(Failure::from(error).hint("`chancery member list` lists them")),
    }
}

fn member_table(page: &mut Page, members: &[Member]) {
    let row = |member: &Member| {
        let disk = match (member.disk_full, member.reachable) {
            (true, _) => "full",
            (false, true) => "ok",
            (false, false) => "",
        };
        [
            member.name.clone(),
            member.role.to_string(),
            member.region.clone(),
            member.peer_addr.clone(),
            optional(member.applied),
            if member.voter { "yes" } else { "no" }.to_owned(),
            optional(member.streams),
            disk.to_owned(),
            optional(member.release.as_ref()),
        ]
    };
    let header =
        ["NAME", "ROLE", "REGION", "PEER", "APPLIED", "VOTER", "STREAMS", "DISK", "RELEASE"];
    table(page, header, members.iter().map(row));
}
