//! `rollback` and `undelete`, which write earlier content as a new version.

use chancery_api::client::routes;
use chancery_api::common::ListParams;
use chancery_api::snapshots;

use super::write;
use crate::failure::Outcome;
use crate::flags::override_help;
use crate::flags::target::SnapshotArg;
use crate::flags::write::WriteFlags;
use crate::output::table::time;

#[derive(clap::Args)]
#[command(mut_args(override_help(
    "force",
    "Write even if that removes the last listener or over half of the resources"
)))]
pub struct Rollback {
    #[command(flatten)]
    target: SnapshotArg,
    /// The version to return to [default: the latest before the current that no proxy rejected]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    #[command(flatten)]
    write: WriteFlags,
}

impl Rollback {
    pub async fn run(self) -> Outcome {
        let (client, name) = (self.write.api.client()?, self.target.required()?);
        let to = snapshots::Rollback { version: self.to };
        let request = routes::roll_back(name, &self.write.snapshot_params(), &to);
        let reply = client.send(&request.if_match(self.write.if_version)).await?;
        write::finish(&client, &self.write, name, reply).await
    }
}

#[derive(clap::Args)]
#[command(mut_args(override_help(
    "positional_name",
    "The deleted snapshot; without one, they are listed"
)))]
#[command(mut_args(override_help(
    "if_version",
    "Undelete only if it was deleted at this version"
)))]
#[command(mut_args(|arg| {
    let is_unused = ["force", "rollout", "bake", "patience", "tolerate"].contains(&arg.get_id().as_str());
    if is_unused { arg.hide(true) } else { arg }
}))]
pub struct Undelete {
    #[command(flatten)]
    target: SnapshotArg,
    #[command(flatten)]
    write: WriteFlags,
}

impl Undelete {
    pub async fn run(self) -> Outcome {
        let client = self.write.api.client()?;
        if let Some(name) = self.target.name() {
            let request = routes::undelete_snapshot(name, &self.write.snapshot_params());
            let reply = client.send(&request.if_match(self.write.if_version)).await?;
            return write::finish(&client, &self.write, name, reply).await;
        }
        let list =
            client.list(&routes::list_deleted_snapshots(&ListParams::default()), None).await?;
        let rows = list.snapshots.iter().map(|deleted| {
            let [at, until] = [&deleted.time, &deleted.kept_until].map(|at| time(at));
            [deleted.name.clone(), deleted.version.to_string(), at, until]
        });
        let header = ["NAME", "VERSION", "DELETED", "KEPT UNTIL"];
        self.write.api.output.list(&list.json, header, rows, "No deleted snapshot is kept")
    }
}
