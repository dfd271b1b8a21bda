//! Durations and timestamps, as nanoseconds.

use super::Message;
use crate::problem::quote;
use crate::schema::MessageType;

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400;
/// Envoy refuses a duration whose nanoseconds might not fit in 64 bits.
pub(super) const MAX_DURATION: i128 = (i64::MAX as i128 / SECOND) * SECOND - 1;
/// The years 1 to 9999.
pub(super) const TIMESTAMPS: std::ops::Range<i128> =
    -62_135_596_800 * SECOND..253_402_300_800 * SECOND;

pub(crate) fn nanoseconds(message: &Message<'_>) -> i128 {
    message.int("seconds") * SECOND + message.int("nanos")
}

pub(super) fn message(ty: &MessageType, line: u32, nanoseconds: i128) -> Message<'_> {
    Message::new(ty, line)
        .with("seconds", nanoseconds.div_euclid(SECOND))
        .with("nanos", nanoseconds.rem_euclid(SECOND))
}

/// `1.5s`, the only form that protobuf's JSON has.
pub(super) fn parse_duration(text: &str) -> Result<i128, String> {
    let (sign, unsigned) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    if let Some(value) = unsigned.strip_suffix('s').and_then(billionths) {
        return Ok(sign * value);
    }
    Err(match in_other_units(text) {
        Some(meant) => format!(
            "{} is not a duration that Envoy reads; write {}",
            quote(text),
            format_duration(meant)
        ),
        None => format!(
            "{} is not a duration; write seconds with an s, such as 5s or 0.25s",
            quote(text)
        ),
    })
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

/// What `500ms`, `1h30m`, `.5s` or a bare `5` was meant to be.
fn in_other_units(text: &str) -> Option<i128> {
    let is_numeric = |c: char| c.is_ascii_digit() || c == '.';
    let (mut rest, mut total) =
        (Some(text.trim()).filter(|text| (1..32).contains(&text.len()))?, 0);
    while !rest.is_empty() {
        let (number, after) = rest.split_at(rest.find(|c| !is_numeric(c)).unwrap_or(rest.len()));
        let (unit, after) = after.split_at(after.find(is_numeric).unwrap_or(after.len()));
        let unit = match unit.trim().to_ascii_lowercase().as_str() {
            "ns" => 1,
            "us" | "µs" => 1_000,
            "ms" => 1_000_000,
            "" | "s" | "sec" | "secs" | "second" | "seconds" => SECOND,
            "m" | "min" | "mins" | "minute" | "minutes" => 60 * SECOND,
            "h" | "hour" | "hours" => 3600 * SECOND,
            "d" | "day" | "days" => DAY * SECOND,
            _ => return None,
        };
        let number = number
            .contains(|c: char| c.is_ascii_digit())
            .then(|| format!("0{}", number.trim_end_matches('.')))?;
        total += billionths(&number)?.checked_mul(unit)? / SECOND;
        rest = after;
    }
    Some(total)
}

pub(crate) fn format_duration(nanoseconds: i128) -> String {
    let (sign, magnitude) = (if nanoseconds < 0 { "-" } else { "" }, nanoseconds.abs());
    format!("{sign}{}{}s", magnitude / SECOND, fraction(magnitude % SECOND))
}

fn fraction(nanoseconds: i128) -> String {
    format!(".{nanoseconds:09}").trim_end_matches('0').trim_end_matches('.').to_owned()
}

/// RFC 3339.
pub(super) fn parse_timestamp(text: &str) -> Option<i128> {
    let (date, time) = text.split_once(['T', 't'])?;
    let (clock, zone) = time.split_at(time.find(['Z', 'z', '+', '-'])?);
    let offset = match zone.split_at(1) {
        ("Z" | "z", "") => 0,
        (sign @ ("+" | "-"), offset) => {
            let (hours, minutes) = offset.split_once(':')?;
            (digits(hours)? * 3600 + digits(minutes)? * 60) * if sign == "+" { 1 } else { -1 }
        }
        _ => return None,
    };
    let (mut date, mut clock) = (date.splitn(3, '-').map(digits), clock.splitn(3, ':'));
    let (year, month, day) = (date.next()??, date.next()??, date.next()??);
    let (hour, minute, second) =
        (digits(clock.next()?)?, digits(clock.next()?)?, billionths(clock.next()?)?);
    let valid = (1..=9999).contains(&year)
        && (1..=12).contains(&month)
        && (1..=days_before(year, month + 1) - days_before(year, month)).contains(&day)
        && hour < 24
        && minute < 60
        && second < 60 * SECOND;
    valid.then(|| {
        ((days_before(year, month) + day - 1) * DAY + hour * 3600 + minute * 60 - offset) * SECOND
            + second
    })
}

pub(crate) fn format_timestamp(nanoseconds: i128) -> String {
    let seconds = nanoseconds.clamp(TIMESTAMPS.start, TIMESTAMPS.end - 1).div_euclid(SECOND);
    let (days, clock) = (seconds.div_euclid(DAY), seconds.rem_euclid(DAY));
    let year = (1..=1971 + days / 365 + 2).rfind(|&year| days_before(year, 1) <= days).unwrap_or(1);
    let month = (1..=12).rfind(|&month| days_before(year, month) <= days).unwrap_or(1);
    let day = days - days_before(year, month) + 1;
    let (hour, minute, second) = (clock / 3600, clock / 60 % 60, clock % 60);
    let fraction = fraction(nanoseconds.rem_euclid(SECOND));
    format!("{year:04}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}{fraction}Z")
}

/// Days from 1970 to the first of a month. Years are counted from March, which puts the leap day last.
fn days_before(year: i128, month: i128) -> i128 {
    let (year, month) = if month <= 2 { (year - 1, month + 9) } else { (year, month - 3) };
    year * 365 + year / 4 - year / 100 + year / 400 + (153 * month + 2) / 5 - 719_468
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
