//! Durations and timestamps, as nanoseconds.

use chrono::DateTime;

use super::tree::Message;
use crate::descriptor::{JsonForm, MessageType};
use crate::problem::quote;

const SECOND: i128 = 1_000_000_000;
/// Envoy refuses a duration whose nanoseconds might not fit in 64 bits.
const MAX_DURATION: i128 = (i64::MAX as i128 / SECOND) * SECOND - 1;
/// The years 1 to 9999.
const TIMESTAMPS: std::ops::Range<i128> = -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

pub(crate) fn nanoseconds(message: &Message<'_>) -> i128 {
    message.int("seconds") * SECOND + message.int("nanos")
}

pub(crate) fn from_text(ty: &MessageType, text: &str) -> Result<i128, String> {
    if ty.json_form == JsonForm::Duration {
        return parse_duration(text);
    }
    let expected = "expected a time such as 2030-01-31T12:00:00Z";
    parse_timestamp(text).ok_or_else(|| format!("{expected}, found {}", quote(text)))
}

/// Reads the form `{seconds, nanos}`.
pub(crate) fn from_parts(parts: &Message<'_>) -> Result<i128, String> {
    match parts.int("nanos") {
        0..SECOND => Ok(nanoseconds(parts)),
        _ => Err("nanos must be from 0 to 999999999".to_owned()),
    }
}

/// A `Duration` or `Timestamp` of `nanos` nanoseconds, if Envoy takes it.
pub(crate) fn to_message(ty: &MessageType, line: u32, nanos: i128) -> Result<Message<'_>, String> {
    let is_duration = ty.json_form == JsonForm::Duration;
    if is_duration && nanos < 0 {
        Err("a duration must not be negative".to_owned())
    } else if is_duration && nanos > MAX_DURATION {
        Err("the duration is longer than the 292 years that Envoy takes".to_owned())
    } else if !TIMESTAMPS.contains(&nanos) {
        Err("the time is not within the years 1 to 9999".to_owned())
    } else {
        let seconds = Message::new(ty, line).with("seconds", nanos.div_euclid(SECOND));
        Ok(seconds.with("nanos", nanos.rem_euclid(SECOND)))
    }
}

/// Parses `1.5s`, the only form that protobuf's JSON has.
fn parse_duration(text: &str) -> Result<i128, String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    if let Some(value) = unsigned.strip_suffix('s').and_then(billionths) {
        return Ok(sign * value);
    }
    let fix = match in_other_units(text) {
        Some(meant) => format!(" that Envoy reads; write {}", format_duration(meant)),
        None => "; write seconds with an s, such as 5s or 0.25s".to_owned(),
    };
    Err(format!("{} is not a duration{fix}", quote(text)))
}

/// A decimal number with at most nine places, times a billion.
fn billionths(text: &str) -> Option<i128> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let fraction =
        digits(fraction).filter(|_| fraction.len() <= 9)? * 10_i128.pow(9 - fraction.len() as u32);
    Some(digits(whole)? * SECOND + fraction)
}

fn digits(text: &str) -> Option<i128> {
    text.parse::<u64>().ok().filter(|_| !text.starts_with('+')).map(i128::from)
}

/// The duration that `500ms`, `1h30m`, `.5s` or a bare `5` probably means.
fn in_other_units(text: &str) -> Option<i128> {
    let text = (text.len() < 32).then(|| text.to_ascii_lowercase())?;
    let meant = crate::text::parse_duration(&text)
        .or_else(|| crate::text::parse_duration(&format!("{text}s")));
    meant?.as_nanos().try_into().ok()
}

pub(crate) fn format_duration(nanoseconds: i128) -> String {
    let (sign, magnitude) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
    format!("{sign}{}{}s", magnitude / SECOND, fraction(magnitude % SECOND))
}

fn fraction(nanoseconds: i128) -> String {
    format!(".{nanoseconds:09}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// Parses RFC 3339.
fn parse_timestamp(text: &str) -> Option<i128> {
    let time = DateTime::parse_from_rfc3339(text).ok()?;
    let nanoseconds = i128::from(time.timestamp_subsec_nanos());
    // Protobuf has neither leap seconds nor a space for the `T`.
    (nanoseconds < SECOND && !text.contains(' '))
        .then(|| i128::from(time.timestamp()) * SECOND + nanoseconds)
}

pub(crate) fn format_timestamp(nanoseconds: i128) -> String {
    let seconds = nanoseconds.clamp(TIMESTAMPS.start, TIMESTAMPS.end - 1).div_euclid(SECOND);
    let time = DateTime::from_timestamp(seconds as i64, 0).unwrap_or_default();
    format!("{}{}Z", time.format("%FT%T"), fraction(nanoseconds.rem_euclid(SECOND)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn timestamps_match_known_instants() {
        for (text, seconds) in [
            ("0001-01-01T00:00:00Z", -62_135_596_800),
            ("1969-12-31T23:59:59Z", -1),
            ("2000-02-29T12:00:00Z", 951_825_600),
            ("9999-12-31T23:59:59Z", 253_402_300_799),
        ] {
            assert_eq!(parse_timestamp(text), Some(seconds * SECOND));
            assert_eq!(format_timestamp(seconds * SECOND), text);
        }
        assert_eq!(parse_timestamp("1970-01-01T01:00:00.5+01:00"), Some(SECOND / 2));
        assert_eq!(parse_timestamp("1900-02-29T00:00:00Z"), None);
    }

    #[test]
    fn other_units_are_converted_in_the_fix() {
        for (text, fix) in
            [("500ms", "0.5s"), ("1h30m", "5400s"), ("5", "5s"), (".5s", "0.5s"), ("2 min", "120s")]
        {
            let error = parse_duration(text).unwrap_err();
            assert!(error.ends_with(&format!("write {fix}")), "{error}");
        }
        assert!(parse_duration("s").unwrap_err().contains("such as"));
    }
}
