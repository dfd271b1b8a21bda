//! `get`, `history` and `delete`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use chancery_proto::Kind;
use serde_json::Value;

use crate::args::{Target, reword};
use crate::client::{Connection, Request};
use crate::commands::manifests::get::{Which, could_be_kind};
use crate::commands::manifests::{self, ONLY_FOR_MANIFESTS, Reading, refuse_flags};
use crate::commands::snapshots::apply::Write;
use crate::failure::{Exit, Outcome};
use crate::flags::values;
use crate::output::{Output, cell, items, short_hash, table, time};
use crate::term::{self, Page};

const NAME_OR_KIND: &str = "A snapshot's name, or a kind of manifest such as httproute";

#[derive(clap::Args)]
#[command(mut_args(reword("positional_name", NAME_OR_KIND)))]
pub struct Get {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    which: Which,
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
#[command(mut_args(reword("positional_name", NAME_OR_KIND)))]
#[command(mut_args(reword(
    "force",
    "Delete a snapshot that proxies get, or manifests that a guard would keep"
)))]
pub struct Delete {
    #[command(flatten)]
    target: Target,
    /// With a kind of manifest as the first argument: the object, as NAME or NAMESPACE/NAME
    #[arg(value_name = "OBJECT", value_parser = values::name)]
    object: Option<String>,
    /// Delete the manifests that these hold: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE|DIR|-", conflicts_with_all = ["positional_name", "snapshot"])]
    file: Vec<PathBuf>,
    #[command(flatten)]
    reading: Reading,
    /// Keep nothing of the snapshot to undelete; this also works on one that is deleted already
    #[arg(long, conflicts_with_all = ["file", "object"])]
    purge: bool,
    #[command(flatten)]
    write: Write,
}

impl Get {
    pub async fn run(self) -> Outcome {
        let qualify = |it: Request| it.switch("stale", self.stale).switch("reveal", self.reveal);
        let (client, word) = (self.connection.client()?, self.target.argument());
        if self.which.is_given() {
            refuse_flags([("--version", self.version.is_some())], "is only for snapshots")?;
            return self.which.show(&client, word, qualify, self.output, None).await;
        }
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
        // A snapshot may well be called `gateway`, so it comes before the kind of that name.
        let could_be_kind = word.is_some_and(could_be_kind) && self.version.is_none();
        let snapshot = match client.send(&qualify(request)).await {
            Err(failure)
                if could_be_kind && (failure.is("not-found") || failure.is("forbidden")) =>
            {
                let if_none = failure.is("not-found").then_some(failure);
                return self.which.show(&client, word, qualify, self.output, if_none).await;
            }
            snapshot => snapshot?,
        };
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
                    let [name, version, resources, author] =
                        ["name", "version", "resources", "author"].map(|field| cell(&row[field]));
                    [
                        name,
                        version,
                        resources,
                        short_hash(&row["hash"]),
                        time(&row["time"]),
                        author,
                        message(row),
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
                message(row),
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
        let Delete { target, object, file, reading, purge, write } = &self;
        if !file.is_empty() {
            return manifests::write::delete_files(&reading.input(file)?, reading, write).await;
        }
        let name = target.required()?;
        if let Some(object) = object {
            return manifests::write::delete(name, object, &reading.namespace, write).await;
        }
        refuse_flags(write.beyond_deletion(), ONLY_FOR_MANIFESTS)?;
        refuse_flags(reading.flags(), ONLY_FOR_MANIFESTS)?;
        let request = Request::delete(&["snapshots", name]).if_match(write.if_version);
        let request = request.switch("force", write.force).switch("purge", *purge);
        let reply = write.connection.client()?.send(&request).await?;
        write.output.report(&reply, |page| page.line(&format!("Snapshot {name} is deleted")))?;
        if write.output.is_table() {
            term::note(&match &reply["kept_until"] {
                Value::Null => "It cannot be undeleted".to_owned(),
                until => format!(
                    "`chancery undelete {}` brings it back until {}",
                    values::shell_word(name),
                    time(until)
                ),
            });
        }
        Ok(Exit::Done)
    }
}

/// A version's message, behind the mark of a rejected one.
fn message(version: &Value) -> String {
    let message = cell(&version["message"]);
    match &version["rejected"]["proxy"] {
        Value::Null => message,
        proxy => format!("[rejected by {}] {message}", cell(proxy)).trim_end().to_owned(),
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
