//! `audit`.

use std::num::NonZeroUsize;

use chancery_api::audit::{AuditEntry, AuditParams, Trail};
use chancery_api::client::routes;

use crate::failure::Outcome;
use crate::flags::api::{ApiFlags, StaleFlag};
use crate::output::table::{optional, time};
use crate::values;

#[derive(clap::Args)]
pub struct Audit {
    /// Only changes of this snapshot and its own endpoints
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Only changes made with the token of this name
    #[arg(long, value_name = "NAME")]
    identity: Option<String>,
    /// Only changes of snapshots and descriptors, of live endpoints, or of tokens and members
    #[arg(long, value_parser = values::one_of::<Trail>(&["configuration", "endpoints", "administration"]))]
    trail: Option<Trail>,
    /// Show only the newest N changes
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    #[command(flatten)]
    stale: StaleFlag,
    #[command(flatten)]
    api: ApiFlags,
}

impl Audit {
    pub async fn run(self) -> Outcome {
        let Audit { snapshot, identity, trail, last, stale: StaleFlag { stale }, api } = self;
        let params = AuditParams { snapshot, identity, trail, stale, ..AuditParams::default() };
        let list = api.client()?.list(&routes::list_audit(&params), last.map(usize::from)).await?;
        let header =
            ["REVISION", "TIME", "WHO", "ACTION", "SNAPSHOT", "NAME", "VERSION", "MESSAGE"];
        api.output.list(&list.json, header, list.entries.iter().map(row), "No change is on record")
    }
}

fn row(entry: &AuditEntry) -> [String; 8] {
    // The brackets tell a name that anyone could have claimed from one that a token proved.
    let claimed = entry.author.as_ref().map(|author| format!("({author})"));
    [
        entry.revision.to_string(),
        time(&entry.time),
        optional(claimed.as_ref().or(entry.identity.as_ref())),
        entry.action.clone(),
        optional(entry.snapshot.clone().or_else(|| synced(entry))),
        optional(entry.name.as_ref()),
        optional(entry.version),
        entry.message.clone(),
    ]
}

/// The first few names that a sync changed. `-o json` has the rest.
fn synced(entry: &AuditEntry) -> Option<String> {
    let mut names: Vec<_> =
        entry.changes.iter().take(3).map(|change| change.name.as_str()).collect();
    names.extend((entry.changes.len() > names.len()).then_some("..."));
    (!names.is_empty()).then(|| names.join(","))
}
