//! `backup`, and `restore`, which makes the data folder of a new cluster's first member.

use std::fs::{self, File, Permissions};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use chancery_api::client::routes;
use chancery_api::common::ReadParams;
use chancery_store::backup::{self, BackupInfo};
use chancery_store::{Config, Keys};
use itertools::Itertools;
use serde_json::{Value, json};
use tokio::signal::unix::SignalKind;

use crate::failure::{Exit, Failure, Outcome, cannot};
use crate::flags::api::ApiFlags;
use crate::output::Output;
use crate::process::StopSignals;
use crate::values::{HostPort, shell_quote};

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
    api: ApiFlags,
}

fn load_keys(file: Option<&Path>) -> Result<Option<Keys>, Failure> {
    file.map(Keys::load).transpose().map_err(Failure::usage)
}

fn info_to_json(info: &BackupInfo) -> Value {
    json!({"cluster": info.cluster, "epoch": info.epoch, "revision": info.revision, "bytes": info.bytes})
}

impl Backup {
    /// The file gets its name only once it is complete, verified and synced.
    pub async fn run(self) -> Outcome {
        let shown = self.file.display();
        let unwritable = cannot("write", &self.file);
        // Renaming over a link or a device would replace that, and not write to it.
        let is_special = self.file.symlink_metadata().is_ok_and(|file| !file.is_file());
        if is_special || self.file == Path::new("-") {
            let why = "is not a regular file, which a backup needs to be checked";
            return Err(Failure::usage(format!("{shown} {why}")));
        }
        let folder =
            self.file.parent().filter(|parent| *parent != Path::new("")).unwrap_or(Path::new("."));
        let mut signals = StopSignals::only(&[SignalKind::interrupt(), SignalKind::terminate()])?;
        let scratch = tempfile::Builder::new()
            .prefix(".chancery-backup-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(folder)
            .map_err(unwritable)?;
        let partial = scratch.path().join("partial");
        let info = tokio::select! {
            info = self.fetch(&partial) => info?,
            () = signals.next() => return Err(Failure::negative(format!("interrupted; {shown} was not written"))),
        };
        fs::set_permissions(&partial, Permissions::from_mode(MODE))
            .and_then(|()| File::open(&partial)?.sync_all())
            .and_then(|()| fs::rename(&partial, &self.file))
            .and_then(|()| File::open(folder)?.sync_all())
            .map_err(unwritable)?;

        let BackupInfo { cluster, revision, bytes, .. } = &info;
        let line =
            format!("Wrote revision {revision} of cluster {cluster} to {shown} ({bytes} bytes)");
        self.api.output.sentence(&info_to_json(&info), &line)
    }

    async fn fetch(&self, partial: &Path) -> Result<BackupInfo, Failure> {
        if self.data_dir.is_none() {
            let file = File::options().write(true).create_new(true).mode(MODE).open(partial);
            let file = file.map_err(cannot("write", &self.file))?;
            let request = routes::backup(&ReadParams { stale: self.stale }, file);
            let sent = self.api.client()?.send(&request).await;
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
                    .map_err(Failure::negative)?;
            }
            backup::verify(&partial)
                .map_err(|error| Failure::io("the backup fails its check, and was not kept", error))
        });
        check.await.map_err(|error| Failure::io("cannot check the backup", error))?
    }
}

/// The default of `serve --peer-addr`.
const DEFAULT_PEER_ADDR: SocketAddr = SocketAddr::new(IpAddr::V4(Ipv4Addr::LOCALHOST), 18100);

#[derive(clap::Args)]
pub struct Restore {
    /// The file that `backup` wrote
    #[arg(short, long, value_name = "FILE")]
    file: PathBuf,
    /// The name of the member that is made
    #[arg(long)]
    name: String,
    /// Its data folder, which must be empty or missing
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,
    /// All members of the new cluster, this one included; the others start empty and copy from this one
    #[arg(long, value_name = "NAME=HOST:PORT,...", value_delimiter = ',', value_parser = parse_member)]
    initial_cluster: Vec<(String, HostPort)>,
    /// Where the other members reach this one [default: its entry in --initial-cluster, else 127.0.0.1:18100]
    #[arg(long, value_name = "HOST:PORT")]
    advertise_peer_addr: Option<HostPort>,
    /// The key file, if the backup is encrypted or the new folder is to be
    #[arg(long, value_name = "FILE")]
    key_file: Option<PathBuf>,
    #[command(flatten)]
    output: Output,
}

fn parse_member(text: &str) -> Result<(String, HostPort), String> {
    let (name, address) =
        text.split_once('=').ok_or("expected NAME=HOST:PORT, such as a=10.0.0.1:18100")?;
    Ok((name.trim().to_owned(), address.parse()?))
}

impl Restore {
    pub fn run(self) -> Outcome {
        let listed = self.initial_cluster.iter().find(|(name, _)| *name == self.name);
        let given = self.advertise_peer_addr.as_ref().or(listed.map(|(_, address)| address));
        let address = given.cloned().unwrap_or(DEFAULT_PEER_ADDR.into());
        let members =
            self.initial_cluster.iter().map(|(name, address)| (name.clone(), address.to_string()));
        let config = Config {
            initial_cluster: members.collect(),
            keys: load_keys(self.key_file.as_deref())?,
            ..Config::new(&self.name, &self.data_dir, address.to_string())
        };
        let info = backup::restore(&self.file, &config).map_err(Failure::negative)?;

        let members = self.initial_cluster.iter();
        let all = members.map(|(name, address)| format!("{name}={address}")).join(",");
        let members =
            if all.is_empty() { all } else { format!(" --initial-cluster {}", shell_quote(&all)) };
        let key_file = self.key_file.as_ref().map(|file| shell_quote(&file.to_string_lossy()));
        let keys = key_file.map(|file| format!(" --key-file {file}")).unwrap_or_default();
        let serve = |name: &str, folder: &str, address: &HostPort| {
            let (name, folder, peer) =
                (shell_quote(name), shell_quote(folder), address.serve_flags());
            format!("chancery serve --name {name} --data-dir {folder} {peer}{members}{keys}")
        };
        let first = serve(&self.name, &self.data_dir.to_string_lossy(), &address);
        let others = self.initial_cluster.iter().filter(|(name, _)| *name != self.name);
        let mut others: Vec<_> =
            others.map(|(name, address)| serve(name, "EMPTY_DIR", address)).collect();
        if others.is_empty() {
            others.push(format!(
                "chancery serve --name NAME --data-dir EMPTY_DIR --join {}{keys}",
                shell_quote(&address.to_string())
            ));
        }

        let mut report = info_to_json(&info);
        report["next"] = std::iter::once(&first).chain(&others).cloned().collect();
        self.output.report(&report, |page| {
            page.line(&format!("Restored revision {} as the new cluster {}, epoch {}", info.revision, info.cluster, info.epoch));
            page.line("");
            page.line("Stop what is left of the old cluster. Then start this member, adding your usual flags:");
            page.line(&format!("  {first}"));
            page.line("Start the others in empty folders, and do not restore there. They copy from this one:");
            page.lines(others.iter().map(|command| format!("  {command}")));
        })
    }
}
