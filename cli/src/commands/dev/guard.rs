//! `dev-guard`, the hidden command under which `dev` runs Envoy.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use tokio::process::Command;

use crate::failure::{Exit, Outcome, cannot};
use crate::process::{ProcessGroup, StopSignals};
use crate::term;

/// Runs a program until stdin closes, and prints its pid. Envoy has no way of its own to notice that `dev` was killed.
#[derive(clap::Args)]
pub struct Guard {
    program: PathBuf,
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

impl Guard {
    pub async fn run(self) -> Outcome {
        let mut signals = StopSignals::listen()?;
        let cannot_run = cannot("run", &self.program);
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null()).stdout(io::stderr());
        let mut group = ProcessGroup::spawn(&mut command).map_err(cannot_run)?;
        term::print_line(&group.child.id().unwrap_or_default().to_string())?;
        let (mut stdin, mut sink) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            status = group.child.wait() => {
                let status = status.map_err(cannot_run)?;
                term::note(&format!("{} ended ({status})", self.program.display()));
                return Ok(if status.success() { Exit::Done } else { Exit::Negative });
            }
            _ = tokio::io::copy(&mut stdin, &mut sink) => {}
            () = signals.next() => {}
        }
        group.kill();
        group.child.wait().await.map_err(cannot_run)?;
        Ok(Exit::Done)
    }
}
