//! Matches the keys of a mapping to a message's fields, and reports the unknown ones.

use itertools::Itertools;

use super::context::{Context, NOT_SHOWN};
use super::validate::check_oneof_conflicts;
use crate::descriptor::{
    Field, FieldType, JsonForm, MessageType, Pool, is_misspelt, unknown_field,
};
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
