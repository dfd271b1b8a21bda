//! Durations as people write them, in flags, requests and manifests.

use std::sync::LazyLock;
use std::time::Duration;

use fundu::{CustomDurationParser, SYSTEMD_TIME_UNITS, SaturatingInto};

static PARSER: LazyLock<CustomDurationParser<'static>> = LazyLock::new(|| {
    CustomDurationParser::builder()
        .time_units(&SYSTEMD_TIME_UNITS)
        .parse_multiple(None)
        .allow_time_unit_delimiter()
        .disable_exponent()
        .disable_infinity()
        .build()
});

/// Reads `500ms`, `1m30s`, `1.5h`, `90d` or `0`. A duration that is too long for the type becomes the longest.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    let has_unit = text == "0" || text.ends_with(char::is_alphabetic);
    PARSER.parse(text).ok().filter(|_| has_unit).map(SaturatingInto::saturating_into)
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
            ("2 min", 120_000),
            ("1day", 86_400_000),
            ("2000µs", 2),
        ] {
            assert_eq!(parse_duration(text), Some(Duration::from_millis(millis)), "{text}");
        }
        for text in ["", "s", "30", "1m30", "-1s", "1e3s", "inf", "1.2.3s", "5 parsecs"] {
            assert_eq!(parse_duration(text), None, "{text}");
        }
    }

    #[test]
    fn a_sum_that_overflows_is_the_longest_duration() {
        assert_eq!(parse_duration("18446744073709551615s1000ms"), Some(Duration::MAX));
    }
}
