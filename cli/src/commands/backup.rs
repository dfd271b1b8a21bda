//! `backup`. The file gets its name only once it is complete, verified and synced.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use chancery_api::client::routes;
use chancery_api::common::ReadParams;
use chancery_store::Keys;
use chancery_store::backup::{self, BackupInfo};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::failure::{Exit, Failure, Outcome};
use crate::flags::connection::ConnectionFlags;
use crate::output::Output;

/// Only the owner may read a backup: it holds every private key.
const MODE: u32 = 0o600;

#[derive(clap::Args)]
pub struct Backup {
    /// The file to write, or to replace
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// Take what the replica has, which works without a quorum but may lack the latest writes
    #[arg(long)]
    stale: bool,
    /// Read the data folder of a stopped member, instead of asking a running one
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// With --data-dir: the member's key file, if it has one
    #[arg(long, value_name = "FILE", requires = "data_dir")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: ConnectionFlags,
}

pub fn load_keys(file: Option<&Path>) -> Result<Option<Keys>, Failure> {
    file.map(Keys::load).transpose().map_err(|error| Failure::usage(error.to_string()))
}

pub fn info_to_json(info: &BackupInfo) -> Value {
    json!({"cluster": info.cluster, "epoch": info.epoch, "revision": info.revision, "bytes": info.bytes})
}

impl Backup {
    pub async fn run(self) -> Outcome {
        let shown = self.file.display();
        let unwritable = |error| Failure::io(format!("cannot write {shown}"), error);
        // Renaming over a link or a device would replace that, and not write to it.
        if self.file == Path::new("-")
            || self.file.symlink_metadata().is_ok_and(|file| !file.is_file())
        {
            return Err(Failure::usage(format!(
                "{shown} is not a regular file, which a backup needs to be checked"
            )));
        }
        let folder =
            self.file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut interrupt = signal(SignalKind::interrupt()).map_err(unwritable)?;
        let mut terminate = signal(SignalKind::terminate()).map_err(unwritable)?;
        let scratch = tempfile::Builder::new()
            .prefix(".chancery-backup-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(folder)
            .map_err(unwritable)?;
        let partial = scratch.path().join("partial");
        let interrupted = || Failure::negative(format!("interrupted; {shown} was not written"));
        let info = tokio::select! {
            info = self.fetch(&partial) => info?,
            _ = interrupt.recv() => return Err(interrupted()),
            _ = terminate.recv() => return Err(interrupted()),
        };
        fs::set_permissions(&partial, Permissions::from_mode(MODE))
            .and_then(|()| File::open(&partial)?.sync_all())
            .and_then(|()| fs::rename(&partial, &self.file))
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(unwritable)?;

        let BackupInfo { cluster, revision, bytes, .. } = &info;
        let line =
            format!("Wrote revision {revision} of cluster {cluster} to {shown} ({bytes} bytes)");
        self.output.report(&info_to_json(&info), |page| page.line(&line))?;
        Ok(Exit::Done)
    }

    async fn fetch(&self, partial: &Path) -> Result<BackupInfo, Failure> {
        if self.data_dir.is_none() {
            let file = File::options().write(true).create_new(true).mode(MODE).open(partial);
            let file = file.map_err(|error| {
                Failure::io(format!("cannot write {}", self.file.display()), error)
            })?;
            let request = routes::backup(&ReadParams { stale: self.stale }, file);
            let sent = self.connection.client()?.send(&request).await;
            sent.map_err(Failure::from).map_err(|failure| match failure.exit {
                Exit::Unreachable if !self.stale => failure.hint(
                    "without a quorum, --stale takes what one replica has, and --data-dir reads a stopped one",
                ),
                _ => failure,
            })?;
        }
        let (data_dir, partial) = (self.data_dir.clone(), partial.to_owned());
        let keys = load_keys(self.key_file.as_deref())?;
        let check = tokio::task::spawn_blocking(move || {
            if let Some(data_dir) = data_dir {
                backup::from_folder(&data_dir, &partial, keys.as_ref())
                    .map_err(|error| Failure::negative(error.to_string()))?;
            }
            backup::verify(&partial)
                .map_err(|error| Failure::io("the backup fails its check, and was not kept", error))
        });
        check.await.map_err(|error| Failure::io("cannot check the backup", error))?
    }
}
