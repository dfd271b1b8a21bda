//! Puts the stored secrets back into a document that was read redacted.
//!
//! A placeholder is filled only from the same place: the same resource, and the same chain of types and fields. So a
//! restored secret is always hidden again when it is read. A placeholder without a certain match is an error.

use std::borrow::Cow;

use super::classify::{Sensitivity, classify, is_unknown_payload};
use super::mask::{mask, redacted};
use super::pairing::{Item, pair_items};
use crate::descriptor::{JsonForm, Pool};
use crate::message::{Entry, Message, Path, Step, Value, decode_resource};
use crate::private_key::{KEY_PLACEHOLDER, PLACEHOLDER};
use crate::problem::{Problems, Report, Subject};
use crate::resource::Resource;

/// The fields that identify an edited item of a list. The first one that is set counts.
const LABELS: [&str; 3] = ["name", "filter_chain_match", "match"];

pub(crate) fn restore<'a>(
    pool: &Pool,
    resources: &'a [Resource],
    stored: impl Fn(&Resource) -> Option<Resource>,
) -> Result<(Cow<'a, [Resource]>, Vec<String>), Problems> {
    let (mut restored, mut report) = (Cow::Borrowed(resources), Report::default());
    let finder = memchr::memmem::Finder::new(PLACEHOLDER);
    for (index, resource) in resources.iter().enumerate() {
        if finder.find(&resource.body).is_none() {
            continue;
        }
        let mut message = decode_resource(pool, resource)?;
        let before = stored(resource);
        let old = before.as_ref().and_then(|before| decode_resource(pool, before).ok());
        let redacted = old.clone().and_then(|old| redacted(pool, old));
        let subject = Subject::default().named(resource.kind, &resource.name);
        let (path, report) = (Path::default(), &mut report);
        let mut restorer = Restorer { pool, path, subject, report, restored_an_any_value: false };
        restorer.message(&mut message, old.as_ref().zip(redacted.as_ref()), false);
        let resource = &mut restored.to_mut()[index];
        resource.body = message.encode().into_boxed_slice().into();
        if let Some(before) = before.filter(|_| restorer.restored_an_any_value) {
            resource.references.extend(before.references);
            resource.references.sort();
            resource.references.dedup();
        }
    }
    Ok((restored, report.finish()?))
}

/// A stored value and its redacted form. Above their secrets, both have the same entries.
type Stored<'m, T> = Option<(&'m T, &'m T)>;

struct Restorer<'s, 'r> {
    pool: &'s Pool,
    path: Path<'s>,
    subject: Subject,
    report: &'r mut Report,
    /// Whether an `Any` was restored. Its references were not seen when the input was read.
    restored_an_any_value: bool,
}

