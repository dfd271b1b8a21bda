//! Puts the stored secrets back into a document that was read redacted.
//!
//! A placeholder is filled only from the same place: the same resource, and the same chain of types and fields. So the
//! secret is hidden where it lands, as it was where it came from. A placeholder whose place is in doubt is an error.

use std::borrow::Cow;

use super::pairing::{Item, partners};
use super::{KEY_PLACEHOLDER, PLACEHOLDER, Part, conceal, is_unknown_payload, mask, part};
use crate::message::{Entry, Message, Path, Step, Value};
use crate::problem::{Problems, Report, Subject};
use crate::schema::Shape;
use crate::{Resource, Schema};

/// What tells an edited item of a list from its neighbours: the first of these that it has.
const LABELS: [&str; 3] = ["name", "filter_chain_match", "match"];

impl Schema {
    /// The resources with each placeholder replaced by what it hides in the resource that `stored` gives, and warnings.
    pub fn restore<'a>(
        &self,
        resources: &'a [Resource],
        stored: impl Fn(&Resource) -> Option<Resource>,
    ) -> Result<(Cow<'a, [Resource]>, Vec<String>), Problems> {
        let (mut restored, mut report) = (Cow::Borrowed(resources), Report::default());
        let finder = memchr::memmem::Finder::new(PLACEHOLDER);
        for (index, resource) in resources.iter().enumerate() {
            if finder.find(&resource.body).is_none() {
                continue;
            }
            let mut message = self.decode(resource)?;
            let before = stored(resource);
            let old = before.as_ref().and_then(|before| self.decode(before).ok());
            let shown = old.clone().and_then(|mut shown| conceal(self, &mut shown).map(|()| shown));
            let subject = Subject::default().named(resource.kind, &resource.name);
            let mut restorer = Restorer {
                schema: self,
                path: Path::default(),
                subject,
                report: &mut report,
                whole_messages: false,
            };
            let stored = old.as_ref().zip(shown.as_ref());
            restorer.message(&mut message, stored.map(|(old, shown)| Stored { old, shown }), false);
            let resource = &mut restored.to_mut()[index];
            resource.body = message.encode().into_boxed_slice().into();
            if let Some(before) = before.filter(|_| restorer.whole_messages) {
                resource.references.extend(before.references);
                resource.references.sort();
                resource.references.dedup();
            }
        }
        Ok((restored, report.finish()?))
    }
}

/// Something as it is stored and as readers see it. Down to its secrets both have the same entries.
struct Stored<'m, T> {
    old: &'m T,
    shown: &'m T,
}

struct Restorer<'s, 'r> {
    schema: &'s Schema,
    path: Path<'s>,
    subject: Subject,
    report: &'r mut Report,
    /// An `Any` was put back. The reader has not seen what that refers to.
    whole_messages: bool,
}

