//! `history`.

use std::num::NonZeroUsize;

use chancery_api::client::routes;
use chancery_api::common::ListParams;
use chancery_api::snapshots::ListedVersion;

use crate::failure::{Exit, Outcome};
use crate::flags::connection::ConnectionFlags;
use crate::flags::snapshot::SnapshotArg;
use crate::output::Output;
use crate::output::table::{short_hash, table, time};

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    target: SnapshotArg,
    /// Show only the newest N versions
    #[arg(long, value_name = "N")]
    last: Option<NonZeroUsize>,
    /// Read what the replica has, which works without a quorum but may be out of date
    #[arg(long)]
    stale: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl History {
    pub async fn run(self) -> Outcome {
        let params = ListParams { stale: self.stale, ..ListParams::default() };
        let request = routes::list_versions(self.target.required()?, &params);
        let list =
            self.connection.client()?.list(&request, self.last.map(NonZeroUsize::get)).await?;
        let header = ["VERSION", "HASH", "TIME", "AUTHOR", "MESSAGE"];
        self.output.report(&list.json, |page| {
            table(page, header, list.versions.iter().map(version_row))
        })?;
        Ok(Exit::Done)
    }
}

pub fn version_row(ListedVersion { version, rejected }: &ListedVersion) -> [String; 5] {
    let message = match rejected {
        None => version.message.clone(),
        Some(rejected) => {
            format!("[rejected by {}] {}", rejected.proxy, version.message).trim_end().to_owned()
        }
    };
    [
        version.version.to_string(),
        short_hash(&version.hash),
        time(&version.time),
        version.author.clone(),
        message,
    ]
}
