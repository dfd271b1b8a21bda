//! Reads field rules from a decoded `validate.FieldRules`, and applies them to a value.

use std::fmt;

use itertools::Itertools;
use regex::Regex;

use super::time;
use super::tree::{Message, Value};
use crate::descriptor::{Bound, Constant, FieldType, JsonForm, Pool, Rules, TextRule};
use crate::problem::quote;

impl Rules {
    pub fn from_message(field_rules: &Message<'_>) -> Rules {
        let mut rules = Rules::default();
        for entry in &field_rules.entries {
            let Value::Message(group) = &entry.value else { continue };
            for rule in &group.entries {
                if rules.add(group, &rule.field.name, &rule.value).is_none() {
                    rules.unsupported.push(format!("{}.{}", entry.field.name, rule.field.name));
                }
            }
        }
        rules
    }

    fn add(&mut self, group: &Message<'_>, name: &str, value: &Value<'_>) -> Option<()> {
        let on = matches!(value, Value::Bool(true));
        let count = || usize::try_from(value.as_int()?).ok();
        let bound = |inclusive| Some(Bound { limit: Constant::of(value)?, inclusive });
        let is_string = group.ty.short_name() == "StringRules";
        match name {
            "required" => self.required = on,
            "skip" => self.skip = on,
            "ignore_empty" => self.ignore_empty = on,
            "unique" => self.unique = on,
            "defined_only" => self.defined_only = on,
            "min_items" | "min_pairs" => self.min_items = count()?,
            "max_items" | "max_pairs" => self.max_items = Some(count()?),
            "items" | "values" | "keys" => {
                let mut inner = Box::new(Rules::from_message(value.as_message()?));
                self.unsupported.append(&mut inner.unsupported);
                *(if name == "keys" { &mut self.keys } else { &mut self.items }) = Some(inner);
            }
            "gt" | "gte" => self.lower = Some(bound(name == "gte")?),
            "lt" | "lte" => self.upper = Some(bound(name == "lte")?),
            "const" | "in" => self.allowed.push(Constant::of(value)?),
            "not_in" => self.forbidden.push(Constant::of(value)?),
            "min_len" if is_string => self.text.push(TextRule::MinChars(count()?)),
            "max_len" if is_string => self.text.push(TextRule::MaxChars(count()?)),
            "min_len" | "min_bytes" => self.text.push(TextRule::MinBytes(count()?)),
            "max_len" | "max_bytes" => self.text.push(TextRule::MaxBytes(count()?)),
            "prefix" => self.text.push(TextRule::Prefix(value.as_str()?.to_owned())),
            "suffix" => self.text.push(TextRule::Suffix(value.as_str()?.to_owned())),
            "pattern" if is_string => {
                self.text.push(TextRule::Pattern(Regex::new(value.as_str()?).ok()?))
            }
            "strict" => {}
            "well_known_regex" => self.text.push(match (group.get("strict"), value.as_int()?) {
                (Some(Value::Bool(false)), 1 | 2) => TextRule::OneLine,
                (_, 1) => TextRule::HeaderName,
                (_, 2) => TextRule::HeaderValue,
                _ => return None,
            }),
            _ => return None,
        }
        Some(())
    }

    /// What is wrong with one value: a field's, a list's item, or a map's key or value.
    pub fn violation(&self, pool: &Pool, ty: FieldType, value: &Value<'_>) -> Option<String> {
        if let Value::Message(wrapper) = value
            && wrapper.ty.json_form == JsonForm::Wrapper
        {
            let inner = wrapper.ty.fields.first()?.ty;
            let default = Value::default_of(pool, inner);
            return self.violation(pool, inner, wrapper.get("value").unwrap_or(&default));
        }
        if self.ignore_empty && value.is_default() {
            return None;
        }
        if let (FieldType::Enum(id), Value::Int(number)) = (ty, value) {
            let ty = pool.enumeration(id);
            let permitted = |number: i128| self.permits(&Constant::Int(number));
            if permitted(*number) && (!self.defined_only || ty.name_of(*number).is_some()) {
                return None;
            }
            let choices = ty.values.iter().filter(|(_, number)| permitted((*number).into()));
            return Some(format!("must be one of: {}", choices.map(|(name, _)| name).join(", ")));
        }
        if let Some(violation) = self.text.iter().find_map(|rule| rule.violation(value)) {
            return Some(violation);
        }
        let has_bounds = self.lower.is_some() || self.upper.is_some();
        if !has_bounds && self.allowed.is_empty() && self.forbidden.is_empty() {
            return None;
        }
        let found = Constant::of(value)?;
        if !self.permits(&found) {
            return Some(match &self.allowed[..] {
                [] => format!("must not be {found}"),
                [only] => format!("must be {only}"),
                allowed => format!("must be one of: {}", allowed.iter().join(", ")),
            });
        }
        self.range_violation(&found)
    }

