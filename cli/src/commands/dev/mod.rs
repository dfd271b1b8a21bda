//! `dev`: three replicas, an Envoy and a backend on this machine, from one executable.

mod cluster;
pub mod guard;
mod ports;
mod ready;
mod tour;
mod workspace;

use std::path::{Path, PathBuf};

use self::cluster::LocalCluster;
use self::workspace::Workspace;
use crate::envoy;
use crate::failure::{Exit, Failure, Outcome};
use crate::process::{self, StopSignals};

#[derive(clap::Args)]
pub struct Dev {
    /// Keep data and logs here, and go on from them next time [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// First xDS port; admin ports start 80 higher and peer ports 100 higher. Taken ports are replaced; 0 picks all
    #[arg(long, value_name = "PORT", default_value_t = ports::DEFAULT_BASE, value_parser = clap::value_parser!(u16).range(..=65_433))]
    base_port: u16,
    /// The Envoy to run [default: the one on PATH, if any]
    #[arg(long, value_name = "PATH")]
    envoy: Option<PathBuf>,
    /// Do not run Envoy
    #[arg(long)]
    no_envoy: bool,
}

impl Dev {
    pub async fn run(self) -> Outcome {
        let mut signals = StopSignals::listen()?;
        let envoy = match &self.envoy {
            _ if self.no_envoy => None,
            Some(program) => Some(envoy::find(program)?),
            None => process::find_program(Path::new("envoy")),
        };
        let executable = std::env::current_exe()
            .map_err(|error| Failure::io("cannot find this executable", error))?;
        let workspace = Workspace::prepare(self.data_dir.as_deref(), self.base_port)?;
        let mut cluster = LocalCluster::new(workspace, executable);
        let outcome = tokio::select! {
            failure = cluster.run(envoy.as_deref()) => failure,
            () = signals.next() => Ok(Exit::Done),
        };
        cluster.stop(&mut signals).await;
        outcome
    }
}
