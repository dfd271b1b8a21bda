//! `export`: a static bootstrap that serves a snapshot with no control plane.
//!
//! `version` chooses the version, `live` fetches what stands outside versions, and `file` folds it all into one.

mod file;
mod live;
#[cfg(test)]
mod tests;
mod version;

use std::path::PathBuf;

use chancery_api::client::routes;
use chancery_api::snapshots::SnapshotReadParams;

use self::file::Draft;
use self::live::Live;
use crate::envoy::bootstrap_file::BootstrapFile;
use crate::envoy::settings::yaml_warning;
use crate::failure::{Failure, Outcome};
use crate::flags::api::{ApiFlags, StaleFlag};
use crate::flags::target::SnapshotArg;
use crate::json::redacted_paths;
use crate::output::table::resource_table;
use crate::term;

#[derive(clap::Args)]
pub struct Export {
    #[command(flatten)]
    target: SnapshotArg,
    /// Export this version [default: the newest that is past its rollout, and that no proxy has rejected]
    #[arg(long, value_name = "VERSION")]
    version: Option<u64>,
    #[command(flatten)]
    read: StaleFlag,
    /// Write sensitive values, such as private keys, without which a snapshot that has any is refused; needs an admin token
    #[arg(long)]
    reveal: bool,
    /// The proxy's bootstrap or /config_dump, for its external clusters and the sections that xDS cannot deliver
    #[arg(long, value_name = "FILE")]
    from: Option<PathBuf>,
    /// The proxy's region, for clusters that prefer their own
    #[arg(long)]
    region: Option<String>,
    /// Open Envoy's admin interface on this port of 127.0.0.1
    #[arg(long, value_name = "PORT")]
    admin_port: Option<u16>,
    #[command(flatten)]
    api: ApiFlags,
}

impl Export {
    pub async fn run(self) -> Outcome {
        let (client, name, stale) = (self.api.client()?, self.target.required()?, self.read.stale);
        let from = self.from.as_deref().map(BootstrapFile::read).transpose()?.unwrap_or_default();
        let version = match self.version {
            Some(version) => version,
            None => version::choose(&client, name, stale).await?,
        };
        let read = SnapshotReadParams { stale, reveal: self.reveal, resolved: true };
        let snapshot = client.send(&routes::get_snapshot(name, Some(version), &read)).await?.body;
        if snapshot.layer {
            return Err(Failure::negative(format!(
                "{name} is a layer, and no proxy is served from one"
            ))
            .hint("export a snapshot that uses it; `chancery get --users` lists them"));
        }

        let (resources, external) = (snapshot.resources.clone(), &snapshot.external_clusters);
        let mut draft = Draft::new(name, resources, external, from, self.region, self.admin_port)?;
        let live = Live { client: &client, snapshot: name, stale, reveal: self.reveal };
        for (reference, resource) in live.fetch(draft.lacks()).await? {
            draft.add(reference, resource);
        }
        let (bootstrap, mut warnings) = draft.finish()?;
        let redacted = redacted_paths(&bootstrap);
        if !self.reveal && !redacted.is_empty() {
            return Err(Failure::negative(
                "the file needs sensitive values, and Envoy could not use it without them",
            )
            .details([term::some_of(redacted)])
            .hint("add --reveal, with an admin token, and guard the file as you would the keys"));
        }

        warnings.extend(yaml_warning(&bootstrap).filter(|_| self.api.output.documents_are_yaml()));
        term::warn_all(&warnings);
        let exit = self
            .api
            .output
            .document(&bootstrap, |page| resource_table(page, &snapshot.resources))?;
        term::note(&format!(
            "Exported version {version} of {name}, with its hosts as they are now"
        ));
        Ok(exit)
    }
}
