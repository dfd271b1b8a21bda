//! Why an object is refused or a reference is unresolved, and the conditions that report it.

use std::sync::Arc;

use super::condition::{ACCEPTED, Condition, RESOLVED_REFS, merge};

pub const UNSUPPORTED_VALUE: &str = "UnsupportedValue";
pub const INVALID_KIND: &str = "InvalidKind";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Problem {
    pub reason: &'static str,
    pub message: Arc<str>,
}

impl Problem {
    pub fn new(reason: &'static str, message: impl Into<Arc<str>>) -> Problem {
        Problem { reason, message: message.into() }
    }

    pub fn condition(&self, r#type: &'static str) -> Condition {
        Condition::fault(r#type, self.reason, self.message.to_string())
    }
}

/// Builds a condition such as `Accepted`. Without problems it is true, with its type as the reason. Otherwise it is
/// false, with the first problem's reason and all the messages.
pub fn positive_condition<'a>(
    r#type: &'static str,
    ok_message: &'static str,
    problems: impl IntoIterator<Item = &'a Problem>,
) -> Condition {
    let mut found = Vec::new();
    for problem in problems {
        merge(&mut found, &problem.condition(r#type));
    }
    found.pop().unwrap_or_else(|| Condition::new(r#type, true, r#type, ok_message))
}

pub fn accepted<'a>(refusals: impl IntoIterator<Item = &'a Problem>) -> Condition {
    positive_condition(ACCEPTED, "it is accepted", refusals)
}

pub fn resolved_refs<'a>(unresolved: impl IntoIterator<Item = &'a Problem>) -> Condition {
    positive_condition(RESOLVED_REFS, "all references are resolved", unresolved)
}
