//! How a command ends: its exit code, and the error that it prints.

mod api;

use std::fmt::Display;
use std::path::Path;

use chancery_proto::{Problem, Problems};

use crate::term::{self, Colour, StdoutError};

/// Exit codes. Scripts depend on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    /// Invalid, differs, rejected or not found.
    Negative = 1,
    Usage = 2,
    /// Unreachable or timed out. A write was then not applied, unless only its wait timed out.
    Unreachable = 3,
    /// A write may or may not have been applied.
    Unknown = 4,
}

pub type Outcome = Result<Exit, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub findings: Vec<Problem>,
    pub hint: Option<String>,
    /// The code of the problem, such as `not-found`, if a replica refused the request.
    pub code: Option<String>,
}

impl Failure {
    fn new(exit: Exit, message: impl Display) -> Failure {
        Failure { exit, message: message.to_string(), findings: Vec::new(), hint: None, code: None }
    }

    pub fn negative(message: impl Display) -> Failure {
        Failure::new(Exit::Negative, message)
    }

    pub fn usage(message: impl Display) -> Failure {
        Failure::new(Exit::Usage, message)
    }

    pub fn unreachable(message: impl Display) -> Failure {
        Failure::new(Exit::Unreachable, message)
    }

    pub fn io(what: impl Display, error: impl Display) -> Failure {
        Failure::negative(format!("{what}: {error}"))
    }

    pub fn has_code(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    /// Whether a replica refused the request's body.
    pub fn is_about_input(&self) -> bool {
        self.has_code("invalid") || self.has_code("unreadable")
    }

    /// Puts `context` and a colon before the message.
    pub fn context(self, context: impl Display) -> Failure {
        Failure { message: format!("{context}: {}", self.message), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Failure {
        Failure { hint: Some(hint.into()), ..self }
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Failure {
        let finding = |message| Problem { message, ..Problem::default() };
        self.findings.extend(details.into_iter().map(finding));
        self
    }

    /// Names the file of the findings that have none.
    pub fn in_file(mut self, name: &str) -> Failure {
        for finding in &mut self.findings {
            finding.file.get_or_insert_with(|| name.to_owned());
        }
        self
    }

    /// Prints `file:line: ...`, the form that editors and CI logs turn into links.
    pub fn print_findings(&self) {
        for mut finding in self.findings.iter().cloned() {
            finding.resource.take_if(|resource| resource.is_empty());
            finding.field.take_if(|field| field.is_empty());
            term::note(&format!("  {finding}"));
        }
    }

    pub fn print(&self) {
        term::labelled("error", Colour::Red, &self.message);
        self.print_findings();
        if let Some(hint) = &self.hint {
            term::labelled("hint", Colour::Cyan, hint);
        }
    }
}

/// For `map_err`: the failure "cannot VERB PATH: ERROR".
pub fn cannot<E: Display>(verb: &str, path: &Path) -> impl Fn(E) -> Failure + Copy {
    move |error| Failure::io(format!("cannot {verb} {}", path.display()), error)
}

fn bad_input(problems: usize) -> String {
    format!("the input has {}", term::count(problems, "problem"))
}

impl From<StdoutError> for Failure {
    fn from(StdoutError(error): StdoutError) -> Failure {
        Failure::io("cannot write the output", error)
    }
}

impl From<Problems> for Failure {
    fn from(problems: Problems) -> Failure {
        let message = bad_input(problems.errors.len());
        Failure { findings: problems.errors, ..Failure::negative(message) }
    }
}
