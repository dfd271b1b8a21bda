//! `audit`.

use std::num::NonZeroUsize;

use serde_json::Value;

use crate::client::{Connection, Request};
use crate::failure::{Exit, Outcome};
use crate::output::{Output, cell, items, table, time};
use crate::term;

#[derive(clap::Args)]
pub struct Audit {
    /// Only changes of this snapshot and its own endpoints
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Only changes made with the token of this name
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Only changes of snapshots and descriptors, of live endpoints, or of tokens and members
    #[arg(long, value_parser = ["configuration", "endpoints", "administration"])]
    trail: Option<String>,
    /// Show only the newest N changes
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    /// Read what the replica has, which works without a quorum but may be out of date
    #[arg(long)]
    stale: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Audit {
    pub async fn run(self) -> Outcome {
        let request = Request::get(&["audit"])
            .query("snapshot", self.snapshot)
            .query("identity", self.identity)
            .query("trail", self.trail)
            .switch("stale", self.stale);
        let list = self
            .connection
            .client()?
            .list(request, "entries", self.last.map(NonZeroUsize::get))
            .await?;
        let header =
            ["REVISION", "TIME", "WHO", "ACTION", "SNAPSHOT", "NAME", "VERSION", "MESSAGE"];
        self.output.report(&list, |page| match items(&list["entries"]) {
            [] => term::note("No change is on record"),
            entries => table(page, header, entries.iter().map(row)),
        })?;
        Ok(Exit::Done)
    }
}

fn row(entry: &Value) -> [String; 8] {
    let [revision, identity, action, snapshot, name, version, message] =
        ["revision", "identity", "action", "snapshot", "name", "version", "message"]
            .map(|field| cell(&entry[field]));
    // The brackets tell a name that anyone could have claimed from one that a token proved.
    let who = entry["author"].as_str().map_or(identity, |claimed| format!("({claimed})"));
    [revision, time(&entry["time"]), who, action, snapshot, name, version, message]
}
