//! How a command ends: its exit code, and the error that it prints.

mod api;

use std::fmt::Display;
use std::path::Path;

use chancery_proto::{Class, Problem, Problems};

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
    /// `sync --check` has found something to do.
    OutOfSync = 5,
}

/// The answers that the command itself gives. Scripts depend on their names, as on those of a replica's problems.
#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reason {
    Differs,
    Drift,
    Invalid,
    Unreadable,
    TooLarge,
    Faults,
    Rejected,
    NotAccepted,
    RolloutUndone,
    RolloutReplaced,
    RollingOut,
    NotFound,
    Exists,
    Precondition,
    Timeout,
    TooFewProxies,
}

pub type Outcome = Result<Exit, Failure>;

#[derive(Debug)]
pub struct Failure {
    pub exit: Exit,
    pub message: String,
    pub findings: Vec<Problem>,
    pub hint: Option<String>,
    /// The code of the problem, such as `not-found`, if a replica refused the request; or a [`Reason`].
    pub code: Option<String>,
    /// The output has said it all, so nothing goes to stderr.
    pub is_quiet: bool,
}

impl Failure {
    fn new(exit: Exit, message: impl Display) -> Failure {
        Failure {
            exit,
            message: message.to_string(),
            findings: Vec::new(),
            hint: None,
            code: None,
            is_quiet: false,
        }
    }

    pub fn negative(message: impl Display) -> Failure {
        Failure::new(Exit::Negative, message)
    }

    /// A negative answer that a script can tell from others.
    pub fn answer(reason: Reason, message: impl Display) -> Failure {
        Failure::negative(message).because(reason)
    }

    pub fn because(self, reason: Reason) -> Failure {
        Failure { code: Some(crate::json::text(&serde_json::json!(reason))), ..self }
    }

    pub fn quiet(self) -> Failure {
        Failure { is_quiet: true, ..self }
    }

    pub fn reason(&self) -> &str {
        self.code.as_deref().unwrap_or(match self.exit {
            Exit::Usage => "usage",
            Exit::Unreachable => "unreachable",
            Exit::Unknown => "outcome-unknown",
            Exit::Done | Exit::Negative | Exit::OutOfSync => "failed",
        })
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
        if self.is_quiet {
            return;
        }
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
        let reason = match problems.class {
            Class::Unreadable => Reason::Unreadable,
            Class::Invalid => Reason::Invalid,
            Class::TooLarge => Reason::TooLarge,
        };
        Failure { findings: problems.errors, ..Failure::answer(reason, message) }
    }
}
