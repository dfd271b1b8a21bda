//! Collects the rejections of one resource.

use std::collections::HashMap;
use std::fmt::Display;

use crate::message::{Message, Path};
use crate::problem::{MAX_REPORTED, Problem, Report, Subject};

pub(super) const HOW_TO_SKIP: &str =
    "set metadata: {filter_metadata: {chancery: {skip_checks: true}}}";

/// Rejections, by the address of their message. Paths are found afterwards, so a valid resource builds none.
pub(super) struct Rejections {
    found: HashMap<usize, Vec<(String, u32, String)>>,
    remaining: usize,
    /// How many rejections did not fit in the report.
    omitted: usize,
}

impl Rejections {
    pub fn new(report: &Report) -> Rejections {
        let remaining = MAX_REPORTED.saturating_sub(report.error_count());
        Rejections { found: HashMap::new(), remaining, omitted: 0 }
    }

    /// Whether further rejections are only counted.
    pub fn is_full(&self) -> bool {
        self.remaining == 0
    }

    /// Finds the path of each rejection within `resource`, and reports it.
    pub fn report(mut self, resource: &Message<'_>, subject: &Subject, report: &mut Report) {
        if !self.found.is_empty() {
            resource.walk(&mut Path::default(), &mut |message, path| {
                for (field, line, text) in
                    self.found.remove(&address_of(message)).unwrap_or_default()
                {
                    report.error(|| subject.problem(&path.join(field), line, &text));
                }
                true
            });
        }
        (0..self.omitted).for_each(|_| report.error(Problem::default));
    }

    /// `message` must be an ordinary one: no `Any`, wrapper or entry of a map.
    pub fn add(&mut self, message: &Message<'_>, field: &str, text: impl Display) {
        self.add_at_line(message, field, message.line_of(field), text);
    }

    pub fn add_item(
        &mut self,
        message: &Message<'_>,
        field: &str,
        index: usize,
        text: impl Display,
    ) {
        let line = message.entries_of(field)[index].line;
        self.add_at_line(message, format_args!("{field}[{index}]"), line, text);
    }

    pub fn add_at_line(
        &mut self,
        message: &Message<'_>,
        field: impl Display,
        line: u32,
        text: impl Display,
    ) {
        if self.is_full() {
            self.omitted += 1;
        } else {
            self.remaining -= 1;
            let error = (field.to_string(), line, text.to_string());
            self.found.entry(address_of(message)).or_default().push(error);
        }
    }

    pub fn not_both(&mut self, message: &Message<'_>, first: &str, second: &str) {
        if message.has(first) && message.has(second) {
            let text = format_args!("cannot be set together with {first}; keep one of them");
            self.add(message, second, text);
        }
    }
}

fn address_of(message: &Message<'_>) -> usize {
    std::ptr::from_ref(message).addr()
}
