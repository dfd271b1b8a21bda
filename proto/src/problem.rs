//! What is wrong with an input, and where.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::private_key::{PLACEHOLDER, without_keys};

/// How many errors, and how many warnings, are listed. The rest are only counted.
pub(crate) const MAX_REPORTED: usize = 100;
/// How much of a user's value a message quotes.
const MAX_QUOTED_CHARS: usize = 200;
const MAX_MESSAGE_CHARS: usize = 2000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Not YAML or JSON at all, or empty.
    Unreadable,
    /// Readable, but not configuration that Envoy could use.
    Invalid,
    /// Beyond a limit on size, nesting or alias expansion.
    TooLarge,
}

/// One error or warning. Its texts are bounded, and hold no control characters and no private key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Problem {
    /// Kind and name, such as `cluster backend`.
    pub resource: Option<String>,
    /// The path within the resource, such as `filter_chains[0].filters[0].name`.
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    pub line: Option<u32>,
    /// The cause and, where there is one, the likely fix.
    pub message: String,
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.file, self.line) {
            (Some(file), Some(line)) => write!(f, "{file}:{line}: ")?,
            (Some(file), None) => write!(f, "{file}: ")?,
            (None, Some(line)) => write!(f, "line {line}: ")?,
            (None, None) => {}
        }
        for part in [&self.resource, &self.field].into_iter().flatten() {
            write!(f, "{part}: ")?;
        }
        f.write_str(&self.message)
    }
}

/// The errors that were found in an input. There is at least one.
#[derive(Clone, Debug, PartialEq, Eq, derive_more::Display)]
#[display("{}", errors.iter().map(Problem::to_string).collect::<Vec<_>>().join("\n"))]
pub struct Problems {
    pub class: Class,
    pub errors: Vec<Problem>,
}

impl Problems {
    /// One problem that has no position.
    pub fn new(class: Class, message: impl AsRef<str>) -> Problems {
        Problems::at(class, 0, message)
    }

    pub(crate) fn at(class: Class, line: u32, message: impl AsRef<str>) -> Problems {
        Problems { class, errors: vec![Subject::default().problem("", line, message.as_ref())] }
    }

    pub(crate) fn unreadable(line: u32, message: impl AsRef<str>) -> Problems {
        Problems::at(Class::Unreadable, line, message)
    }
}

impl std::error::Error for Problems {}

/// The file and the resource that problems are being found in.
#[derive(Clone, Debug, Default)]
pub struct Subject {
    pub file: Option<String>,
    pub resource: Option<String>,
}

impl Subject {
    pub fn named(&self, kind: impl fmt::Display, name: &str) -> Subject {
        Subject {
            file: self.file.clone(),
            resource: Some(format!("{kind} {}", printable(&without_keys(name), MAX_QUOTED_CHARS))),
        }
    }

    /// An empty `field` and line 0 stand for "none".
    pub fn problem(&self, field: &str, line: u32, message: &str) -> Problem {
        Problem {
            resource: self.resource.clone(),
            field: (!field.is_empty()).then(|| printable(&without_keys(field), MAX_MESSAGE_CHARS)),
            file: self.file.as_deref().map(|file| printable(file, MAX_MESSAGE_CHARS)),
            line: (line > 0).then_some(line),
            message: printable(&without_keys(message), MAX_MESSAGE_CHARS),
        }
    }

    /// One problem with the subject as a whole.
    pub(crate) fn invalid(&self, message: &str) -> Problems {
        Problems { class: Class::Invalid, errors: vec![self.problem("", 0, message)] }
    }
}

/// Collects errors and warnings, up to a limit. Past it the closures are not called, so that a file with a million
/// errors does not cost a million suggestions.
#[derive(Default)]
pub struct Report {
    errors: Vec<Problem>,
    warnings: Vec<String>,
    error_count: usize,
    warning_count: usize,
    class: Option<Class>,
}

impl Report {
    pub fn error(&mut self, problem: impl FnOnce() -> Problem) {
        self.error_count += 1;
        if self.error_count <= MAX_REPORTED {
            self.errors.push(problem());
        }
    }

    /// Records an error of another class than [`Class::Invalid`]. The first one sets the report's class.
    pub fn refuse(&mut self, class: Class, problem: Problem) {
        self.class.get_or_insert(class);
        self.error(|| problem);
    }

    pub fn warn(&mut self, problem: impl FnOnce() -> Problem) {
        self.warning_count += 1;
        if self.warning_count <= MAX_REPORTED {
            self.warnings.push(problem().to_string());
        }
    }

    pub fn error_count(&self) -> usize {
        self.error_count
    }

    /// The warnings, or the errors in the order of their lines.
    pub fn finish(mut self) -> Result<Vec<String>, Problems> {
        if self.errors.is_empty() {
            if self.warning_count > MAX_REPORTED {
                self.warnings
                    .push(format!("and {} more warnings", self.warning_count - MAX_REPORTED));
            }
            return Ok(self.warnings);
        }
        self.errors.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        if self.error_count > MAX_REPORTED {
            let message = format!("and {} more problems", self.error_count - MAX_REPORTED);
            self.errors.push(Problem { message, ..Problem::default() });
        }
        Err(Problems { class: self.class.unwrap_or(Class::Invalid), errors: self.errors })
    }
}

/// A user's value in quotes: shortened, escaped and without private keys.
pub fn quote(text: &str) -> String {
    // A key file that is given in place of the configuration ends up here.
    let text = if text.contains("PRIVATE KEY") { PLACEHOLDER } else { text };
    format!("\"{}\"", printable(&without_keys(text), MAX_QUOTED_CHARS))
}

/// `text` cut short, with control and invisible characters escaped.
pub fn printable(text: &str, max_chars: usize) -> String {
    let mut out = String::new();
    for (index, c) in text.chars().enumerate() {
        if index == max_chars {
            out.push_str("...");
            break;
        }
        let invisible = matches!(c, '\u{a0}' | '\u{200b}'..='\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}');
        if c.is_control() || invisible {
            out.extend(c.escape_default());
        } else {
            out.push(c);
        }
    }
    out
}
