//! `apply`.

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::snapshots::SnapshotWriteParams;

use super::write;
use crate::commands::manifests;
use crate::failure::Outcome;
use crate::flags::input::InputFlags;
use crate::flags::write::WriteFlags;
use crate::values;

#[derive(clap::Args)]
pub struct Apply {
    /// A file, a directory of .yaml, .yml and .json files, or - for stdin; all together form one snapshot, or are manifests
    #[arg(short, long, value_name = "FILE|DIR|-", required = true)]
    file: Vec<PathBuf>,
    /// The snapshot to write [default: the input's `name`, else its `node.cluster`, else its `node.id`]
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
    /// A cluster that the proxies' own bootstrap defines, so that naming it is no error
    #[arg(long, value_name = "NAME")]
    external_cluster: Vec<String>,
    #[command(flatten)]
    input: InputFlags,
    #[command(flatten)]
    write: WriteFlags,
}

impl Apply {
    pub async fn run(self) -> Outcome {
        let (client, input) = (self.write.api.client()?, self.input.read(&self.file)?);
        if self.input.holds_manifests(&input, self.snapshot.as_deref(), &self.external_cluster)? {
            return manifests::write::apply(&client, &input, &self.input, &self.write).await;
        }
        let name = self.snapshot.map_or_else(|| input.snapshot_name(), Ok)?;
        let params = SnapshotWriteParams {
            external_cluster: self.external_cluster,
            file: input.file_starts()?,
            ..self.write.snapshot_params()
        };
        let request =
            |body| routes::put_snapshot(&name, &params, body).if_match(self.write.if_version);
        let reply = input.upload(&client, request, |written| &mut written.warnings).await?;
        write::finish(&client, &self.write, &name, reply).await
    }
}
