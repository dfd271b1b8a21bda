//! The state of one read: the current path, the limits, and where problems are reported. `message` does the reading.

use crate::descriptor::Pool;
use crate::message::{MAX_DEPTH, Path, Step};
use crate::problem::{Class, Report, Subject};

/// One resource is in memory as a whole while it is read, at about 150 bytes a value.
const MAX_VALUES: usize = 2_000_000;

pub(super) const NOT_SHOWN: &str = " (what was found may be secret, and is not shown)";

pub(crate) struct Context<'s, 'a> {
    pub(super) pool: &'s Pool,
    report: &'a mut Report,
    subject: &'a Subject,
    path: Path<'a>,
    depth: usize,
    values: usize,
    /// Whether field rules apply here.
    pub(super) validating: bool,
    /// Whether unknown fields and types are dropped, as for protocol messages.
    pub(super) lenient: bool,
    /// Whether this is within a sensitive field, where no message may quote the input.
    pub(super) in_secret: bool,
}

impl<'s, 'a> Context<'s, 'a> {
    pub fn new(pool: &'s Pool, report: &'a mut Report, subject: &'a Subject) -> Self {
        Context {
            pool,
            report,
            subject,
            path: Path::default(),
            depth: 0,
            values: 0,
            validating: true,
            lenient: false,
            in_secret: false,
        }
    }

    pub fn lenient(self) -> Self {
        Context { validating: false, lenient: true, ..self }
    }

    /// Puts `step` at the start of every reported path.
    pub fn within(mut self, step: Step<'a>) -> Self {
        self.path.push(step);
        self
    }

    /// Goes one message deeper, if the limits allow.
    pub(super) fn nested<T>(
        &mut self,
        line: u32,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        // The path's length is the nesting of this message as JSON, which must stay within what can be read back.
        if self.depth >= MAX_DEPTH || self.path.len() > MAX_DEPTH {
            let message =
                format!("is nested more than {MAX_DEPTH} levels deep, which Envoy cannot decode");
            return self.too_large(line, &message);
        }
        self.depth += 1;
        let result = read(self);
        self.depth -= 1;
        result
    }

    pub(super) fn at<T>(&mut self, step: Step<'a>, read: impl FnOnce(&mut Self) -> T) -> T {
        self.path.push(step);
        let result = read(self);
        self.path.pop();
        result
    }

    pub(super) fn fail<T>(&mut self, line: u32, message: impl FnOnce() -> String) -> Option<T> {
        self.error(line, message);
        None
    }

    /// Reports an error whose message may quote the input. Within a sensitive field the message is replaced.
    pub(super) fn error(&mut self, line: u32, message: impl FnOnce() -> String) {
        if self.in_secret {
            self.safe_error(line, || format!("is not valid here{NOT_SHOWN}"));
        } else {
            self.safe_error(line, message);
        }
    }

    /// Reports an error whose message is safe to show, even within a sensitive field.
    pub(super) fn safe_error(&mut self, line: u32, message: impl FnOnce() -> String) {
        self.report.error(|| self.subject.problem(&self.path.to_string(), line, &message()));
    }

    /// [`Context::safe_error`] for a field of the current message.
    pub(super) fn field_error(
        &mut self,
        name: &'a str,
        line: u32,
        message: impl FnOnce() -> String,
    ) {
        self.at(Step::Field(name), |cx| cx.safe_error(line, message));
    }

    pub(super) fn warn(&mut self, line: u32, message: impl FnOnce() -> String) {
        self.report.warn(|| self.subject.problem(&self.path.to_string(), line, &message()));
    }

    fn too_large<T>(&mut self, line: u32, message: &str) -> Option<T> {
        self.report
            .refuse(Class::TooLarge, self.subject.problem(&self.path.to_string(), line, message));
        None
    }

    pub(super) fn is_over_limit(&self) -> bool {
        self.values > MAX_VALUES
    }

    /// Counts one value. Past the limit it returns `None`, and reports that once.
    pub(super) fn count_value(&mut self, line: u32) -> Option<()> {
        self.values += 1;
        if self.values == MAX_VALUES + 1 {
            let message = format!("one resource holds more than {MAX_VALUES} values; split it");
            return self.too_large(line, &message);
        }
        (!self.is_over_limit()).then_some(())
    }
}
