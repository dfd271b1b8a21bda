//! Finding a local Envoy, and asking it whether it would take a snapshot.

mod inline;

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;
use tempfile::TempDir;

use crate::commands::dev::{Group, StopSignals};
use crate::failure::{Exit, Failure};
use crate::flags::values::show_duration;

/// Flags with which any number of Envoys can run side by side.
pub const STANDALONE: [&str; 3] = ["--concurrency", "1", "--disable-hot-restart"];

/// Finds a program as a shell would. The result is absolute, so that it still holds in another directory.
pub fn locate(program: &Path) -> Option<PathBuf> {
    let runs = |path: &PathBuf| {
        path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
    };
    let found = if program.components().count() > 1 {
        Some(program.to_owned()).filter(runs)
    } else {
        std::env::split_paths(&std::env::var_os("PATH")?)
            .map(|directory| directory.join(program))
            .find(runs)
    };
    std::path::absolute(found?).ok()
}

pub fn require(program: &Path) -> Result<PathBuf, Failure> {
    locate(program).ok_or_else(|| {
        let place = if program.components().count() > 1 { "an executable file" } else { "on PATH" };
        Failure::usage(format!("cannot find Envoy: `{}` is not {place}", program.display()))
            .hint("install Envoy, or name its binary with --envoy=PATH")
    })
}

/// A temporary directory that only its owner can read, as configuration may hold private keys.
pub fn private_directory(prefix: &str) -> Result<TempDir, Failure> {
    let directory = tempfile::Builder::new()
        .prefix(prefix)
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir();
    directory.map_err(|error| Failure::io("cannot make a temporary directory", error))
}

pub async fn validate(
    program: &Path,
    resources: Vec<Value>,
    external: &[String],
    timeout: Duration,
) -> Result<(), Failure> {
    let program = require(program)?;
    let mut signals = StopSignals::listen()?;
    let scratch = private_directory("chancery-validate-")?;
    let (config, log) = (scratch.path().join("bootstrap.json"), scratch.path().join("envoy.log"));
    let cannot_run = |error| Failure::io(format!("cannot run {}", program.display()), error);

    let here = std::env::current_dir().map_err(cannot_run)?;
    let bootstrap = inline::bootstrap(
        resources,
        external,
        &inline::Places { here: &here, scratch: scratch.path() },
    );
    std::fs::write(&config, bootstrap.to_string()).map_err(cannot_run)?;
    let output = std::fs::File::create(&log).map_err(cannot_run)?;
    let mut command = tokio::process::Command::new(&program);
    command
        .args([
            "--mode",
            "validate",
            "--log-level",
            "critical",
            "--log-format",
            "%v",
            "--config-path",
        ])
        .arg(&config)
        .args(STANDALONE)
        .current_dir(scratch.path())
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(cannot_run)?)
        .stderr(output);
    if std::env::var_os("LUA_PATH").is_none() {
        // Lua looks for modules in the working directory, which is not the user's.
        command.env("LUA_PATH", here.join("?.lua;;"));
    }
    let mut envoy = Group::spawn(&mut command).map_err(cannot_run)?;
    let status = tokio::select! {
        status = envoy.wait() => status.map_err(cannot_run)?,
        () = signals.next() => return Err(Failure::new(Exit::Unreachable, "interrupted before Envoy had answered")),
        () = tokio::time::sleep(timeout) => {
            let message = format!("Envoy did not answer within {}", show_duration(timeout));
            return Err(Failure::new(Exit::Unreachable, message).hint("allow more with --timeout"));
        }
    };
    if status.success() {
        return Ok(());
    }
    let said = log_tail(&log);
    let preamble = format!("error initializing configuration '{}': ", config.display());
    let lines = said.iter().map(|line| line.replace(&preamble, "").replace('\t', "  "));
    let is_blamed = |file: &str| {
        said.iter().any(|line| line.contains(file)) && std::fs::File::open(file).is_err()
    };
    Err(match status.code() {
        Some(1) if names_file(&bootstrap, &is_blamed) => Failure::negative(
            "Envoy cannot read a file that the configuration names",
        )
        .hint("Envoy opens such files while it validates, so they must exist on this machine too"),
        Some(1) => Failure::negative("Envoy rejects the configuration"),
        _ => Failure::negative(format!("Envoy failed while validating ({status})")),
    }
    .details(lines))
}

fn names_file(value: &Value, wanted: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| names_file(item, wanted)),
        Value::Object(fields) => {
            value["filename"].as_str().is_some_and(wanted)
                || fields.values().any(|field| names_file(field, wanted))
        }
        _ => false,
    }
}

/// The last lines of a log, without reading all of a large one.
pub fn log_tail(path: &Path) -> Vec<String> {
    use std::io::{Read, Seek, SeekFrom};
    const BYTES: u64 = 16 << 10;
    const LINES: usize = 15;
    let mut tail = Vec::new();
    let read = std::fs::File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(BYTES)))?;
        file.take(BYTES).read_to_end(&mut tail)
    });
    if let Err(error) = read {
        return vec![format!("cannot read {}: {error}", path.display())];
    }
    let text = String::from_utf8_lossy(&tail);
    let mut lines: Vec<String> =
        text.lines().filter(|line| !line.trim().is_empty()).map(str::to_owned).collect();
    lines.split_off(lines.len().saturating_sub(LINES))
}
