//! Matches the keys of a mapping to a message's fields, and applies field rules and oneof constraints.

use itertools::Itertools;

use super::context::{Context, NOT_SHOWN};
use crate::descriptor::{
    Field, FieldType, JsonForm, MessageType, Pool, Rules, is_misspelt, unknown_field,
};
use crate::message::{Entry, Message, Value};
use crate::text::{Content, Member, Node};

/// Returns the given fields in the order of their numbers. With `typed`, the key `"@type"` is allowed. A field that was
/// probably misspelt is added to `invalid`, so that it is not also reported as missing.
pub(super) fn match_fields<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
    typed: bool,
    invalid: &mut Vec<&'s Field>,
) -> Option<Vec<(&'s Field, &'a Member)>> {
    let pool = cx.pool;
    // A punctuation mistake can put a secret in its parent message, so errors there quote nothing either.
    let holds_secrets = || ty.fields.iter().any(|field| field.sensitive);
    let Some(members) = node.members().or(node.is_null().then_some(&[])) else {
        let is_secret = cx.in_secret || holds_secrets();
        cx.safe_error(node.line, || {
            let found = if is_secret { NOT_SHOWN } else { &found_instead(node) };
            format!("expected a mapping with the fields of {}{found}", ty.short_name())
        });
        return None;
    };
    let mut given = Vec::<(&Field, _)>::new();
    for member in members {
        match ty.field(&member.key) {
            Some(field) => {
                given.retain(|(earlier, _)| earlier.number != field.number);
                if !member.value.is_null() || takes_null(pool, field) {
                    given.push((field, member));
                }
            }
            None if cx.lenient || (typed && &*member.key == "@type") => {}
            None if (cx.in_secret && !is_misspelt(ty, &member.key))
                || (member.key.contains([':', '=', ' ']) && holds_secrets()) =>
            {
                cx.safe_error(member.line, || {
                    let (ty, names) = (ty.short_name(), ty.field_names().join(", "));
                    format!("{ty} has no such field{NOT_SHOWN}; it has {names}")
                })
            }
            None => cx.field_error(&member.key, member.line, || {
                let (message, meant) = unknown_field(pool, ty, &member.key);
                invalid.extend(meant);
                message
            }),
        }
    }
    check_oneof_conflicts(cx, &given);
    given.sort_unstable_by_key(|(field, _)| field.number);
    Some(given)
}

/// Whether null is a value of the field, and not its absence.
fn takes_null(pool: &Pool, field: &Field) -> bool {
    match field.ty {
        FieldType::Message(id) => !field.repeated && pool.message(id).json_form == JsonForm::Value,
        FieldType::Enum(id) => !field.repeated && pool.enumeration(id).is_null(),
        _ => false,
    }
}

fn found_instead(node: &Node) -> String {
    let fix = match &node.content {
        Content::List(items) if items.len() == 1 => "; remove the \"-\"",
        Content::Scalar(text, _) if text.contains(':') && !text.contains(' ') => {
            "; is a space missing after a colon?"
        }
        _ => "",
    };
    format!(", found {}{fix}", node.describe())
}

pub(super) fn check_value(cx: &mut Context<'_, '_>, rules: Option<&Rules>, entry: &Entry<'_>) {
    let rules = rules.filter(|_| cx.validating);
    match rules.and_then(|rules| rules.violation(cx.pool, entry.field.ty, &entry.value)) {
        // A default value reveals no secret.
        Some(violation) if entry.value.is_default() => cx.safe_error(entry.line, || violation),
        Some(violation) => cx.error(entry.line, || violation),
        None => {}
    }
}

fn check_oneof_conflicts<'a>(cx: &mut Context<'_, 'a>, given: &[(&'a Field, &Member)]) {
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
