//! Time, which the protocol logic takes as an argument.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

/// Microseconds on this process's monotonic clock.
pub type Micros = u64;

pub const MILLISECOND: Micros = 1_000;
pub const SECOND: Micros = 1_000_000;

pub fn micros(duration: Duration) -> Micros {
    duration.as_micros().try_into().unwrap_or(Micros::MAX)
}

pub fn age_ms(since: Micros, now: Micros) -> u64 {
    now.saturating_sub(since) / MILLISECOND
}

#[derive(Clone, Copy, Debug)]
pub struct Now {
    pub at: Micros,
    /// The cluster's steady clock. Replicated deadlines are given in this time.
    pub steady_ms: u64,
}

impl Now {
    pub fn at_steady_ms(self, steady_ms: u64) -> Micros {
        self.at.saturating_add(steady_ms.saturating_sub(self.steady_ms).saturating_mul(MILLISECOND))
    }
}

/// This machine's Unix time. Use it for display only.
pub fn unix_ms() -> u64 {
    micros(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()) / MILLISECOND
}

#[derive(Clone, Copy)]
pub struct Clock(Instant);

impl Clock {
    pub fn start() -> Clock {
        Clock(Instant::now())
    }

    /// Never zero, so that zero can stand for "no time" in an atomic.
    pub fn now(self) -> Micros {
        micros(self.0.elapsed()) + 1
    }

    pub fn instant(self, at: Micros) -> tokio::time::Instant {
        (self.0 + Duration::from_micros(at)).into()
    }
}
