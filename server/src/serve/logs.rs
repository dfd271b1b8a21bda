//! Structured logs on standard error.

use std::io::IsTerminal;

use anyhow::{Context, Result, anyhow};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

/// These report routine events, such as each failed heartbeat, as errors. The store logs what matters once.
const NOISY: [&str; 6] = ["openraft", "raft_log", "chunked_wal", "sled", "h2", "hyper_util"];

pub fn init(format: LogFormat, filter: &str) -> Result<()> {
    let asked: Targets =
        filter.parse().with_context(|| format!("--log-level {filter:?} is not a filter"))?;
    let is_level =
        |directive: &str| directive.contains('=') || directive.parse::<LevelFilter>().is_ok();
    anyhow::ensure!(
        filter.split(',').all(is_level),
        "--log-level {filter:?}: levels are error, warn, info and debug"
    );
    let filter = Targets::new()
        .with_default(asked.default_level().unwrap_or(LevelFilter::INFO))
        .with_targets(NOISY.map(|target| (target, LevelFilter::OFF)))
        .with_targets(asked);

    let logs =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let logs = match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).boxed(),
        LogFormat::Json => logs.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry()
        .with(filter)
        .with(logs)
        .try_init()
        .map_err(|error| anyhow!(error))
}
