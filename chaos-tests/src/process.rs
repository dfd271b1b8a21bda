//! A child process with a log file.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};

use crate::eventually;
use crate::scratch::read_text;

/// Killed when dropped.
pub struct Process {
    child: Child,
    log: PathBuf,
}

impl Process {
    /// Appends both output streams to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Process {
        let open = || {
            File::options().create(true).append(true).open(log).expect("the log file is writable")
        };
        let child = command.stdin(Stdio::null()).stdout(open()).stderr(open()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
        Process { child, log: log.to_owned() }
    }

    pub fn id(&self) -> u32 {
        self.child.id()
    }

    pub fn log(&self) -> String {
        read_text(&self.log)
    }

    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("a child can be waited for")
    }

    pub fn assert_running(&mut self) {
        if let Some(status) = self.exit_status() {
            panic!("the process that writes {} has ended ({status})", self.log.display());
        }
    }

    /// Sends a signal by its short name, such as `TERM` or `STOP`.
    pub fn signal(&mut self, name: &str) {
        // Until a child has been reaped, its id cannot pass to another process.
        self.assert_running();
        let sent =
            Command::new("sh").arg("-c").arg(format!("kill -s {name} {}", self.id())).status();
        assert!(
            sent.is_ok_and(|status| status.success()),
            "cannot send SIG{name} to {}",
            self.id()
        );
    }

    pub async fn wait(&mut self) -> ExitStatus {
        let what = format!("the process that writes {} ends", self.log.display());
        eventually(&what, async || self.exit_status()).await
    }

    /// SIGKILL; returns once the process is gone.
    pub fn kill(&mut self) {
        // Both calls fail only if it is gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
