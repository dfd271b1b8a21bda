//! Durations as people write them, in flags, requests and manifests.

use std::sync::LazyLock;
use std::time::Duration;

use fundu::{CustomDurationParser, CustomTimeUnit, SYSTEMD_TIME_UNITS, SaturatingInto, TimeUnit};

/// Common spellings that systemd's units lack.
const MORE_UNITS: [CustomTimeUnit<'static>; 7] = [
    CustomTimeUnit::with_default(TimeUnit::NanoSecond, &["nanos"]),
    CustomTimeUnit::with_default(TimeUnit::MilliSecond, &["millis"]),
    CustomTimeUnit::with_default(TimeUnit::Second, &["secs"]),
    CustomTimeUnit::with_default(TimeUnit::Minute, &["mins"]),
    CustomTimeUnit::with_default(TimeUnit::Hour, &["hrs"]),
    CustomTimeUnit::with_default(TimeUnit::Week, &["wk", "wks"]),
    CustomTimeUnit::with_default(TimeUnit::Year, &["yr", "yrs"]),
];

static PARSER: LazyLock<CustomDurationParser<'static>> = LazyLock::new(|| {
    CustomDurationParser::builder()
        .time_units(&SYSTEMD_TIME_UNITS)
        .time_units(&MORE_UNITS)
        .allow_time_unit_delimiter()
        .disable_exponent()
        .disable_infinity()
        .build()
});

/// Parses `500ms`, `1m30s`, `1.5h`, `90d` or `0`. A duration that overflows becomes [`Duration::MAX`].
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (mut rest, mut sum) = (text.trim(), Duration::ZERO);
    if rest == "0" {
        return Some(sum);
    }
    // The text is split after each unit. fundu's own splitting takes `1.2.3s` for 1.2s + 0.3s, and refuses `1m.5s`.
    loop {
        let unit = &rest[rest.find(char::is_alphabetic)?..];
        let after = unit.trim_start_matches(char::is_alphabetic);
        let part = PARSER.parse(&rest[..rest.len() - after.len()]).ok()?;
        sum = sum.saturating_add(part.saturating_into());
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(sum);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_combine_and_a_number_needs_one() {
        for (text, millis) in [
            ("0", 0),
            ("500ms", 500),
            ("1m30s", 90_000),
            ("1h 30m", 5_400_000),
            (".25m", 15_000),
            ("2.s", 2000),
            ("1m.5s", 60_500),
            ("5mins", 300_000),
            ("2 min", 120_000),
            ("1day", 86_400_000),
            ("2000µs", 2),
        ] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "30", "1m30", "-1s", "1e3s", "inf", "1.2.3s", "1 2s", "5 parsecs"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn a_sum_that_overflows_is_the_longest_duration() {
        assert_eq!(parse_duration("18446744073709551615s1000ms"), Some(Duration::MAX));
    }
}
