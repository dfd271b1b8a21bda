//! `cluster`.

use chancery_api::client::routes;
use chancery_api::cluster::{self, Region};

use super::freeze;
use super::member::member_table;
use crate::failure::{Exit, Outcome};
use crate::flags::connection::ConnectionFlags;
use crate::output::Output;
use crate::term::{self, count};

#[derive(clap::Args)]
pub struct Cluster {
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Cluster {
    pub async fn run(self) -> Outcome {
        let cluster = self.connection.client()?.send(&routes::get_cluster()).await?;
        self.output.report(&cluster.json, |page| member_table(page, &cluster.members))?;
        // The summary goes to stderr, so that scripts find only the table on stdout.
        if self.output.is_table() {
            summary(&cluster).iter().for_each(|line| term::note(line));
        }
        term::warn_all(&cluster.warnings);
        Ok(Exit::Done)
    }
}

/// Leaves out the lines that a warning repeats.
fn summary(cluster: &cluster::Cluster) -> Vec<String> {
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
    let regions: Vec<_> = cluster.regions.iter().map(describe).collect();
    let verdict = match &cluster.region_weakness {
        None => "The layout survives losing any one region".to_owned(),
        Some(why) => format!("The layout does not survive losing a region: {why}"),
    };
    let mut lines = vec![format!("Regions: {}", regions.join(", ")), verdict];
    if cluster.freeze.is_some() {
        lines.push(freeze::status(cluster.freeze.as_ref()));
    }
    lines.retain(|line| !cluster.warnings.iter().any(|warning| warning.eq_ignore_ascii_case(line)));
    lines
}
