//! `restore`: from a backup to the data folder of a new cluster's first member.

use std::path::PathBuf;

use chancery_store::{Config, backup};

use super::backup::{info_to_json, load_keys};
use crate::failure::{Exit, Failure, Outcome};
use crate::output::Output;
use crate::values::{HostPort, shell_quote};

/// The default of `serve --peer-addr`.
const DEFAULT_PEER_ADDR: &str = "127.0.0.1:18100";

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
        let listed = self
            .initial_cluster
            .iter()
            .find(|(name, _)| *name == self.name)
            .map(|(_, address)| address);
        let address = match self.advertise_peer_addr.as_ref().or(listed) {
            Some(address) => address.clone(),
            None => DEFAULT_PEER_ADDR.parse().map_err(Failure::usage)?,
        };
        let members =
            self.initial_cluster.iter().map(|(name, address)| (name.clone(), address.to_string()));
        let config = Config {
            initial_cluster: members.collect(),
            keys: load_keys(self.key_file.as_deref())?,
            ..Config::new(&self.name, &self.data_dir, address.to_string())
        };
        let info = backup::restore(&self.file, &config)
            .map_err(|error| Failure::negative(error.to_string()))?;

        let all: Vec<_> = config
            .initial_cluster
            .iter()
            .map(|(name, address)| format!("{name}={address}"))
            .collect();
        let key_file = self.key_file.as_ref().map(|file| shell_quote(&file.to_string_lossy()));
        let keys = key_file.map(|file| format!(" --key-file {file}")).unwrap_or_default();
        let serve = |name: &str, folder: &str, address: &HostPort| {
            let members = match &all[..] {
                [] => String::new(),
                all => format!(" --initial-cluster {}", shell_quote(&all.join(","))),
            };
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
            others.iter().for_each(|command| page.line(&format!("  {command}")));
        })?;
        Ok(Exit::Done)
    }
}
