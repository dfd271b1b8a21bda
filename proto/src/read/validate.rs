//! Applies field rules and oneof constraints while a message is read.

use std::collections::HashSet;

use super::{Entry, Message, Reader, Step, Value};
use crate::schema::{Field, FieldType, Rules};
use crate::text::Member;

impl<'s: 'a, 'a> Reader<'s, 'a> {
    pub(super) fn check_value(
        &mut self,
        ty: FieldType,
        rules: Option<&Rules>,
        line: u32,
        value: &Value<'s>,
    ) {
        if self.checking
            && let Some(violation) = rules.and_then(|rules| rules.violation(self.schema, ty, value))
        {
            // An empty value gives nothing away.
            if value.is_default() {
                self.discreet_error(line, || violation);
            } else {
                self.error(line, || violation);
            }
        }
    }

    pub(super) fn check_oneof_conflicts(&mut self, given: &[(&'s Field, &'a Member)]) {
        for (index, (field, member)) in
            given.iter().enumerate().filter(|(_, (field, _))| field.oneof.is_some())
        {
            if let Some((rival, _)) =
                given[..index].iter().find(|(earlier, _)| earlier.oneof == field.oneof)
            {
                let message =
                    || format!("cannot be set together with {}; keep one of them", rival.name);
                self.at(Step::Field(&field.name), |reader| {
                    reader.discreet_error(member.line, message)
                });
            }
        }
    }

    /// Checks what single values cannot show: what is missing, and lists as a whole. `faulty` fields have been
    /// reported already.
    pub(super) fn check_message(&mut self, message: &Message<'s>, faulty: &[&Field]) {
        let ty = message.ty;
        for field in &ty.fields {
            let Some(rules) = &field.rules else { continue };
            if faulty.iter().any(|faulty| faulty.number == field.number) {
                continue;
            }
            let entries = &message.entries[message.span(field)];
            let violation = if field.repeated {
                list_violation(rules, entries)
                    .map(|(line, violation)| (line.unwrap_or(message.line), violation))
            } else if entries.is_empty() {
                self.absence_violation(field, rules).map(|violation| (message.line, violation))
            } else {
                None
            };
            if let Some((line, violation)) = violation {
                self.at(Step::Field(&field.name), |reader| {
                    reader.discreet_error(line, || violation)
                });
            }
        }
        for (id, _) in ty.oneofs.iter().enumerate().filter(|(_, oneof)| oneof.required) {
            let mut given =
                message.entries.iter().map(|entry| entry.field).chain(faulty.iter().copied());
            if !given.any(|field| field.oneof == Some(id)) {
                self.discreet_error(message.line, || {
                    let members = ty.fields.iter().filter(|field| field.oneof == Some(id));
                    let names: Vec<&str> = members.map(|field| field.name.as_str()).collect();
                    format!(
                        "{} needs its {}: set one of {}",
                        ty.short_name(),
                        ty.oneofs[id].name,
                        names.join(", ")
                    )
                });
            }
        }
    }

    fn absence_violation(&self, field: &Field, rules: &Rules) -> Option<String> {
        if field.has_presence {
            return (rules.required && field.oneof.is_none()).then(|| "is required".to_owned());
        }
        let violation =
            rules.violation(self.schema, field.ty, &Value::default_of(self.schema, field.ty))?;
        Some(format!("is required, and {violation}"))
    }
}

fn list_violation(rules: &Rules, entries: &[Entry<'_>]) -> Option<(Option<u32>, String)> {
    let items =
        |count: usize| if count == 1 { "1 item".to_owned() } else { format!("{count} items") };
    if entries.len() < rules.min_items && !(rules.ignore_empty && entries.is_empty()) {
        return Some((None, format!("needs at least {}", items(rules.min_items))));
    }
    if let Some(most) = rules.max_items
        && let Some(extra) = entries.get(most)
    {
        return Some((Some(extra.line), format!("may have at most {}", items(most))));
    }
    if rules.unique {
        let mut seen = HashSet::new();
        let repeated = entries.iter().find(|entry| !seen.insert(entry.value.identity()))?;
        return Some((Some(repeated.line), "must not repeat an item".to_owned()));
    }
    None
}
