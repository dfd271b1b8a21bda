//! Holds a member's threads at a chosen system call, with strace, so that a crash hits an exact spot, or
//! makes the call fail.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use chancery_chaos_tests::{Process, eventually};

use super::{Member, sandbox};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum When {
    Before,
    After,
    /// The call is not made, and gives `EIO`. No thread is held.
    Fail,
}

/// The threads go on when this is dropped, if they still live.
pub struct SyscallFault {
    strace: Process,
    trace: PathBuf,
    when: When,
}

impl SyscallFault {
    /// `calls` is a list in strace's syntax.
    pub async fn inject(member: &Member, when: When, calls: &str) -> SyscallFault {
        let trace = sandbox::folder().join(format!("{}-{}.trace", member.name, member.id()));
        let action = match when {
            When::Before => "delay_enter=600s",
            When::After => "delay_exit=600s",
            When::Fail => "error=EIO",
        };
        let mut command = Command::new("strace");
        command.args(["-f", "-y", "-p", &member.id().to_string(), "-e", "signal=none"]).args([
            "-e",
            &format!("trace={calls}"),
            "-e",
            &format!("inject={calls}:{action}"),
        ]);
        let _ = fs::remove_file(&trace);
        let mut strace = Process::spawn(&mut command, &trace);
        eventually("strace attaches", async || {
            strace.assert_running();
            strace.log().contains("attached")
        })
        .await;
        SyscallFault { strace, trace, when }
    }

    /// The call that is held, if one names `part`.
    pub fn held_call(&self, part: &str) -> Option<String> {
        let log = self.strace.log();
        let is_held = self.when != When::After || log.contains("(DELAYED)");
        let call = log.lines().find(|line| line.contains('(') && line.contains(part))?;
        is_held.then(|| call.to_owned())
    }

    pub async fn reached(&self, part: &str) -> String {
        let what = format!("a call on {part} shows in {}", self.trace.display());
        eventually(&what, async || self.held_call(part)).await
    }
}
