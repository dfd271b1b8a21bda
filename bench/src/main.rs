//! Chancery's benchmark. It uses only the public interface, and `README.md` describes its method.

mod compare;
mod load;
mod mesh;
mod messages;
mod options;
mod report;
mod scenarios;
mod servers;
mod stats;
mod trial;

use std::io::Write;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use clap::Parser;
use serde_json::{Map, json};
use tokio::signal::unix::{SignalKind, signal};

use crate::options::{Options, Scenario};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = Options::parse();
    // Dropping the run stops its servers and removes their data.
    let outcome = tokio::select! {
        outcome = run(&options) => outcome,
        outcome = interrupted() => outcome,
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}

async fn interrupted() -> Result<()> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        _ = interrupt.recv() => bail!("interrupted"),
        _ = terminate.recv() => bail!("terminated"),
    }
}

/// Runs the chosen scenarios. One that fails does not stop the others.
async fn run(options: &Options) -> Result<()> {
    options.check_programs()?;
    // Servers inherit the limit.
    rlimit::increase_nofile_limit(u64::MAX)?;
    let show = |text: String| match options.json {
        true => writeln!(std::io::stderr(), "{text}"),
        false => writeln!(std::io::stdout(), "{text}"),
    };
    let (mut json, mut reports, mut failures) = (Map::new(), Vec::new(), Vec::new());
    for scenario in options.scenarios() {
        if scenario == Scenario::Compare {
            match compare::run(options).await {
                Ok(comparison) => {
                    show(comparison.text())?;
                    json.extend(comparison.json());
                }
                Err(error) => failures.push(format!("{error:#}")),
            }
            continue;
        }
        for mode in options.modes_of(scenario) {
            let title = scenario.title(mode);
            eprintln!("running {title}");
            match scenarios::run(scenario, options, mode).await {
                Ok(report) => {
                    show(report.text())?;
                    reports.push(report);
                }
                Err(error) => failures.push(format!("{title}: {error:#}")),
            }
        }
    }
    if options.json {
        json.extend([("scenarios".into(), json!(reports)), ("failures".into(), json!(failures))]);
        writeln!(std::io::stdout(), "{:#}", json!(json))?;
    }
    ensure!(failures.is_empty(), "{}", failures.join("\n"));
    Ok(())
}
