//! `delete`.

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::snapshots::SnapshotDeleteParams;

use crate::commands::manifests;
use crate::failure::{Exit, Outcome};
use crate::flags::input::InputFlags;
use crate::flags::override_help;
use crate::flags::target::{NAME_OR_KIND_HELP, SnapshotArg};
use crate::flags::write::WriteFlags;
use crate::output::table::time;
use crate::{term, values};

#[derive(clap::Args)]
#[command(mut_args(override_help("positional_name", NAME_OR_KIND_HELP)))]
#[command(mut_args(override_help(
    "force",
    "Delete a snapshot that proxies get, or manifests that a guard would keep"
)))]
pub struct Delete {
    #[command(flatten)]
    target: SnapshotArg,
    /// With a kind of manifest as the first argument: the object, as NAME or NAMESPACE/NAME
    #[arg(value_name = "OBJECT", value_parser = values::name)]
    object: Option<String>,
    /// Delete the manifests that these hold: a file, a directory, or - for stdin
    #[arg(short, long, value_name = "FILE|DIR|-", conflicts_with_all = ["positional_name", "snapshot"])]
    file: Vec<PathBuf>,
    #[command(flatten)]
    input: InputFlags,
    /// Keep nothing of the snapshot to undelete; this also works on one that is deleted already
    #[arg(long, conflicts_with_all = ["file", "object"])]
    purge: bool,
    #[command(flatten)]
    write: WriteFlags,
}

impl Delete {
    pub async fn run(self) -> Outcome {
        let Delete { target, object, file, input, purge, write } = &self;
        if !file.is_empty() {
            return manifests::write::delete_files(&input.read(file)?, input, write).await;
        }
        let name = target.required()?;
        if let Some(object) = object {
            return manifests::write::delete(name, object, input.namespace.as_deref(), write).await;
        }
        write.check_for_snapshot_deletion()?;
        input.refuse_manifest_flags()?;
        let params = SnapshotDeleteParams { force: write.force, purge: *purge };
        let request = routes::delete_snapshot(name, &params).if_match(write.if_version);
        let reply = write.api.client()?.send(&request).await?;
        write.api.output.sentence(&reply.json, &format!("Snapshot {name} is deleted"))?;
        if write.api.output.is_table() {
            term::note(&match &reply.kept_until {
                None => "It cannot be undeleted".to_owned(),
                Some(until) => format!(
                    "`chancery undelete {}` brings it back until {}",
                    values::shell_quote(name),
                    time(until)
                ),
            });
        }
        Ok(Exit::Done)
    }
}
