//! The flags that decide what a write stores.

use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How many versions of a snapshot are kept.
    pub history_limit: u32,
    /// How long a removed cluster may stay for proxies that could still use it.
    pub retire_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { history_limit: 100, retire_after: Duration::from_secs(600) }
    }
}
