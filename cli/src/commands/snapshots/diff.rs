//! `diff`.

use std::path::PathBuf;

use chancery_api::client::{Client, routes};
use chancery_api::snapshots::{DiffParams, RejectedVersion, SnapshotWriteParams};

use super::write;
use crate::commands::manifests;
use crate::failure::{Exit, Failure, Outcome, Reason};
use crate::flags::api::ApiFlags;
use crate::flags::input::InputFlags;
use crate::flags::target::SnapshotArg;
use crate::output;
use crate::term::{self, Colour};

#[derive(clap::Args)]
pub struct Diff {
    #[command(flatten)]
    target: SnapshotArg,
    /// Compare the current version with these files, as `apply` would read them
    #[arg(short, long, value_name = "FILE|DIR|-", conflicts_with_all = ["from", "to"])]
    file: Vec<PathBuf>,
    /// A cluster that the proxies' own bootstrap defines, so that naming it is no error
    #[arg(long, value_name = "NAME")]
    external_cluster: Vec<String>,
    #[command(flatten)]
    input: InputFlags,
    /// The older version [default: the one before --to]
    #[arg(long, value_name = "VERSION")]
    from: Option<u64>,
    /// The newer version [default: the current one]
    #[arg(long, value_name = "VERSION")]
    to: Option<u64>,
    /// Show sensitive values, such as private keys; needs an admin token
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    api: ApiFlags,
}

impl Diff {
    pub async fn run(self) -> Outcome {
        let client = self.api.client()?;
        let differs = if self.file.is_empty() {
            self.compare_versions(&client).await?
        } else {
            self.compare_files(&client).await?
        };
        if differs {
            return Err(Failure::answer(Reason::Differs, "there are differences").quiet());
        }
        term::note("No differences");
        Ok(Exit::Done)
    }

    async fn compare_files(&self, client: &Client) -> Result<bool, Failure> {
        let input = self.input.read(&self.file)?;
        if self.input.holds_manifests(&input, self.target.name(), &self.external_cluster)? {
            return manifests::write::diff(
                client,
                &input,
                &self.input,
                self.reveal,
                self.api.output,
            )
            .await;
        }
        let name =
            self.target.name().map_or_else(|| input.snapshot_name(), |name| Ok(name.to_owned()))?;
        let params = SnapshotWriteParams {
            dry_run: true,
            // A guard would refuse even a dry run.
            force: true,
            reveal: self.reveal,
            external_cluster: self.external_cluster.clone(),
            ..SnapshotWriteParams::default()
        };
        let request = |body| routes::put_snapshot(&name, &params, body);
        let reply = input.upload(client, request, |written| &mut written.warnings).await?;
        term::warn_all(&reply.warnings);
        self.api.output.report_pending(&reply.json, |page| write::show_diff(page, &reply))?;
        Ok(reply.changed)
    }

    async fn compare_versions(&self, client: &Client) -> Result<bool, Failure> {
        let name = self.target.name().ok_or_else(|| {
            Failure::usage("nothing to compare")
                .hint("use `chancery diff -f FILE`, or `chancery diff NAME` for its last change")
        })?;
        let params = DiffParams { from: self.from, to: self.to, stale: false, reveal: self.reveal };
        let reply = client.send(&routes::diff_versions(name, &params)).await?;
        let differs = !reply.diff.is_empty();
        self.api.output.report_pending(&reply.json, |page| {
            if !differs {
                return;
            }
            page.line(&format!("Snapshot {name}, from version {} to {}", reply.from, reply.to));
            let sides = [(reply.from, &reply.from_rejected), (reply.to, &reply.to_rejected)];
            for (version, rejected) in sides {
                if let Some(RejectedVersion { proxy, message }) = rejected {
                    let line = format!("Version {version} was rejected by {proxy}: {message}");
                    page.coloured_line(line.trim_end(), Colour::Red);
                }
            }
            output::diff::show(page, &reply.diff, reply.proxies);
        })?;
        Ok(differs)
    }
}
