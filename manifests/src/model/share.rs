//! A share of requests.

/// A share of requests, in millionths.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Share(u32);

impl Share {
    pub const NONE: Share = Share(0);
    pub const ALL: Share = Share(1_000_000);

    pub fn percent(percent: f64) -> Share {
        Share((percent.clamp(0.0, 100.0) * 10_000.0).round() as u32)
    }

    pub fn fraction(part: u64, whole: u64) -> Share {
        Share::percent(100.0 * part as f64 / whole.max(1) as f64)
    }

    pub fn as_percent(self) -> f64 {
        f64::from(self.0) / 10_000.0
    }

    pub fn millionths(self) -> u32 {
        self.0
    }
}
