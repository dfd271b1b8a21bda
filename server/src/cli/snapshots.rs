//! `get`, `history` and `delete`.

use std::num::NonZeroUsize;

use chancery_proto::Kind;
use serde_json::Value;

use super::args::Target;
use super::client::{Connection, Request};
use super::failure::{Exit, Outcome};
use super::output::{Output, cell, items, short_hash, table, time};
use super::term::{self, Page};

#[derive(clap::Args)]
pub struct Get {
    #[command(flatten)]
    target: Target,
    /// Print this version instead of the current one
    #[arg(long, value_name = "VERSION")]
    version: Option<u64>,
    /// Read what the replica has, which works without a quorum but may be out of date
    #[arg(long)]
    stale: bool,
    /// Show sensitive values, such as private keys; needs an admin token
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    target: Target,
    /// Show only the newest N versions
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

#[derive(clap::Args)]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// Delete only if this is still the current version
    #[arg(long, value_name = "VERSION")]
    if_version: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Get {
    pub async fn run(self) -> Outcome {
        let request = match (self.target.name(), self.version) {
            (None, None) => return self.list().await,
            (Some(name), None) => Request::get(&["snapshots", name]),
            (_, Some(version)) => Request::get(&[
                "snapshots",
                self.target.required()?,
                "versions",
                &version.to_string(),
            ]),
        };
        let request = request.switch("stale", self.stale).switch("reveal", self.reveal);
        let snapshot = self.connection.client()?.send(&request).await?;
        self.output.document(&snapshot, |page| resource_table(page, &snapshot))?;
        Ok(Exit::Done)
    }

    async fn list(&self) -> Outcome {
        let request = Request::get(&["snapshots"]).switch("stale", self.stale);
        let list = self.connection.client()?.list(request, "snapshots", None).await?;
        self.output.report(&list, |page| match items(&list["snapshots"]) {
            [] => term::note("No snapshots yet; `chancery apply -f FILE` writes one"),
            snapshots => table(
                page,
                ["NAME", "VERSION", "RESOURCES", "HASH", "TIME", "AUTHOR", "MESSAGE"],
                snapshots.iter().map(|row| {
                    let [name, version, resources, author, message] =
                        ["name", "version", "resources", "author", "message"]
                            .map(|field| cell(&row[field]));
                    [
                        name,
                        version,
                        resources,
                        short_hash(&row["hash"]),
                        time(&row["time"]),
                        author,
                        message,
                    ]
                }),
            ),
        })?;
        Ok(Exit::Done)
    }
}

impl History {
    pub async fn run(self) -> Outcome {
        let request = Request::get(&["snapshots", self.target.required()?, "versions"])
            .switch("stale", self.stale);
        let list = self
            .connection
            .client()?
            .list(request, "versions", self.last.map(NonZeroUsize::get))
            .await?;
        let rows = items(&list["versions"]).iter().map(|row| {
            [
                cell(&row["version"]),
                short_hash(&row["hash"]),
                time(&row["time"]),
                cell(&row["author"]),
                cell(&row["message"]),
            ]
        });
        self.output.report(&list, |page| {
            table(page, ["VERSION", "HASH", "TIME", "AUTHOR", "MESSAGE"], rows)
        })?;
        Ok(Exit::Done)
    }
}

impl Delete {
    pub async fn run(self) -> Outcome {
        let name = self.target.required()?;
        let request = Request::delete(&["snapshots", name]).if_match(self.if_version);
        let reply = self.connection.client()?.send(&request).await?;
        self.output.report(&reply, |page| page.line(&format!("Snapshot {name} is deleted")))?;
        Ok(Exit::Done)
    }
}

/// One row for each of a document's `resources`.
pub fn resource_table(page: &mut Page, document: &Value) {
    let row = |resource: &Value| {
        // A resource with a TTL is wrapped.
        let resource = resource.get("resource").unwrap_or(resource);
        let url = cell(&resource["@type"]);
        let kind = Kind::from_type_url(&url).map_or(url, |kind| kind.label().to_owned());
        [kind, cell(resource.get("cluster_name").unwrap_or(&resource["name"]))]
    };
    let mut rows: Vec<_> = items(&document["resources"]).iter().map(row).collect();
    rows.sort();
    table(page, ["TYPE", "NAME"], rows);
}
