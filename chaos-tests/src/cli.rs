//! Runs one `chancery` command to its end.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Stdio;

use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::io::AsyncWriteExt;
use tokio::process::Command;

use crate::{DEADLINE, programs};

#[must_use]
pub struct Cli {
    command: Command,
    stdin: Vec<u8>,
}

#[derive(Debug)]
pub struct Output {
    pub command: String,
    /// `None` if a signal ended it.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Cli {
    pub fn new(args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        Cli { command: programs::chancery_command().into(), stdin: Vec::new() }.args(args)
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Cli {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Cli {
        self.command.args(args);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Cli {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: impl AsRef<Path>) -> Cli {
        self.command.current_dir(dir);
        self
    }

    pub fn stdin(mut self, bytes: impl Into<Vec<u8>>) -> Cli {
        self.stdin = bytes.into();
        self
    }

    pub async fn run(mut self) -> Output {
        let command =
            format!("chancery {:?}", self.command.as_std().get_args().collect::<Vec<_>>());
        self.command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .kill_on_drop(true);
        let mut child =
            self.command.spawn().unwrap_or_else(|error| panic!("cannot start {command}: {error}"));
        let mut pipe = child.stdin.take().expect("stdin is piped");
        // A command is free to end without reading its input.
        let feed = async move { pipe.write_all(&self.stdin).await.ok() };
        let run = async { tokio::join!(feed, child.wait_with_output()).1 };
        let output = tokio::time::timeout(2 * DEADLINE, run)
            .await
            .unwrap_or_else(|_| panic!("{command} hangs"));
        let output = output.expect("a child can be waited for");
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Output {
            command,
            code: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

impl Output {
    #[track_caller]
    pub fn expect_code(self, code: i32) -> Output {
        assert_eq!(
            self.code,
            Some(code),
            "{}\nstdout: {}\nstderr: {}",
            self.command,
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn success(self) -> Output {
        self.expect_code(0)
    }

    /// The command must have succeeded, with all of `parts` on stdout.
    #[track_caller]
    pub fn prints(self, parts: &[&str]) {
        assert_contains(&self.success().stdout, parts);
    }

    /// The command must have exited with `code`, with all of `parts` on stderr.
    #[track_caller]
    pub fn fails(self, code: i32, parts: &[&str]) {
        assert_contains(&self.expect_code(code).stderr, parts);
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        self.parse()
    }

    /// What `-o json` printed, as one of the types in `chancery-api`.
    #[track_caller]
    pub fn parse<T: DeserializeOwned>(&self) -> T {
        match serde_json::from_str(&self.stdout) {
            Ok(value) => value,
            Err(error) => {
                panic!("{} printed unexpected JSON ({error}): {}", self.command, self.stdout)
            }
        }
    }
}

#[track_caller]
pub fn assert_contains(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}
