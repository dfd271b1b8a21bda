//! The recursive descent through a message, its fields and their values.

use std::collections::BTreeMap;

use super::context::Context;
use super::fields::{MatchedFields, match_fields};
use super::scalar::read_scalar;
use super::validate::{check_message, check_value};
use super::well_known::{dynamic_number, time_from_parts, time_from_text, time_message};
use crate::descriptor::{
    Field, FieldType, JsonForm, MessageType, Rules, TYPE_URL_PREFIX, TYPED_STRUCTS, type_name,
    unknown_type,
};
use crate::message::{Entry, Message, Step, Value};
use crate::private_key::holds_key;
use crate::problem::quote;
use crate::suggest;
use crate::text::{Content, Member, Node, Scalar};

/// Reads a message that may have an `"@type"`, which the caller has already checked.
pub(crate) fn read_resource<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    cx.nested(node.line, |cx| read_fields(cx, ty, node, true))
}

pub(crate) fn read_message<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    cx.nested(node.line, |cx| match ty.json_form {
        JsonForm::Ordinary => read_fields(cx, ty, node, false),
        JsonForm::Any => read_any(cx, ty, node),
        JsonForm::Duration | JsonForm::Timestamp => read_time(cx, ty, node),
        JsonForm::Wrapper => read_wrapper(cx, ty, node),
        JsonForm::Struct | JsonForm::ListValue => read_collection(cx, ty, node),
        JsonForm::Value => read_dynamic(cx, ty, node),
    })
}

fn read_fields<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
    typed: bool,
) -> Option<Message<'s>> {
    let MatchedFields { given, mut invalid } = match_fields(cx, ty, node, typed)?;
    let mut message = Message { ty, line: node.line, entries: Vec::with_capacity(given.len()) };
    for (field, member) in given {
        let (out, was_in_secret) = (&mut message.entries, cx.in_secret);
        cx.in_secret |= field.sensitive;
        if !cx.at(Step::Field(&field.name), |cx| {
            read_field(cx, field, member.line, &member.value, out)
        }) {
            invalid.push(field);
        }
        cx.in_secret = was_in_secret;
    }
    if cx.validating && !cx.is_over_limit() {
        check_message(cx, &message, &invalid);
    }
    message.entries.retain(Entry::is_significant);
    Some(message)
}

/// Appends a field's entries to `out`, and returns whether all of them could be read.
fn read_field<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    field: &'s Field,
    line: u32,
    node: &'a Node,
    out: &mut Vec<Entry<'s>>,
) -> bool {
    let rules = field.rules.as_deref();
    if let (true, FieldType::Message(id)) = (field.is_map, field.ty) {
        return read_map(cx, field, cx.pool.message(id), node, out);
    }
    if !field.repeated {
        // The key's line is used, because a block scalar or a collection starts on the line below.
        let value = read_value(cx, field.ty, rules, line, node);
        return value.map(|value| out.push(Entry { field, line, value })).is_some();
    }
    let (rules, mut is_complete) = (rules.and_then(|rules| rules.items.as_deref()), true);
    for (index, item) in node.items().iter().enumerate() {
        match cx.at(Step::Index(index), |cx| read_value(cx, field.ty, rules, item.line, item)) {
            Some(value) => out.push(Entry { field, line: item.line, value }),
            None => is_complete = false,
        }
    }
    is_complete
}

fn read_map<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    field: &'s Field,
    entry_type: &'s MessageType,
    node: &'a Node,
    out: &mut Vec<Entry<'s>>,
) -> bool {
    let (Some(members), [key_field, value_field]) = (node.members(), &entry_type.fields[..]) else {
        cx.error(node.line, || format!("expected a mapping, found {}", node.describe()));
        return false;
    };
    let key_rules = field.rules.as_ref().and_then(|rules| rules.keys.as_deref());
    let value_rules = field.rules.as_ref().and_then(|rules| rules.items.as_deref());
    let (mut sorted, mut is_complete) = (BTreeMap::new(), true);
    for Member { key: text, line, value } in members {
        let line = *line;
        if cx.validating && holds_key(text.as_bytes()) {
            cx.safe_error(line, || "has a private key in place of a name".to_owned());
            is_complete = false;
            continue;
        }
        let read = cx.at(Step::Key(text), |cx| {
            let key = read_scalar(cx, key_field.ty, key_rules, line, &Node::string(text, line))?;
            let value =
                cx.nested(line, |cx| read_value(cx, value_field.ty, value_rules, line, value))?;
            Some((key, value))
        });
        let Some((key, value)) = read else {
            is_complete = false;
            continue;
        };
        let order = match &key {
            Value::Int(number) => (*number, ""),
            Value::Bool(value) => (i128::from(*value), ""),
            _ => (0, &**text),
        };
        let mut entries = vec![
            Entry { field: key_field, line, value: key },
            Entry { field: value_field, line, value },
        ];
        entries.retain(Entry::is_significant);
        sorted.insert(
            order,
            Entry { field, line, value: Message { ty: entry_type, line, entries }.into() },
        );
    }
    out.extend(sorted.into_values());
    is_complete
}

fn read_value<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: FieldType,
    rules: Option<&Rules>,
    line: u32,
    node: &'a Node,
) -> Option<Value<'s>> {
    cx.count_value(line)?;
    let FieldType::Message(id) = ty else { return read_scalar(cx, ty, rules, line, node) };
    let validating = cx.validating;
    cx.validating &= !rules.is_some_and(|rules| rules.skip);
    let message = read_message(cx, cx.pool.message(id), node);
    cx.validating = validating;
    let value = Value::Message(Message { line, ..message? });
    check_value(cx, ty, rules, line, &value);
    Some(value)
}

