//! The recursive descent through a message, its fields and their values.

use std::collections::BTreeMap;

use super::context::Context;
use super::fields::{check_message, check_value, match_fields};
use super::scalar::{dynamic_number, read_scalar};
use crate::descriptor::{
    Field, FieldType, JsonForm, MessageType, Rules, TYPE_URL_PREFIX, TYPED_STRUCTS, type_name,
    unknown_type,
};
use crate::message::{Entry, Message, Step, Value, time};
use crate::private_key::holds_key;
use crate::problem::quote;
use crate::suggest;
use crate::text::{Content, Member, Node, Scalar};

impl<'s: 'a, 'a> Context<'s, 'a> {
    /// Reads a message that may have an `"@type"`, which the caller has already checked.
    pub fn read_resource(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        self.nested(node.line, |cx| cx.fields(ty, node, true))
    }

    pub fn read_message(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        self.nested(node.line, |cx| match ty.json_form {
            JsonForm::Ordinary => cx.fields(ty, node, false),
            JsonForm::Any => cx.any(ty, node),
            JsonForm::Duration | JsonForm::Timestamp => cx.time(ty, node),
            JsonForm::Wrapper => cx.wrapper(ty, node),
            JsonForm::Struct | JsonForm::ListValue => cx.collection(ty, node),
            JsonForm::Value => cx.dynamic(ty, node),
        })
    }

    fn fields(&mut self, ty: &'s MessageType, node: &'a Node, typed: bool) -> Option<Message<'s>> {
        let mut invalid = Vec::new();
        let given = match_fields(self, ty, node, typed, &mut invalid)?;
        let mut message = Message { ty, line: node.line, entries: Vec::with_capacity(given.len()) };
        for (field, Member { line, value, .. }) in given {
            let (out, was_in_secret) = (&mut message.entries, self.in_secret);
            self.in_secret |= field.sensitive;
            if !self.at(Step::Field(&field.name), |cx| cx.field(field, *line, value, out)) {
                invalid.push(field);
            }
            self.in_secret = was_in_secret;
        }
        if self.validating && !self.is_over_limit() {
            check_message(self, &message, &invalid);
        }
        message.entries.retain(Entry::is_significant);
        Some(message)
    }

    /// Appends a field's entries to `out`, and returns whether all of them could be read.
    fn field(
        &mut self,
        field: &'s Field,
        line: u32,
        node: &'a Node,
        out: &mut Vec<Entry<'s>>,
    ) -> bool {
        if field.is_map {
            return self.map(field, node, out);
        }
        let rules = field.rules.as_deref();
        if !field.repeated {
            // The key's line is used, because a block scalar or a collection starts on the line below.
            return self.entry(field, rules, line, node).map(|entry| out.push(entry)).is_some();
        }
        let (rules, before) = (rules.and_then(|rules| rules.items.as_deref()), out.len());
        for (index, item) in node.items().iter().enumerate() {
            out.extend(self.at(Step::Index(index), |cx| cx.entry(field, rules, item.line, item)));
        }
        out.len() - before == node.items().len()
    }

    fn map(&mut self, field: &'s Field, node: &'a Node, out: &mut Vec<Entry<'s>>) -> bool {
        let FieldType::Message(id) = field.ty else { return false };
        let ty = self.pool.message(id);
        let (Some(members), [key_field, value_field]) = (node.members(), &ty.fields[..]) else {
            self.error(node.line, || format!("expected a mapping, found {}", node.describe()));
            return false;
        };
        let key_rules = field.rules.as_ref().and_then(|rules| rules.keys.as_deref());
        let value_rules = field.rules.as_ref().and_then(|rules| rules.items.as_deref());
        let (mut sorted, mut is_complete) = (BTreeMap::new(), true);
        for Member { key: text, line, value } in members {
            let line = *line;
            if self.validating && holds_key(text.as_bytes()) {
                self.safe_error(line, || "has a private key in place of a name".to_owned());
                is_complete = false;
                continue;
            }
            let read = self.at(Step::Key(text), |cx| {
                let key = read_scalar(cx, key_field.ty, line, &Node::string(text, line))?;
                let key = Entry { field: key_field, line, value: key };
                check_value(cx, key_rules, &key);
                let value =
                    cx.nested(line, |cx| cx.entry(value_field, value_rules, line, value))?;
                Some(vec![key, value])
            });
            let Some(mut entries) = read else {
                is_complete = false;
                continue;
            };
            let order = match entries[0].value {
                Value::Int(number) => (number, ""),
                Value::Bool(value) => (i128::from(value), ""),
                _ => (0, &**text),
            };
            entries.retain(Entry::is_significant);
            let value = Message { ty, line, entries }.into();
            sorted.insert(order, Entry { field, line, value });
        }
        out.extend(sorted.into_values());
        is_complete
    }

    /// Reads one value of a field.
    fn entry(
        &mut self,
        field: &'s Field,
        rules: Option<&Rules>,
        line: u32,
        node: &'a Node,
    ) -> Option<Entry<'s>> {
        self.count_value(line)?;
        let value = if let FieldType::Message(id) = field.ty {
            let validating = self.validating;
            self.validating &= !rules.is_some_and(|rules| rules.skip);
            let message = self.read_message(self.pool.message(id), node);
            self.validating = validating;
            Value::Message(Message { line, ..message? })
        } else {
            read_scalar(self, field.ty, line, node)?
        };
        Some(Entry { field, line, value }).inspect(|entry| check_value(self, rules, entry))
    }

    fn any(&mut self, any: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let empty = Message::new(any, node.line);
        if node.is_null() || node.members().is_some_and(<[_]>::is_empty) {
            return Some(empty);
        }
        let Some(url) = node.get("@type") else {
            let found = if node.members().is_some() { "none".to_owned() } else { node.describe() };
            return self.fail(node.line, || {
                format!("expected a mapping with an \"@type\", such as {TYPE_URL_PREFIX}envoy.extensions...; found {found}")
            });
        };
        let (pool, text) = (self.pool, url.text().unwrap_or_default());
        let payload = match pool.find_url(text) {
            Some(ty) if TYPED_STRUCTS.contains(&ty.name.as_str()) => self.typed_struct(ty, node)?,
            Some(ty) if ty.json_form == JsonForm::Ordinary => self.read_resource(ty, node)?,
            Some(ty) => self.under_value(ty, node, &[])?,
            None if self.lenient => return Some(empty),
            None => {
                self.field_error("@type", url.line, || unknown_type(pool, text));
                return None;
            }
        };
        let type_url = [TYPE_URL_PREFIX, &payload.ty.name].concat();
        Some(empty.with("type_url", type_url).with("value", payload))
    }

    /// A `TypedStruct` of a known type is another spelling of that type, and is replaced by it. One of an unknown
    /// type passes through for Envoy to read.
    fn typed_struct(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let url = node.get("type_url").or_else(|| node.get("typeUrl"));
        let (line, url) = (url.unwrap_or(node).line, url.and_then(Node::text).unwrap_or_default());
        let (pool, name) = (self.pool, type_name(url));
        match pool.find(name) {
            Some(inner)
                if TYPED_STRUCTS.contains(&name)
                    || !matches!(inner.json_form, JsonForm::Ordinary | JsonForm::Struct) => {}
            Some(inner) => return self.under_value(inner, node, &["type_url", "typeUrl"]),
            None if pool.successor(name).is_some() => {
                return self
                    .at(Step::Field("type_url"), |cx| cx.fail(line, || unknown_type(pool, url)));
            }
            None => self.warn(line, || {
                let hint = suggest::hint(name, pool.message_names()).unwrap_or_default();
                format!(
                    "type {} is unknown here, so its value is served unchecked{hint}",
                    quote(name)
                )
            }),
        }
        self.read_resource(pool.find(TYPED_STRUCTS[0]).unwrap_or(ty), node)
    }

    /// Reads a message that stands under the key `value`.
    fn under_value(
        &mut self,
        ty: &'s MessageType,
        node: &'a Node,
        other_keys: &[&str],
    ) -> Option<Message<'s>> {
        let (mut value, name) = (None, ty.short_name());
        for member in node.members()? {
            match &*member.key {
                "value" => value = Some(&member.value),
                key if self.lenient || key == "@type" || other_keys.contains(&key) => {}
                key => {
                    let message = || {
                        format!("unexpected here; the content of the {name} goes under \"value\"")
                    };
                    self.at(Step::Field(key), |cx| cx.error(member.line, message));
                }
            }
        }
        self.at(Step::Field("value"), |cx| match value {
            Some(value) => cx.read_message(ty, value),
            None if ty.json_form == JsonForm::Value => cx.fail(node.line, || "is required".into()),
            None => {
                let message = Message::new(ty, node.line);
                if cx.validating {
                    check_message(cx, &message, &[]);
                }
                Some(message)
            }
        })
    }

    /// Reads a `Duration` or a `Timestamp`, written as text or as `{seconds, nanos}`.
    fn time(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let parsed = match node.text() {
            Some(text) => time::from_text(ty, text),
            None => time::from_parts(&self.fields(ty, node, false)?),
        };
        let message = parsed.and_then(|nanoseconds| time::to_message(ty, node.line, nanoseconds));
        message.map_err(|error| self.error(node.line, || error)).ok()
    }

    fn wrapper(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        if node.members().is_some() || node.is_null() {
            return self.fields(ty, node, false);
        }
        let value = read_scalar(self, ty.fields.first()?.ty, node.line, node)?;
        Some(Message::new(ty, node.line).with("value", value))
    }

    /// Reads a `Struct` or a `ListValue`, which is written as its only field.
    fn collection(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let (mut message, field) = (Message::new(ty, node.line), ty.fields.first()?);
        let is_complete =
            node.is_null() || self.field(field, node.line, node, &mut message.entries);
        is_complete.then_some(message)
    }

    /// Reads a `Value`, whose type follows from how it is written.
    fn dynamic(&mut self, ty: &'s MessageType, node: &'a Node) -> Option<Message<'s>> {
        let message = Message::new(ty, node.line);
        let mut collection = |field| {
            let child = self.read_message(message.new_child(self.pool, field).ty, node)?;
            Some((field, Value::Message(child)))
        };
        let (field, value) = match &node.content {
            Content::Map(_) => collection("struct_value")?,
            Content::List(_) => collection("list_value")?,
            Content::Scalar(text, style) => match Scalar::of(text, *style) {
                Scalar::Null => ("null_value", Value::Int(0)),
                Scalar::Bool(value) => ("bool_value", Value::Bool(value)),
                _ => match dynamic_number(self, text, *style, node.line) {
                    Some(number) => ("number_value", Value::Float(number + 0.0)),
                    None => ("string_value", Value::from(&**text)),
                },
            },
        };
        Some(message.with(field, value))
    }
}
