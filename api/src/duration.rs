//! Durations in flags and requests.

use std::time::Duration;

/// This limit keeps `now + duration` from overflowing.
const LONGEST: Duration = Duration::from_secs(24 * 3600);

/// Parses a duration of at most a day.
pub fn parse(text: &str) -> Result<Duration, &'static str> {
    Some(parse_unlimited(text)?).filter(|duration| *duration <= LONGEST).ok_or("the longest is 24h")
}

pub fn parse_unlimited(text: &str) -> Result<Duration, &'static str> {
    chancery_proto::parse_duration(text)
        .ok_or("expected a duration with a unit, such as 500ms, 30s or 2m")
}