fn read_any<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    any: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    let empty = Message::new(any, node.line);
    if node.is_null() || node.members().is_some_and(<[_]>::is_empty) {
        return Some(empty);
    }
    let Some(url) = node.get("@type") else {
        let found = if node.members().is_some() { "none".to_owned() } else { node.describe() };
        return cx.fail(node.line, || {
            format!("expected a mapping with an \"@type\", such as {TYPE_URL_PREFIX}envoy.extensions...; found {found}")
        });
    };
    let (pool, text) = (cx.pool, url.text().unwrap_or_default());
    let payload = match pool.find_url(text) {
        Some(ty) if TYPED_STRUCTS.contains(&ty.name.as_str()) => read_typed_struct(cx, ty, node)?,
        Some(ty) if ty.json_form == JsonForm::Ordinary => read_resource(cx, ty, node)?,
        Some(ty) => read_under_value(cx, ty, node, &[])?,
        None if cx.lenient => return Some(empty),
        None => {
            return cx.at(Step::Field("@type"), |cx| {
                cx.safe_error(url.line, || unknown_type(pool, text));
                None
            });
        }
    };
    Some(
        empty
            .with("type_url", [TYPE_URL_PREFIX, &payload.ty.name].concat().as_str())
            .with("value", payload),
    )
}

/// A `TypedStruct` of a known type is another spelling of that type, and is replaced by it. One of an unknown
/// type passes through for Envoy to read.
fn read_typed_struct<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    let url = node.get("type_url").or_else(|| node.get("typeUrl"));
    let (line, url) =
        (url.map_or(node.line, |url| url.line), url.and_then(Node::text).unwrap_or_default());
    let (pool, name) = (cx.pool, type_name(url));
    match pool.find(name) {
        Some(inner)
            if TYPED_STRUCTS.contains(&name)
                || !matches!(inner.json_form, JsonForm::Ordinary | JsonForm::Struct) => {}
        Some(inner) => return read_under_value(cx, inner, node, &["type_url", "typeUrl"]),
        None if pool.successor(name).is_some() => {
            return cx.at(Step::Field("type_url"), |cx| cx.fail(line, || unknown_type(pool, url)));
        }
        None => cx.warn(line, || {
            let hint = suggest::hint(name, pool.message_names()).unwrap_or_default();
            format!("type {} is unknown here, so its value is served unchecked{hint}", quote(name))
        }),
    }
    read_resource(cx, pool.find(TYPED_STRUCTS[0]).unwrap_or(ty), node)
}

/// Reads a message that stands under the key `value`.
fn read_under_value<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
    other_keys: &[&str],
) -> Option<Message<'s>> {
    for member in node.members()? {
        if !cx.lenient
            && !["@type", "value"].contains(&&*member.key)
            && !other_keys.contains(&&*member.key)
        {
            let message = || {
                format!(
                    "unexpected here; the content of the {} goes under \"value\"",
                    ty.short_name()
                )
            };
            cx.at(Step::Field(&member.key), |cx| cx.error(member.line, message));
        }
    }
    cx.at(Step::Field("value"), |cx| {
        match node.members()?.iter().find(|member| &*member.key == "value") {
            Some(member) => read_message(cx, ty, &member.value),
            None if ty.json_form == JsonForm::Value => {
                cx.fail(node.line, || "is required".to_owned())
            }
            None => {
                let message = Message::new(ty, node.line);
                if cx.validating {
                    check_message(cx, &message, &[]);
                }
                Some(message)
            }
        }
    })
}

fn read_time<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    let parsed = match node.text() {
        Some(text) => time_from_text(ty, text),
        None => time_from_parts(&read_fields(cx, ty, node, false)?),
    };
    time_message(cx, ty, node, parsed)
}

fn read_wrapper<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    if node.members().is_some() || node.is_null() {
        return read_fields(cx, ty, node, false);
    }
    let value = read_scalar(cx, ty.fields.first()?.ty, None, node.line, node)?;
    Some(Message::new(ty, node.line).with("value", value))
}

/// Reads a `Struct` or a `ListValue`, which is written as its only field.
fn read_collection<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    let mut message = Message::new(ty, node.line);
    let is_complete =
        node.is_null() || read_field(cx, ty.fields.first()?, node.line, node, &mut message.entries);
    is_complete.then_some(message)
}

/// Reads a `Value`, whose type follows from how it is written.
fn read_dynamic<'s: 'a, 'a>(
    cx: &mut Context<'s, 'a>,
    ty: &'s MessageType,
    node: &'a Node,
) -> Option<Message<'s>> {
    let (name, value) = match &node.content {
        Content::Map(_) => (
            "struct_value",
            read_message(cx, cx.pool.builtin_type("google.protobuf.Struct"), node)?.into(),
        ),
        Content::List(_) => (
            "list_value",
            read_message(cx, cx.pool.builtin_type("google.protobuf.ListValue"), node)?.into(),
        ),
        Content::Scalar(text, style) => match Scalar::of(text, *style) {
            Scalar::Null => ("null_value", Value::Int(0)),
            Scalar::Bool(value) => ("bool_value", Value::Bool(value)),
            scalar => match dynamic_number(cx, scalar, text, *style, node.line) {
                Some(number) => ("number_value", Value::Float(number + 0.0)),
                None => ("string_value", Value::from(&**text)),
            },
        },
    };
    Some(Message {
        ty,
        line: node.line,
        entries: vec![Entry { field: ty.field(name)?, line: node.line, value }],
    })
}
