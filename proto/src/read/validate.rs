//! Applies field rules and oneof constraints while a message is read.

use itertools::Itertools;

use super::context::Context;
use crate::descriptor::{Field, Pool, Rules};
use crate::message::{Entry, Message, Value};
use crate::text::Member;

pub(super) fn check_value(cx: &mut Context<'_, '_>, rules: Option<&Rules>, entry: &Entry<'_>) {
    let rules = rules.filter(|_| cx.validating);
    match rules.and_then(|rules| rules.violation(cx.pool, entry.field.ty, &entry.value)) {
        // A default value reveals no secret.
        Some(violation) if entry.value.is_default() => cx.safe_error(entry.line, || violation),
        Some(violation) => cx.error(entry.line, || violation),
        None => {}
    }
}

pub(super) fn check_oneof_conflicts<'a>(cx: &mut Context<'_, 'a>, given: &[(&'a Field, &Member)]) {
    for (index, (field, member)) in given.iter().enumerate() {
        if field.oneof.is_some()
            && let Some((other, _)) =
                given[..index].iter().find(|(earlier, _)| earlier.oneof == field.oneof)
        {
            let message =
                || format!("cannot be set together with {}; keep one of them", other.name);
            cx.field_error(&field.name, member.line, message);
        }
    }
}

/// Checks for missing fields, and checks lists as a whole. The `invalid` fields already have an error.
pub(super) fn check_message<'a>(
    cx: &mut Context<'_, 'a>,
    message: &Message<'a>,
    invalid: &[&Field],
) {
    let ty = message.ty;
    for field in &ty.fields {
        let Some(rules) = &field.rules else { continue };
        if invalid.iter().any(|invalid| invalid.number == field.number) {
            continue;
        }
        let entries = &message.entries[message.span(field)];
        let violation = if field.repeated {
            list_violation(rules, entries, message.line)
        } else if entries.is_empty() {
            absence_violation(cx.pool, field, rules).map(|violation| (message.line, violation))
        } else {
            None
        };
        if let Some((line, violation)) = violation {
            cx.field_error(&field.name, line, || violation);
        }
    }
    for (id, oneof) in ty.oneofs.iter().enumerate().filter(|(_, oneof)| oneof.required) {
        let mut given =
            message.entries.iter().map(|entry| entry.field).chain(invalid.iter().copied());
        if !given.any(|field| field.oneof == Some(id)) {
            cx.safe_error(message.line, || {
                let members = ty.fields.iter().filter(|field| field.oneof == Some(id));
                let (ty, names) = (ty.short_name(), members.map(|field| &field.name).join(", "));
                format!("{ty} needs its {}: set one of {names}", oneof.name)
            });
        }
    }
}

fn absence_violation(pool: &Pool, field: &Field, rules: &Rules) -> Option<String> {
    if field.has_presence {
        return (rules.required && field.oneof.is_none()).then(|| "is required".to_owned());
    }
    let violation = rules.violation(pool, field.ty, &Value::default_of(pool, field.ty))?;
    Some(format!("is required, and {violation}"))
}

fn list_violation(rules: &Rules, entries: &[Entry<'_>], line: u32) -> Option<(u32, String)> {
    let items =
        |count: usize| if count == 1 { "1 item".to_owned() } else { format!("{count} items") };
    if entries.len() < rules.min_items && !(rules.ignore_empty && entries.is_empty()) {
        return Some((line, format!("needs at least {}", items(rules.min_items))));
    }
    if let Some(max) = rules.max_items
        && let Some(extra) = entries.get(max)
    {
        return Some((extra.line, format!("may have at most {}", items(max))));
    }
    let checked = entries.iter().filter(|_| rules.unique);
    let repeated = checked.duplicates_by(|entry| entry.value.canonical_bytes()).next()?;
    Some((repeated.line, "must not repeat an item".to_owned()))
}
