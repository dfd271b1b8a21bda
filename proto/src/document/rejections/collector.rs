//! Collects the rejections of one resource.

use std::collections::HashMap;
use std::fmt::Display;

use crate::message::{Message, Path};
use crate::problem::{MAX_REPORTED, Problem, Report, Subject, quote};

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
                let found = self.found.remove(&address_of(message));
                for (field, line, text) in found.unwrap_or_default() {
                    report.error(|| subject.problem(&path.join(field), line, &text));
                }
                true
            });
        }
        (0..self.omitted).for_each(|_| report.error(Problem::default));
    }

    /// `owner` must be an ordinary message: no `Any`, wrapper or entry of a map.
    pub fn add(&mut self, owner: &Message<'_>, field: &str, text: impl Display) {
        self.push(owner, field, owner.line_of(field), text);
    }

    pub fn add_item(&mut self, owner: &Message<'_>, list: &str, index: usize, text: impl Display) {
        let line = owner.entries_of(list)[index].line;
        self.push(owner, format_args!("{list}[{index}]"), line, text);
    }

    pub fn add_key(&mut self, owner: &Message<'_>, map: &str, entry: &Message, text: impl Display) {
        let field = format_args!("{map}[{}]", quote(entry.string("key")));
        self.push(owner, field, entry.line, text);
    }

    fn push(&mut self, owner: &Message<'_>, field: impl Display, line: u32, text: impl Display) {
        if self.is_full() {
            self.omitted += 1;
        } else {
            self.remaining -= 1;
            let error = (field.to_string(), line, text.to_string());
            self.found.entry(address_of(owner)).or_default().push(error);
        }
    }

    pub fn require(&mut self, owner: &Message<'_>, field: &str, text: impl Display) {
        if !owner.has(field) {
            self.add(owner, field, text);
        }
    }

    pub fn forbid(&mut self, owner: &Message<'_>, field: &str, text: impl Display) {
        if owner.has(field) {
            self.add(owner, field, text);
        }
    }

    /// Forbids `field` in each message of the field `child`.
    pub fn forbid_within(&mut self, owner: &Message, child: &str, field: &str, text: impl Display) {
        owner.children(child).for_each(|child| self.forbid(child, field, &text));
    }

    pub fn at_most_one(&mut self, owner: &Message<'_>, list: &str, text: &str) {
        if owner.entries_of(list).len() > 1 {
            self.add_item(owner, list, 1, text);
        }
    }

    pub fn not_both(&mut self, owner: &Message<'_>, first: &str, second: &str) {
        if owner.has(first) {
            let text = format_args!("cannot be set together with {first}; keep one of them");
            self.forbid(owner, second, text);
        }
    }
}

fn address_of(message: &Message<'_>) -> usize {
    std::ptr::from_ref(message).addr()
}
