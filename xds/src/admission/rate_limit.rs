//! Spaces out new streams, so that a reconnect storm becomes a queue of bounded length.

use crate::options::Options;
use crate::time::{Micros, SECOND, micros};

/// An overloaded replica admits this many times fewer streams. It still admits some, so no proxy is locked out for
/// good.
const OVERLOAD_SLOWDOWN: Micros = 10;
const BURST: Micros = SECOND / 2;

pub struct RateLimiter {
    interval: Micros,
    max_wait: Micros,
    /// When all streams admitted so far would have started at the steady rate.
    clear_at: Micros,
}

impl RateLimiter {
    pub fn new(options: &Options) -> RateLimiter {
        let interval = SECOND / Micros::from(options.stream_rate.max(1));
        RateLimiter { interval, max_wait: micros(options.stream_max_wait), clear_at: 0 }
    }

    /// Returns when the stream may start, in order of arrival, or `None` if it would wait too long.
    pub fn reserve(&mut self, now: Micros, overloaded: bool) -> Option<Micros> {
        let interval = if overloaded { self.interval * OVERLOAD_SLOWDOWN } else { self.interval };
        let max_wait = if overloaded { 0 } else { self.max_wait };
        let clear_at = self.clear_at.max(now);
        let start = clear_at.saturating_sub(BURST).max(now);
        (start - now <= max_wait).then(|| {
            self.clear_at = clear_at + interval;
            start
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limiter() -> RateLimiter {
        RateLimiter::new(&Options { stream_rate: 1000, ..Options::default() })
    }

    #[test]
    fn a_storm_is_a_burst_then_a_steady_rate_then_refusals() {
        let mut limiter = limiter();
        let starts: Vec<_> = (0..20_000).map_while(|_| limiter.reserve(SECOND, false)).collect();
        assert_eq!(starts.iter().filter(|at| **at == SECOND).count(), 501);
        assert_eq!((starts.len(), starts[1500], starts[10_500]), (10_501, 2 * SECOND, 11 * SECOND));
        assert_eq!(limiter.reserve(12 * SECOND, false), Some(12 * SECOND));
    }

    #[test]
    fn overload_sheds_most_and_still_admits_some() {
        let mut limiter = limiter();
        let admitted = (0..100_000)
            .filter(|step| limiter.reserve(SECOND + step * 100, true).is_some())
            .count();
        assert_eq!(admitted, 1050);
    }
}
