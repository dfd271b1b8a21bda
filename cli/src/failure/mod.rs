//! How a command ends: its exit code, and the error that it prints.

mod api;

use std::fmt::Display;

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
    pub findings: Vec<Finding>,
    pub hint: Option<String>,
    /// The code of the problem, such as `not-found`, if a replica refused the request.
    pub code: Option<String>,
}

/// One of the things that are wrong, with as much of its position as is known.
#[derive(Debug, Default)]
pub struct Finding {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub resource: Option<String>,
    pub field: Option<String>,
    pub message: String,
}

impl Failure {
    pub fn new(exit: Exit, message: impl Into<String>) -> Failure {
        Failure { exit, message: message.into(), findings: Vec::new(), hint: None, code: None }
    }

    pub fn negative(message: impl Into<String>) -> Failure {
        Failure::new(Exit::Negative, message)
    }

    pub fn usage(message: impl Into<String>) -> Failure {
        Failure::new(Exit::Usage, message)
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

    pub fn hint(mut self, hint: impl Into<String>) -> Failure {
        self.hint = Some(hint.into());
        self
    }

    pub fn details(mut self, details: impl IntoIterator<Item = String>) -> Failure {
        self.findings
            .extend(details.into_iter().map(|message| Finding { message, ..Finding::default() }));
        self
    }

    /// Names the file of the findings that have none.
    pub fn in_file(mut self, name: &str) -> Failure {
        for finding in &mut self.findings {
            finding.file.get_or_insert_with(|| name.to_owned());
        }
        self
    }

    pub fn print(&self) {
        term::labelled("error", Colour::Red, &self.message);
        for finding in &self.findings {
            term::note(&format!("  {finding}"));
        }
        if let Some(hint) = &self.hint {
            term::labelled("hint", Colour::Cyan, hint);
        }
    }
}

fn bad_input(problems: usize) -> String {
    format!("the input has {}", term::count(problems, "problem"))
}

impl From<StdoutError> for Failure {
    fn from(StdoutError(error): StdoutError) -> Failure {
        Failure::io("cannot write the output", error)
    }
}

impl From<chancery_proto::Problems> for Failure {
    fn from(problems: chancery_proto::Problems) -> Failure {
        let mut failure = Failure::negative(bad_input(problems.errors.len()));
        failure.findings.extend(problems.errors.into_iter().map(|problem| Finding {
            file: problem.file,
            line: problem.line,
            resource: problem.resource,
            field: problem.field,
            message: problem.message,
        }));
        failure
    }
}

/// `file:line: ...`, the form that editors and CI logs turn into links.
impl Display for Finding {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        for part in
            [&self.resource, &self.field].into_iter().flatten().filter(|part| !part.is_empty())
        {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}
