//! `--wait` and the flags that go with it.

use std::time::Duration;

use crate::values;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, clap::Args)]
pub struct WaitFlags {
    /// Return only when the change is live on every proxy that is or lately was connected, or is rejected
    #[arg(long)]
    pub wait: bool,
    /// How long --wait waits [default: 30s; for a rollout, no limit]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    pub timeout: Option<Duration>,
    /// How many proxies must have the change for --wait to succeed [default: 1]
    #[arg(long, value_name = "N", requires = "wait")]
    pub min_proxies: Option<usize>,
}

impl WaitFlags {
    /// `None` without `--wait`.
    pub fn if_waiting(self) -> Option<WaitFlags> {
        self.wait.then_some(self)
    }

    /// The time-out for a delivery. A rollout has none by default.
    pub fn delivery_timeout(self) -> Duration {
        self.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Flags that read the current state once, without waiting.
    pub fn immediate(self) -> WaitFlags {
        WaitFlags { timeout: Some(Duration::ZERO), ..self }
    }

    pub fn required_proxies(self) -> usize {
        self.min_proxies.unwrap_or(1)
    }
}
