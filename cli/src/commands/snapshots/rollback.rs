//! `rollback`.

use chancery_api::client::routes;
use chancery_api::snapshots;

use super::write;
use crate::failure::Outcome;
use crate::flags::override_help;
use crate::flags::snapshot::SnapshotArg;
use crate::flags::write::WriteFlags;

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
        let (client, name) = (self.write.connection.client()?, self.target.required()?);
        let to = snapshots::Rollback { version: self.to };
        let request = routes::roll_back(name, &self.write.snapshot_params(), &to);
        let reply = client.send(&request.if_match(self.write.if_version)).await?;
        write::finish(&client, &self.write, name, reply).await
    }
}
