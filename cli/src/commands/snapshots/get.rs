//! `get` and `history`.

use std::num::NonZeroUsize;

use chancery_api::client::{Client, routes};
use chancery_api::common::{DocumentParams, ListParams};
use chancery_api::snapshots::{
    ListedVersion, Origin, SnapshotReadParams, SnapshotSummary, Version,
};

use crate::commands::manifests::get::{ObjectFlags, could_be_kind};
use crate::failure::Outcome;
use crate::flags::api::ApiFlags;
use crate::flags::input::refuse_flag;
use crate::flags::override_help;
use crate::flags::target::{NAME_OR_KIND_HELP, SnapshotArg};
use crate::output::table::{resource_table, short_hash, table, time};

#[derive(clap::Args)]
#[command(mut_args(override_help("positional_name", NAME_OR_KIND_HELP)))]
pub struct Get {
    #[command(flatten)]
    target: SnapshotArg,
    #[command(flatten)]
    objects: ObjectFlags,
    /// Print this version instead of the current one
    #[arg(long, value_name = "VERSION")]
    version: Option<u64>,
    /// Read what the replica has, which works without a quorum but may be out of date
    #[arg(long)]
    stale: bool,
    /// Show sensitive values, such as private keys; needs an admin token
    #[arg(long)]
    reveal: bool,
    /// Print what is served, with layers and patches applied, and where each resource comes from
    #[arg(long)]
    resolved: bool,
    /// List the snapshots that use this layer
    #[arg(long, conflicts_with_all = ["version", "reveal", "resolved"])]
    users: bool,
    #[command(flatten)]
    api: ApiFlags,
}

impl Get {
    pub async fn run(self) -> Outcome {
        let params = DocumentParams { stale: self.stale, reveal: self.reveal };
        let (client, word) = (self.api.client()?, self.target.argument());
        if self.objects.is_given() {
            refuse_flag("--version", self.version.is_some(), "is only for snapshots")?;
            refuse_flag("--resolved", self.resolved, "is only for snapshots")?;
            refuse_flag("--users", self.users, "is only for layers")?;
            return self.objects.get(&client, word, &params, self.api.output, None).await;
        }
        if self.users || (self.target.name().is_none() && self.version.is_none() && !self.resolved)
        {
            return self.list(&client).await;
        }
        let read =
            SnapshotReadParams { stale: self.stale, reveal: self.reveal, resolved: self.resolved };
        let request = routes::get_snapshot(self.target.required()?, self.version, &read);
        // A snapshot may be called `gateway`, so the snapshot is tried before the kind of that name.
        let could_be_kind = word.is_some_and(could_be_kind) && self.version.is_none();
        let snapshot = match client.send(&request).await {
            Err(error)
                if could_be_kind && matches!(error.code(), Some("not-found" | "forbidden")) =>
            {
                let if_none = (error.code() == Some("not-found")).then(|| error.into());
                return self.objects.get(&client, word, &params, self.api.output, if_none).await;
            }
            snapshot => snapshot?,
        };
        self.api.output.document(&snapshot.json, |page| match &snapshot.origins {
            Some(origins) => table(
                page,
                ["TYPE", "NAME", "FROM", "PATCHED BY", "HOSTS FROM"],
                origins.iter().map(origin_row),
            ),
            None => resource_table(page, &snapshot.resources),
        })
    }

    async fn list(&self, client: &Client) -> Outcome {
        let params = ListParams { stale: self.stale, ..ListParams::default() };
        let (request, if_empty) = match self.users {
            true => (routes::list_users(self.target.required()?, &params), "No snapshot uses it"),
            false => (
                routes::list_snapshots(&params),
                "No snapshots yet; `chancery apply -f FILE` writes one",
            ),
        };
        let list = client.list(&request, None).await?;
        let header = ["NAME", "VERSION", "RESOURCES", "HASH", "TIME", "AUTHOR", "MESSAGE"];
        let row = |snapshot: &SnapshotSummary| {
            let [version, hash, time, author, message] = version_row(&snapshot.version);
            let (name, resources) = (snapshot.name.clone(), snapshot.resources.to_string());
            let message = if snapshot.layer {
                format!("[layer] {message}").trim_end().into()
            } else {
                message
            };
            [name, version, resources, hash, time, author, message]
        };
        self.api.output.list(&list.json, header, list.snapshots.iter().map(row), if_empty)
    }
}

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
    api: ApiFlags,
}

impl History {
    pub async fn run(self) -> Outcome {
        let params = ListParams { stale: self.stale, ..ListParams::default() };
        let request = routes::list_versions(self.target.required()?, &params);
        let list = self.api.client()?.list(&request, self.last.map(NonZeroUsize::get)).await?;
        let header = ["VERSION", "HASH", "TIME", "AUTHOR", "MESSAGE"];
        let rows = list.versions.iter().map(version_row);
        self.api.output.report(&list.json, |page| table(page, header, rows))
    }
}

fn version_row(listed: &ListedVersion) -> [String; 5] {
    let Version { version, hash, author, message, .. } = &listed.version;
    let message = match &listed.rejected {
        None => message.clone(),
        Some(rejected) => format!("[rejected by {}] {message}", rejected.proxy).trim_end().into(),
    };
    [version.to_string(), short_hash(hash), time(&listed.version.time), author.clone(), message]
}

fn origin_row(Origin { kind, name, from, patched_by, hosts_from }: &Origin) -> [String; 5] {
    [kind.clone(), name.clone(), from.clone(), patched_by.join(", "), hosts_from.join(", ")]
}
