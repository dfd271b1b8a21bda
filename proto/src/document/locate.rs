//! Finds where in the input a resource was written. A stored resource is not in the input, and has no position.

use super::types::{Document, Origin};
use crate::problem::{Problem, Subject};
use crate::resource::Resource;

pub(super) fn origin<'d>(resource: &Resource, input: Option<&'d Document>) -> Option<&'d Origin> {
    input?.origin(resource.kind, &resource.name)
}

pub(super) fn subject(resource: &Resource, input: Option<&Document>) -> Subject {
    let written = origin(resource, input).map(|origin| origin.subject.clone());
    written.unwrap_or_else(|| Subject::default().named(resource.kind, &resource.name))
}

pub(super) fn problem_at_name(
    resource: &Resource,
    input: Option<&Document>,
    field: &str,
    message: &str,
) -> Problem {
    let line = origin(resource, input).map_or(0, |origin| origin.name_line);
    subject(resource, input).problem(field, line, message)
}
