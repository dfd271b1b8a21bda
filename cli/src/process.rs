//! Child processes that never outlive this one.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};

use rustix::process::{Pid, kill_process_group};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio::signal::unix::{Signal, SignalKind, signal};

use crate::failure::{Exit, Failure, Outcome};
use crate::term;

/// The signals that ask a command to stop. Listen before starting anything that must be cleaned up.
pub struct StopSignals([Signal; 3]);

impl StopSignals {
    pub fn listen() -> Result<StopSignals, Failure> {
        let listen =
            |kind| signal(kind).map_err(|error| Failure::io("cannot listen for signals", error));
        Ok(StopSignals([
            listen(SignalKind::interrupt())?,
            listen(SignalKind::terminate())?,
            listen(SignalKind::hangup())?,
        ]))
    }

    pub async fn next(&mut self) {
        let [interrupt, terminate, hangup] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = hangup.recv() => {}
        }
    }
}

/// A child in a process group of its own: a terminal's Ctrl-C does not reach it before its parent has decided, and
/// killing it also ends what it started, which matters when `envoy` is a wrapper script. Killed when dropped.
pub struct Group {
    child: Child,
    /// Kept apart because waiting for a child closes its `stdin` field.
    lifeline: Option<ChildStdin>,
}

impl Group {
    pub fn spawn(command: &mut Command) -> io::Result<Group> {
        let mut child = command.process_group(0).spawn()?;
        Ok(Group { lifeline: child.stdin.take(), child })
    }

    /// `None` once the child has been waited for, when the number may belong to another process.
    pub fn pid(&self) -> Option<u32> {
        self.child.id()
    }

    pub fn take_stdout(&mut self) -> Option<ChildStdout> {
        self.child.stdout.take()
    }

    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }

    /// Closes the child's stdin, which the kernel also does when this process dies, however it dies.
    pub fn release(&mut self) {
        self.lifeline = None;
    }

    pub fn kill(&self) {
        if let Some(pid) = self.pid().and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) {
            // It fails only if the group is gone already.
            let _ = kill_process_group(pid, rustix::process::Signal::KILL);
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.kill();
    }
}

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
        let cannot_run =
            |error| Failure::io(format!("cannot run {}", self.program.display()), error);
        let mut command = Command::new(&self.program);
        command.args(&self.arguments).stdin(Stdio::null()).stdout(io::stderr());
        let mut child = Group::spawn(&mut command).map_err(cannot_run)?;
        term::say(&child.pid().unwrap_or_default().to_string())?;
        let (mut stdin, mut nowhere) = (tokio::io::stdin(), tokio::io::sink());
        tokio::select! {
            status = child.wait() => {
                let status = status.map_err(cannot_run)?;
                term::note(&format!("{} ended ({status})", self.program.display()));
                return Ok(if status.success() { Exit::Done } else { Exit::Negative });
            }
            _ = tokio::io::copy(&mut stdin, &mut nowhere) => {}
            () = signals.next() => {}
        }
        child.kill();
        child.wait().await.map_err(cannot_run)?;
        Ok(Exit::Done)
    }
}
