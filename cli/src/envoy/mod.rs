//! Finding a local Envoy, and asking it whether it would accept a snapshot. The modules read and write Envoy's own files.

pub mod bootstrap_file;
pub mod dump;
pub mod inline;
pub mod settings;
pub mod sources;
mod validation;

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde_json::Value;

use crate::failure::{Failure, Reason, cannot};
use crate::process::{ProcessGroup, StopSignals, find_program, log_tail, private_directory};
use crate::values::format_duration;

/// Flags with which any number of Envoys can run side by side.
pub const STANDALONE_FLAGS: [&str; 3] = ["--concurrency", "1", "--disable-hot-restart"];

pub fn find(program: &Path) -> Result<PathBuf, Failure> {
    find_program(program).ok_or_else(|| {
        let place = if program.components().count() > 1 { "an executable file" } else { "on PATH" };
        Failure::usage(format!("cannot find Envoy: `{}` is not {place}", program.display()))
            .hint("install Envoy, or name its binary with --envoy=PATH")
    })
}

pub async fn validate(
    program: &Path,
    resources: Vec<Value>,
    external_clusters: &[String],
    timeout: Duration,
) -> Result<(), Failure> {
    let program = find(program)?;
    let mut signals = StopSignals::listen()?;
    let scratch = private_directory("chancery-validate-")?;
    let (config, log) = (scratch.path().join("bootstrap.json"), scratch.path().join("envoy.log"));
    let cannot_run = cannot("run", &program);

    let working_dir = std::env::current_dir().map_err(cannot_run)?;
    let bootstrap =
        validation::bootstrap(resources, external_clusters, &working_dir, scratch.path());
    std::fs::write(&config, bootstrap.to_string()).map_err(cannot_run)?;
    let output = std::fs::File::create(&log).map_err(cannot_run)?;
    let mut command = tokio::process::Command::new(&program);
    command
        .args(["--mode", "validate", "--log-level", "critical", "--log-format", "%v"])
        .arg("--config-path")
        .arg(&config)
        .args(STANDALONE_FLAGS)
        .current_dir(scratch.path())
        .stdin(Stdio::null())
        .stdout(output.try_clone().map_err(cannot_run)?)
        .stderr(output);
    if std::env::var_os("LUA_PATH").is_none() {
        // Lua looks for modules in the working directory, which is not the user's.
        command.env("LUA_PATH", working_dir.join("?.lua;;"));
    }
    let mut envoy = ProcessGroup::spawn(&mut command).map_err(cannot_run)?;
    let status = tokio::select! {
        status = envoy.child.wait() => status.map_err(cannot_run)?,
        () = signals.next() => return Err(Failure::unreachable("interrupted before Envoy had answered")),
        () = tokio::time::sleep(timeout) => {
            let message = format!("Envoy did not answer within {}", format_duration(timeout));
            return Err(Failure::unreachable(message).hint("allow more with --timeout"));
        }
    };
    if status.success() {
        return Ok(());
    }
    let log_lines = log_tail(&log);
    let preamble = format!("error initializing configuration '{}': ", config.display());
    let lines = log_lines.iter().map(|line| line.replace(&preamble, "").replace('\t', "  "));
    let is_unreadable_and_logged = |file: &str| {
        log_lines.iter().any(|line| line.contains(file)) && std::fs::File::open(file).is_err()
    };
    let failure = match status.code() {
        Some(1) if names_file(&bootstrap, &is_unreadable_and_logged) => {
            let hint =
                "Envoy opens such files while it validates, so they must exist on this machine too";
            Failure::answer(
                Reason::Unreadable,
                "Envoy cannot read a file that the configuration names",
            )
            .hint(hint)
        }
        Some(1) => Failure::answer(Reason::Rejected, "Envoy rejects the configuration"),
        _ => Failure::negative(format!("Envoy failed while validating ({status})")),
    };
    Err(failure.details(lines))
}

/// Whether any `filename` field in the configuration satisfies `matches`.
fn names_file(value: &Value, matches: &impl Fn(&str) -> bool) -> bool {
    match value {
        Value::Array(items) => items.iter().any(|item| names_file(item, matches)),
        Value::Object(fields) => {
            value["filename"].as_str().is_some_and(matches)
                || fields.values().any(|field| names_file(field, matches))
        }
        _ => false,
    }
}
