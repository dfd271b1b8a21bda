//! Converts scalars to field values. It accepts what Envoy's loader accepts, and no more.

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};

use super::context::{Context, NOT_SHOWN};
use crate::descriptor::{EnumType, FieldType, Pool};
use crate::message::{MAX_SAFE_INTEGER, Value};
use crate::private_key::standard_digit;
use crate::problem::quote;
use crate::suggest;
use crate::text::{Content, Node, Scalar, Style};

pub(super) fn read_scalar<'s>(
    cx: &mut Context<'s, '_>,
    ty: FieldType,
    line: u32,
    node: &Node,
) -> Option<Value<'s>> {
    match convert(cx.pool, ty, node) {
        Ok(value) => Some(value),
        Err(_) if cx.in_secret && matches!(ty, FieldType::String | FieldType::Bytes) => {
            let what = if ty == FieldType::String { "a string" } else { "bytes in base64" };
            cx.safe_error(line, || format!("expected {what}, in quotes{NOT_SHOWN}"));
            None
        }
        Err(message) => cx.fail(line, || message),
    }
}

fn convert(pool: &Pool, ty: FieldType, node: &Node) -> Result<Value<'static>, String> {
    let expected = |what: &str| format!("expected {what}, found {}", node.describe());
    let scalar = node.scalar().unwrap_or(Scalar::Null);
    match ty {
        FieldType::Bool => {
            boolean(scalar).map(Value::Bool).ok_or_else(|| expected("true or false"))
        }
        FieldType::Int(number) => {
            let value = integer(scalar).ok_or_else(|| expected("a whole number"))?;
            match number.range() {
                (min, max) if (min..=max).contains(&value) => Ok(Value::Int(value)),
                (min, max) => Err(format!("must be from {min} to {max}, but is {value}")),
            }
        }
        FieldType::Double => float(scalar).map(Value::Float).ok_or_else(|| expected("a number")),
        FieldType::Float => match float(scalar) {
            Some(value) if value.is_finite() == (value as f32).is_finite() => {
                Ok(Value::Float((value as f32).into()))
            }
            _ => Err(expected("a number that fits in 32 bits")),
        },
        FieldType::String => string(node).map(Value::from),
        FieldType::Bytes => base64(string(node)?).map(Value::Bytes),
        FieldType::Enum(id) => enumeration(pool.enumeration(id), node).map(Value::Int),
        FieldType::Message(_) => Err(expected("a mapping")),
    }
}

fn boolean(scalar: Scalar<'_>) -> Option<bool> {
    match scalar {
        Scalar::Bool(value) => Some(value),
        Scalar::Text(text) => match text.to_ascii_lowercase().as_str() {
            "true" | "t" | "yes" | "y" | "1" => Some(true),
            "false" | "f" | "no" | "n" | "0" => Some(false),
            _ => None,
        },
        _ => None,
    }
}

/// Converts to an integer. `"5"`, `"0x10"`, `10.0` and `1e3` count as integers too.
fn integer(scalar: Scalar<'_>) -> Option<i128> {
    match scalar {
        Scalar::Int(value) => Some(value),
        Scalar::Text(text) if let Ok(value) = text.parse() => Some(value),
        Scalar::Text(text) if let Scalar::Int(value) = Scalar::of(text, Style::Plain) => {
            Some(value)
        }
        _ => float(scalar).filter(|value| value.fract() == 0.0).map(|value| value as i128),
    }
}

/// Adding zero turns -0 into 0, so that the two spellings give the same bytes.
fn float(scalar: Scalar<'_>) -> Option<f64> {
    match scalar {
        Scalar::Int(value) => Some(value as f64),
        Scalar::Float(value) => Some(value + 0.0),
        Scalar::Text("NaN") => Some(f64::NAN),
        Scalar::Text("Infinity") => Some(f64::INFINITY),
        Scalar::Text("-Infinity") => Some(f64::NEG_INFINITY),
        Scalar::Text(text) => {
            text.parse::<f64>().ok().filter(|value| value.is_finite()).map(|value| value + 0.0)
        }
        Scalar::Null | Scalar::Bool(_) => None,
    }
}

fn string(node: &Node) -> Result<&str, String> {
    let (Content::Scalar(text, style), false) = (&node.content, node.is_null()) else {
        return Err(format!("expected a string, found {}", node.describe()));
    };
    let taken_for = match Scalar::of(text, *style) {
        // Envoy's YAML loader leaves an integer beyond 32 bits a string.
        Scalar::Int(value) if *style == Style::Plain && i32::try_from(value).is_err() => {
            return Ok(text);
        }
        Scalar::Int(_) | Scalar::Float(_) => "a number",
        Scalar::Bool(_) => "a boolean",
        Scalar::Text(_) | Scalar::Null => return Ok(text),
    };
    let quoted = quote(text);
    Err(format!("expected a string, but {text} is {taken_for}; write it in quotes: {quoted}"))
}

/// Decodes base64 of either alphabet, padded or not, on one line or several.
fn base64(text: &str) -> Result<Vec<u8>, String> {
    const CONFIG: GeneralPurposeConfig = GeneralPurposeConfig::new()
        .with_decode_padding_mode(DecodePaddingMode::Indifferent)
        .with_decode_allow_trailing_bits(true);
    const ENGINE: GeneralPurpose = GeneralPurpose::new(&base64::alphabet::STANDARD, CONFIG);
    let standard = text.bytes().filter(|byte| !byte.is_ascii_whitespace()).map(standard_digit);
    ENGINE.decode(standard.collect::<Vec<u8>>()).map_err(|_| "expected bytes in base64".to_owned())
}

fn enumeration(ty: &EnumType, node: &Node) -> Result<i128, String> {
    if ty.is_null() && node.is_null() {
        return Ok(0);
    }
    let text = node.text().unwrap_or_default();
    let named = ty.values.iter().find(|(name, _)| name == text);
    let named =
        named.or_else(|| ty.values.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)));
    let number = named.map(|(_, number)| (*number).into()).or_else(|| integer(node.scalar()?));
    number.filter(|&number| i32::try_from(number).is_ok()).ok_or_else(|| {
        let hint = suggest::hint_or_choices(text, ty.values.iter().map(|(name, _)| name.as_str()));
        let short_name = ty.name.rsplit('.').next().unwrap_or_default();
        format!("{} is not a value of {short_name}{hint}", node.describe())
    })
}

/// The number that a scalar in a `Struct` stands for, if any. Envoy's YAML loader makes a string of every number but a
/// 32-bit integer, and its JSON loader does not. Here a number stays a number, so that YAML and JSON agree, unless that
/// would lose digits, as with version `1.10` or a 20-digit id.
pub(super) fn dynamic_number(cx: &mut Context, text: &str, style: Style, line: u32) -> Option<f64> {
    let is_exact = |value: &f64| value.is_finite() && value.to_string() == text;
    let number = match Scalar::of(text, style) {
        Scalar::Int(value) if style == Style::Number || i32::try_from(value).is_ok() => {
            return Some(value as f64);
        }
        Scalar::Float(value) => return Some(value).filter(|value| value.is_finite()),
        Scalar::Int(value) if value.abs() <= MAX_SAFE_INTEGER => value as f64,
        _ if style == Style::Plain => text.parse().ok().filter(is_exact)?,
        _ => return None,
    };
    let text = if cx.in_secret { "this" } else { text };
    cx.warn(line, || {
        format!("{text} is served as a number, though Envoy's own YAML loader makes it a string; quote it for a string")
    });
    Some(number)
}
