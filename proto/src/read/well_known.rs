//! Durations, timestamps and the numbers in a `Struct`: the values that have a JSON form of their own.

use super::context::Context;
use crate::descriptor::{JsonForm, MessageType};
use crate::message::{MAX_SAFE_INTEGER, Message, time};
use crate::problem::quote;
use crate::text::{Node, Scalar, Style};

pub(super) fn time_from_text(ty: &MessageType, text: &str) -> Result<i128, String> {
    if ty.json_form == JsonForm::Duration {
        return time::parse_duration(text);
    }
    time::parse_timestamp(text).ok_or_else(|| {
        format!("expected a time such as 2030-01-31T12:00:00Z, found {}", quote(text))
    })
}

/// Reads the form `{seconds, nanos}`.
pub(super) fn time_from_parts(parts: &Message<'_>) -> Result<i128, String> {
    let in_range = (0..1_000_000_000).contains(&parts.int("nanos"));
    in_range
        .then(|| time::nanoseconds(parts))
        .ok_or_else(|| "nanos must be from 0 to 999999999".to_owned())
}

/// The `Duration` or `Timestamp` of `parsed` nanoseconds, if Envoy takes it.
pub(super) fn time_message<'s>(
    cx: &mut Context<'s, '_>,
    ty: &'s MessageType,
    node: &Node,
    parsed: Result<i128, String>,
) -> Option<Message<'s>> {
    let is_duration = ty.json_form == JsonForm::Duration;
    match parsed {
        Err(message) => cx.fail(node.line, || message),
        Ok(..0) if is_duration => {
            cx.fail(node.line, || "a duration must not be negative".to_owned())
        }
        Ok(value) if is_duration && value > time::MAX_DURATION => cx.fail(node.line, || {
            "the duration is longer than the 292 years that Envoy takes".to_owned()
        }),
        Ok(value) if !time::TIMESTAMPS.contains(&value) => {
            cx.fail(node.line, || "the time is not within the years 1 to 9999".to_owned())
        }
        Ok(value) => Some(time::to_message(ty, node.line, value)),
    }
}

/// The number that a scalar in a `Struct` stands for, if any. Envoy's YAML loader makes a string of every number but a
/// 32-bit integer, and its JSON loader does not. Here a number stays a number, so that YAML and JSON agree, unless that
/// would lose digits, as with version `1.10` or a 20-digit id.
pub(super) fn dynamic_number(
    cx: &mut Context<'_, '_>,
    scalar: Scalar<'_>,
    text: &str,
    style: Style,
    line: u32,
) -> Option<f64> {
    let number = match (scalar, style) {
        (Scalar::Int(value), _) if style == Style::Number || i32::try_from(value).is_ok() => {
            return Some(value as f64);
        }
        (Scalar::Float(value), _) => return Some(value).filter(|value| value.is_finite()),
        (Scalar::Int(value), _) if value.abs() <= MAX_SAFE_INTEGER => value as f64,
        (_, Style::Plain) => text
            .parse()
            .ok()
            .filter(|value: &f64| value.is_finite() && value.to_string() == text)?,
        _ => return None,
    };
    let text = if cx.in_secret { "this" } else { text };
    cx.warn(line, || {
        format!("{text} is served as a number, though Envoy's own YAML loader makes it a string; quote it for a string")
    });
    Some(number)
}
