//! Collects the resources of an input: checks their names, finds their references and encodes them.

use std::collections::HashSet;
use std::time::Duration;

use super::check_resource::check_chancery_settings;
use super::references::MAX_USAGE_BYTES;
use super::types::{Document, Origin};
use super::{lift, references};
use crate::message::Message;
use crate::name::{canonical_name, name_error};
use crate::problem::{Class, Problem, Problems, Report, Subject, quote};
use crate::resource::{Kind, Reference, Resource};

pub(super) struct Builder {
    pub report: Report,
    pub document: Document,
    /// False when some of the input could not be read.
    pub is_complete: bool,
    /// Clashes of generated names. Other errors cause them, so they are reported only when there is no other.
    clashes: Vec<Problem>,
    /// What is left of [`MAX_USAGE_BYTES`]. `None` once that is exceeded.
    remaining_bytes: Option<usize>,
}

impl Builder {
    pub fn new() -> Builder {
        Builder {
            report: Report::default(),
            document: Document::default(),
            is_complete: true,
            clashes: Vec::new(),
            remaining_bytes: Some(MAX_USAGE_BYTES),
        }
    }

    /// Adds a resource. `lifted_from` is the field that a lifted resource came from. An invalid resource already has
    /// its errors reported, and is kept so that references to and from it can still be checked.
    pub fn add(
        &mut self,
        kind: Kind,
        mut message: Message<'_>,
        ttl: Option<Duration>,
        subject: &Subject,
        lifted_from: &str,
        is_valid: bool,
    ) {
        let field = kind.name_field();
        let (name, name_line) =
            (canonical_name(message.string(field)).into_owned(), message.line_of(field));
        if let Some(error) = name_error(kind, &name) {
            if is_valid {
                self.report.error(|| subject.problem(field, name_line, &error));
            }
            return;
        }
        if let Some(first) = self.document.origin(kind, &name) {
            let place = first.subject.file.as_ref().filter(|_| first.subject.file != subject.file);
            let place = format!(
                "line {}{}",
                first.name_line,
                place.map(|file| format!(" of {file}")).unwrap_or_default()
            );
            let error =
                format!("duplicate name: {kind} {} is already defined on {place}", quote(&name));
            if lifted_from.is_empty() {
                self.report.error(|| subject.problem(field, name_line, &error));
            } else if self.clashes.is_empty() {
                self.clashes.push(subject.problem(lifted_from, name_line, &error));
            }
            return;
        }
        references::canonicalize_names(&mut message);
        if kind == Kind::Secret {
            lift::add_directories(&mut message);
        }
        if kind == Kind::Cluster && is_valid {
            check_chancery_settings(&message, subject, &mut self.report);
        }

        let Some(remaining_bytes) = self.remaining_bytes else { return };
        let found = references::find(kind, &message, lifted_from, remaining_bytes);
        let alias_bytes = if kind == Kind::VirtualHost {
            message.entries_of("domains").len() * name.len()
        } else {
            0
        };
        self.remaining_bytes =
            found.usages.remaining_bytes.and_then(|bytes| bytes.checked_sub(alias_bytes));
        if self.remaining_bytes.is_none() {
            self.is_complete = false;
            let error = format!(
                "the input's references and VHDS domains take more than {} MiB",
                MAX_USAGE_BYTES >> 20
            );
            return self.report.refuse(Class::TooLarge, subject.problem("", name_line, &error));
        }
        let distinct: HashSet<&Reference> =
            found.usages.list.iter().map(|usage| &usage.target).collect();
        let mut references: Vec<Reference> = distinct.into_iter().cloned().collect();
        references.sort();
        let aliases = if kind == Kind::VirtualHost { aliases(&name, &message) } else { Vec::new() };

        let address_line = message.line_of("address");
        let (usages, source_clusters) = (found.usages.list, found.source_clusters.list);
        let origin =
            Origin { subject: subject.clone(), name_line, address_line, usages, source_clusters };
        self.document.origins.entry(kind).or_default().insert(name.clone(), origin);
        let body = message.encode().into_boxed_slice().into();
        self.document.resources.push(Resource { kind, name, body, ttl, references, aliases });
    }

    pub fn finish(mut self) -> Result<Document, Problems> {
        if self.report.error_count() == 0 {
            self.clashes.into_iter().for_each(|clash| self.report.error(|| clash));
        }
        self.document.warnings = self.report.finish()?;
        Ok(self.document)
    }
}

fn aliases(name: &str, host: &Message<'_>) -> Vec<String> {
    let route = name.rsplit_once('/').map_or("", |(route, _)| route);
    host.strings("domains").map(|domain| format!("{route}/{domain}")).collect()
}