impl<'s> Restorer<'s, '_> {
    fn message(&mut self, new: &mut Message<'s>, stored: Stored<Message<'s>>, sensitive: bool) {
        let stored = stored.filter(|(old, _)| std::ptr::eq(old.ty, new.ty));
        let mut start = 0;
        while let Some(field) = new.entries.get(start).map(|entry| entry.field) {
            let run = new.span(field);
            start = run.end;
            let needs_restoring =
                |&at: &usize| self.needs_restoring(new, &new.entries[at], sensitive);
            let to_restore: Vec<usize> = run.clone().filter(needs_restoring).collect();
            if to_restore.is_empty() {
                continue;
            }
            // With another `type_url`, the secret in a `TypedStruct` would be interpreted differently.
            let stored = stored.filter(|(old, _)| {
                !is_unknown_payload(new, field) || old.string("type_url") == new.string("type_url")
            });
            let (old, redacted) = stored.map_or((&[][..], &[][..]), |(old, redacted)| {
                (&old.entries[old.span(field)], &redacted.entries[redacted.span(field)])
            });
            let pairs = if field.repeated {
                pair_items(&pairing_items(&new.entries[run.clone()]), &pairing_items(redacted))
            } else {
                vec![(!old.is_empty()).then_some(0)]
            };
            if let Some((old, _)) = stored.filter(|_| field.name == "private_key") {
                self.check_certificate(new, old);
            }

            let is_step = new.ty.json_form != JsonForm::Any && !new.ty.is_map_entry;
            let depth = self.path.len();
            for at in to_restore {
                let (sensitivity, index) =
                    (classify(new, &new.entries[at], sensitive), at - run.start);
                let stored = pairs[index].map(|other| (&old[other].value, &redacted[other].value));
                self.path.extend(is_step.then_some(Step::Field(&field.name)));
                self.path.extend(field.repeated.then_some(Step::Index(index)));
                self.value(&mut new.entries[at].value, stored, sensitivity);
                self.path.truncate(depth);
            }
        }
    }

    fn value(&mut self, new: &mut Value<'s>, stored: Stored<Value<'s>>, sensitivity: Sensitivity) {
        let is_mask = self.is_mask(new);
        match (stored, sensitivity, new) {
            (Some((old, redacted)), _, new) if is_mask && self.is_mask(redacted) => {
                let old_form = old.as_message().map(|old| old.ty.json_form);
                self.restored_an_any_value |= old_form == Some(JsonForm::Any);
                *new = old.clone();
            }
            (stored, Sensitivity::Mixed { sensitive }, Value::Message(new)) if !is_mask => {
                // A message that is secret as a whole is never restored field by field.
                let stored = stored
                    .filter(|(_, redacted)| !self.is_mask(redacted))
                    .and_then(|(old, redacted)| old.as_message().zip(redacted.as_message()));
                self.message(new, stored, sensitive);
            }
            _ => self.report.error(|| {
                let message = format!(
                    "holds the placeholder {PLACEHOLDER}, and no stored value is certainly the one that it stands \
                     for; write the real value, or leave the resource's name and this item's place as they are stored"
                );
                self.subject.problem(&self.path.to_string(), 0, &message)
            }),
        }
    }

    /// Whether the entry holds a placeholder to fill. Outside a sensitive field only [`KEY_PLACEHOLDER`] counts, and
    /// [`PLACEHOLDER`] is ordinary text.
    fn needs_restoring(&self, parent: &Message<'s>, entry: &Entry<'s>, sensitive: bool) -> bool {
        match (classify(parent, entry, sensitive), &entry.value) {
            (_, value) if self.is_masked_as(value, KEY_PLACEHOLDER) => true,
            (Sensitivity::Secret | Sensitivity::Key, Value::Message(message)) => {
                self.contains_mask(message)
            }
            (Sensitivity::Secret, value) => self.is_mask(value),
            (Sensitivity::Mixed { sensitive }, value @ Value::Message(child)) => {
                let mut entries = child.entries.iter();
                (child.ty.json_form == JsonForm::Any && self.is_mask(value))
                    || entries.any(|entry| self.needs_restoring(child, entry, sensitive))
            }
            _ => false,
        }
    }

    fn contains_mask(&self, message: &Message<'s>) -> bool {
        message.entries.iter().any(|entry| match &entry.value {
            Value::Message(child) => self.contains_mask(child),
            value => self.is_mask(value),
        })
    }

    fn is_mask(&self, value: &Value<'s>) -> bool {
        self.is_masked_as(value, PLACEHOLDER) || self.is_masked_as(value, KEY_PLACEHOLDER)
    }

    fn is_masked_as(&self, value: &Value<'s>, placeholder: &str) -> bool {
        match value {
            Value::String(text) => text.trim() == placeholder,
            Value::Bytes(bytes) => bytes.trim_ascii() == placeholder.as_bytes(),
            Value::Message(message) if could_be_mask(message) => {
                message.encode() == mask(self.pool, value, placeholder).canonical_bytes()
            }
            _ => false,
        }
    }

    /// A document that was read before a rotation would pair the old certificate with the new key.
    fn check_certificate(&mut self, new: &Message<'s>, old: &Message<'s>) {
        let [new, old] =
            [new, old].map(|message| message.get("certificate_chain").map(Value::canonical_bytes));
        if new != old {
            let message = "the certificate changes while its stored private key is kept; \
                           proxies reject a certificate that was made for another key";
            self.report.warn(|| self.subject.problem(&self.path.to_string(), 0, message));
        }
    }
}

/// A cheap test that spares encoding most messages.
fn could_be_mask(message: &Message<'_>) -> bool {
    match (message.ty.json_form, message.child("value"), message.child("fields")) {
        (JsonForm::Any, Some(payload), _) => payload.ty.json_form == JsonForm::Wrapper,
        (JsonForm::Struct, _, Some(member)) => {
            message.entries.len() == 1 && member.string("key") == "redacted"
        }
        _ => false,
    }
}

fn pairing_items(entries: &[Entry<'_>]) -> Vec<Option<Item>> {
    let item = |value: &Value<'_>| Item { content: value.canonical_bytes(), label: label(value) };
    entries.iter().map(|entry| Some(item(&entry.value))).collect()
}

fn label(item: &Value<'_>) -> Vec<u8> {
    let label = item.as_message().and_then(|message| match message.ty.is_map_entry {
        true => message.get("key"),
        false => LABELS.iter().find_map(|name| message.get(name)),
    });
    label.map(Value::canonical_bytes).unwrap_or_default()
}