impl<'s> Restorer<'s, '_> {
    fn message(
        &mut self,
        new: &mut Message<'s>,
        stored: Option<Stored<'_, Message<'s>>>,
        sensitive: bool,
    ) {
        let stored = stored.filter(|stored| std::ptr::eq(stored.old.ty, new.ty));
        let mut start = 0;
        while let Some(field) = new.entries.get(start).map(|entry| entry.field) {
            let run = new.span(field);
            start = run.end;
            let wanting: Vec<usize> =
                run.clone().filter(|at| self.wants(new, &new.entries[*at], sensitive)).collect();
            if wanting.is_empty() {
                continue;
            }
            // Under another name, the content of a `TypedStruct` would be read in another way.
            let stored = stored.as_ref().filter(|stored| {
                !is_unknown_payload(new, field)
                    || stored.old.string("type_url") == new.string("type_url")
            });
            let (old, shown) = stored.map_or((&[][..], &[][..]), |Stored { old, shown }| {
                (&old.entries[old.span(field)], &shown.entries[shown.span(field)])
            });
            let partners = match field.repeated {
                true => partners(&describe(&new.entries[run.clone()]), &describe(shown)),
                false => vec![(!old.is_empty()).then_some(0)],
            };
            if let Some(stored) = stored.filter(|_| field.name == "private_key") {
                self.check_certificate(new, stored.old);
            }

            let is_step = new.ty.shape != Shape::Any && !new.ty.is_map_entry;
            if is_step {
                self.path.push(Step::Field(&field.name));
            }
            for at in wanting {
                let (part, index) = (part(new, &new.entries[at], sensitive), at - run.start);
                let stored = partners[index]
                    .map(|other| Stored { old: &old[other].value, shown: &shown[other].value });
                if field.repeated {
                    self.path.push(Step::Index(index));
                }
                self.value(&mut new.entries[at].value, stored, part);
                if field.repeated {
                    self.path.pop();
                }
            }
            if is_step {
                self.path.pop();
            }
        }
    }

    fn value(&mut self, new: &mut Value<'s>, stored: Option<Stored<'_, Value<'s>>>, part: Part) {
        let is_mask = self.is_mask(new);
        match (stored, part, new) {
            (Some(Stored { old, shown }), _, new) if is_mask && self.is_mask(shown) => {
                self.whole_messages |= old.as_message().is_some_and(|it| it.ty.shape == Shape::Any);
                *new = old.clone();
            }
            (stored, Part::Mixed { sensitive }, Value::Message(new)) if !is_mask => {
                let stored = stored.and_then(|Stored { old, shown }| {
                    // A secret's parts are not to be had one by one.
                    (!self.is_mask(shown)).then_some(())?;
                    Some(Stored { old: old.as_message()?, shown: shown.as_message()? })
                });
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

    /// Whether there is a placeholder in the entry where a secret belongs. Elsewhere only that of a key counts, and
    /// the other is text like any other.
    fn wants(&self, parent: &Message<'s>, entry: &Entry<'s>, sensitive: bool) -> bool {
        match (part(parent, entry, sensitive), &entry.value) {
            (_, value) if self.is_masked_as(value, KEY_PLACEHOLDER) => true,
            (Part::Secret | Part::Key, Value::Message(message)) => self.mentions_mask(message),
            (Part::Secret, value) => self.is_mask(value),
            (Part::Mixed { sensitive }, value @ Value::Message(child)) => {
                (child.ty.shape == Shape::Any && self.is_mask(value))
                    || child.entries.iter().any(|it| self.wants(child, it, sensitive))
            }
            _ => false,
        }
    }

    fn mentions_mask(&self, message: &Message<'s>) -> bool {
        message.entries.iter().any(|entry| match &entry.value {
            Value::Message(child) => self.mentions_mask(child),
            value => self.is_mask(value),
        })
    }

    fn is_mask(&self, value: &Value<'s>) -> bool {
        [PLACEHOLDER, KEY_PLACEHOLDER].iter().any(|it| self.is_masked_as(value, it))
    }

    fn is_masked_as(&self, value: &Value<'s>, placeholder: &str) -> bool {
        match value {
            Value::String(text) => text.trim() == placeholder,
            Value::Bytes(bytes) => bytes.trim_ascii() == placeholder.as_bytes(),
            Value::Message(message) => {
                let could_be = match message.ty.shape {
                    Shape::Any => {
                        message.child("value").is_some_and(|it| it.ty.shape == Shape::Wrapper)
                    }
                    Shape::Struct => {
                        message.entries.len() == 1
                            && message.children("fields").all(|it| it.string("key") == "redacted")
                    }
                    _ => false,
                };
                could_be && value.identity() == mask(self.schema, value, placeholder).identity()
            }
            _ => false,
        }
    }

    /// A document that was read before a rotation would pair the old certificate with the new key.
    fn check_certificate(&mut self, new: &Message<'s>, old: &Message<'s>) {
        let [new, old] = [new, old].map(|it| it.get("certificate_chain").map(Value::identity));
        if new != old {
            let message = "the certificate changes while its stored private key is kept; \
                           proxies reject a certificate that was made for another key";
            self.report.warn(|| self.subject.problem(&self.path.to_string(), 0, message));
        }
    }
}

fn describe(items: &[Entry<'_>]) -> Vec<Option<Item>> {
    let item =
        |it: &Entry<'_>| Some(Item { content: it.value.identity(), label: label(&it.value) });
    items.iter().map(item).collect()
}

fn label(item: &Value<'_>) -> Vec<u8> {
    let label = item.as_message().and_then(|message| match message.ty.is_map_entry {
        true => message.get("key"),
        false => LABELS.iter().find_map(|name| message.get(name)),
    });
    label.map(Value::identity).unwrap_or_default()
}