    fn permits(&self, found: &Constant) -> bool {
        (self.allowed.is_empty() || self.allowed.contains(found)) && !self.forbidden.contains(found)
    }

    fn range_violation(&self, found: &Constant) -> Option<String> {
        let (lower, upper) = (self.lower.as_ref(), self.upper.as_ref());
        let is_at = |bound: &Bound| bound.inclusive && *found == bound.limit;
        let above = lower.is_none_or(|bound| *found > bound.limit || is_at(bound));
        let below = upper.is_none_or(|bound| *found < bound.limit || is_at(bound));
        // A lower bound above the upper one asks for a value outside the range.
        let outside = lower.zip(upper).is_some_and(|(lower, upper)| lower.limit > upper.limit);
        if (above && below) || (outside && (above || below)) {
            return None;
        }
        let describe = |bound: &Bound, inclusive, exclusive| {
            format!("{} {}", if bound.inclusive { inclusive } else { exclusive }, bound.limit)
        };
        let lower = lower.map(|bound| describe(bound, "at least", "greater than"));
        let upper = upper.map(|bound| describe(bound, "at most", "less than"));
        let limits = lower.into_iter().chain(upper).join(if outside { " or " } else { " and " });
        Some(format!("must be {limits}, but is {found}"))
    }
}

impl TextRule {
    /// The message does not quote the value, which may be a secret.
    fn violation(&self, value: &Value<'_>) -> Option<String> {
        let (text, bytes) = match value {
            Value::String(text) => (text.as_str(), text.len()),
            Value::Bytes(bytes) => ("", bytes.len()),
            _ => return None,
        };
        let in_token = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+,-.^_|~`".contains(c);
        let name = text.strip_prefix(':').unwrap_or(text);
        Some(match self {
            TextRule::MinChars(1) | TextRule::MinBytes(1) if bytes == 0 => {
                "must not be empty".to_owned()
            }
            TextRule::MinChars(n) if text.chars().take(*n).count() < *n => {
                format!("must have at least {n} characters")
            }
            TextRule::MaxChars(n) if text.chars().count() > *n => {
                format!("must have at most {n} characters")
            }
            TextRule::MinBytes(n) if bytes < *n => format!("must have at least {n} bytes"),
            TextRule::MaxBytes(n) if bytes > *n => format!("must have at most {n} bytes"),
            TextRule::Prefix(prefix) if !text.starts_with(prefix) => {
                format!("must start with {}", quote(prefix))
            }
            TextRule::Suffix(suffix) if !text.ends_with(suffix) => {
                format!("must end with {}", quote(suffix))
            }
            TextRule::Pattern(pattern) if !pattern.is_match(text) => {
                format!("must match {pattern}")
            }
            TextRule::HeaderName if name.is_empty() || !name.chars().all(in_token) => {
                "must be a valid HTTP header name".to_owned()
            }
            TextRule::HeaderValue if text.chars().any(|c| c.is_ascii_control() && c != '\t') => {
                "must not hold control characters".to_owned()
            }
            TextRule::OneLine if text.contains(['\0', '\n', '\r']) => {
                "must not hold line breaks or NUL".to_owned()
            }
            _ => return None,
        })
    }
}

impl Constant {
    fn of(value: &Value<'_>) -> Option<Constant> {
        Some(match value {
            Value::Bool(value) => Constant::Bool(*value),
            Value::Int(value) => Constant::Int(*value),
            Value::Float(value) => Constant::Float(*value),
            Value::String(text) => Constant::Text(text.clone()),
            Value::Message(message) => match message.ty.json_form {
                JsonForm::Duration => Constant::Nanoseconds(time::nanoseconds(message)),
                JsonForm::Any => Constant::Text(message.string("type_url").to_owned()),
                _ => return None,
            },
            Value::Bytes(_) => return None,
        })
    }
}

impl fmt::Display for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Constant::Bool(value) => value.fmt(f),
            Constant::Int(value) => value.fmt(f),
            Constant::Float(value) => value.fmt(f),
            Constant::Nanoseconds(value) => f.write_str(&time::format_duration(*value)),
            Constant::Text(text) => f.write_str(&quote(text)),
        }
    }
}
