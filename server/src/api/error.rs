//! Every error as an RFC 9457 problem. This is the one place that gives errors their status codes.

use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use chancery_api::problem::{Finding, MEDIA_TYPE, Problem, TYPE_PREFIX};
use chancery_catalog::Error;
use chancery_proto::Class;
use chancery_store::ChangeError;

/// Its text is the problem's `detail`.
#[derive(Debug, thiserror::Error)]
pub enum ApiError {
    #[error("{}", detail(.0))]
    Catalog(#[from] Error),
    #[error("{0}")]
    MemberChange(ChangeError),
    /// `field` names the parameter or header.
    #[error("{field}: {message}")]
    BadRequest { field: String, message: String },
    #[error("{0}")]
    ForeignOrigin(String),
    #[error(
        "nothing is served at {0:?}; /openapi.json lists the routes, and a \"/\" in a name is %2F"
    )]
    NoSuchRoute(String),
    #[error("this route does not take {0}; see the Allow header")]
    NoSuchMethod(Method),
    #[error("{0}")]
    Gone(String),
    #[error("the body is over the limit of {limit} bytes")]
    BodyTooLarge { limit: usize },
    #[error("the body did not arrive within {0:?}; nothing was changed")]
    BodyTooSlow(Duration),
    #[error("no more of the body arrived for {0:?}; nothing was changed")]
    BodyStalled(Duration),
    #[error("this replica holds too many {0}; nothing was changed, try again")]
    Overloaded(&'static str),
    #[error("not ready: {}", .0.join(", "))]
    NotReady(Vec<&'static str>),
}

impl ApiError {
    pub fn bad_request(field: impl Into<String>, message: impl ToString) -> ApiError {
        ApiError::BadRequest { field: field.into(), message: message.to_string() }
    }

    pub fn forbidden(message: impl Into<String>) -> ApiError {
        ApiError::Catalog(Error::Forbidden(message.into()))
    }

    pub fn internal(error: impl ToString) -> ApiError {
        ApiError::Catalog(Error::Internal(error.to_string()))
    }
}

/// What the log says of an error. It travels in the response's extensions.
#[derive(Clone)]
pub struct ErrorSummary(pub String);

/// Returns the status, the code that ends the problem's `type`, and the title.
fn classify(error: &ApiError) -> (u16, &'static str, &'static str) {
    let unreadable = (400, "unreadable", "The request cannot be read");
    let not_found = (404, "not-found", "Not found");
    let too_slow = (408, "too-slow", "The body did not arrive in time");
    let too_large = (413, "too-large", "The request is too large");
    let invalid = (422, "invalid", "The request is not valid");
    let overloaded = (429, "overloaded", "Too many requests");
    let unavailable = (503, "unavailable", "Unavailable; nothing was changed");
    let unknown = (504, "outcome-unknown", "The outcome is unknown");
    match error {
        ApiError::BadRequest { .. } => unreadable,
        ApiError::ForeignOrigin(_) => {
            (403, "foreign-origin", "The request may come from a web page")
        }
        ApiError::NoSuchRoute(_) => (404, "no-such-route", "No such route"),
        ApiError::NoSuchMethod(_) => (405, "no-such-method", "Method not allowed"),
        ApiError::Gone(_) => (410, "gone", "Changes have been missed"),
        ApiError::BodyTooLarge { .. } => too_large,
        ApiError::BodyTooSlow(_) | ApiError::BodyStalled(_) => too_slow,
        ApiError::Overloaded(_) => overloaded,
        ApiError::NotReady(_) => (503, "not-ready", "Not ready"),
        ApiError::MemberChange(error) => match error {
            ChangeError::NoSuchMember(_) => not_found,
            ChangeError::Invalid(_) => invalid,
            ChangeError::Refused(_) => (409, "refused", "The change is unsafe or impossible"),
            ChangeError::NotApplied(_) => unavailable,
            ChangeError::Unknown(_) => unknown,
        },
        ApiError::Catalog(error) => match error {
            Error::Input(problems) => match problems.class {
                Class::Unreadable => unreadable,
                Class::Invalid => invalid,
                Class::TooLarge => too_large,
            },
            Error::Invalid { .. } => invalid,
            Error::NotFound(_) => not_found,
            Error::Unauthenticated(_) => (401, "unauthenticated", "A valid token is needed"),
            Error::Forbidden(_) => (403, "forbidden", "The token does not allow this"),
            Error::Exists(_) => (409, "exists", "The name is taken"),
            Error::Guard(_) => (409, "guard", "Stopped by a guard"),
            Error::Rollout(_) => (409, "rollout", "A rollout stands in the way"),
            Error::InUse(_) => (409, "in-use", "It is in use"),
            Error::Owned(_) => (409, "owned", "It belongs to another owner"),
            Error::Undone(_) => (409, "rollout-undone", "A rollout has undone this"),
            Error::Upgrade(..) => (409, "upgrade-needed", "A member runs an earlier release"),
            Error::Frozen(_) => (409, "frozen", "Configuration is frozen"),
            Error::DescriptorsInUse { .. } => {
                (409, "descriptors-in-use", "The descriptor set is in use")
            }
            Error::Undecodable { .. } => {
                (409, "descriptors-missing", "A descriptor set is missing")
            }
            Error::Precondition { .. } => (412, "precondition", "A precondition does not hold"),
            Error::TooLarge(_) => too_large,
            Error::KeyReused => (422, "key-reused", "The idempotency key is taken"),
            Error::Overloaded(_) => overloaded,
            Error::Internal(_) => (500, "internal", "Internal error"),
            Error::Contended(_) => (503, "contended", "Too many concurrent changes"),
            Error::Unavailable(_) => unavailable,
            Error::Unknown(_) => unknown,
            Error::Quota(_) => (507, "quota", "The store is full"),
        },
    }
}

fn detail(error: &Error) -> String {
    match error {
        Error::Input(problems) if problems.errors.len() > 1 => {
            format!("{} problems were found; nothing was changed", problems.errors.len())
        }
        Error::Guard(_) => format!("{error} (force=true)"),
        Error::Unknown(_) => {
            format!("{error}; read to find out, or repeat it with the same Idempotency-Key")
        }
        _ => error.to_string(),
    }
}

/// The problem's `errors`.
fn findings(error: &ApiError) -> Vec<Finding> {
    let plain = |message: &str| Finding { message: message.to_owned(), ..Finding::default() };
    let of_field =
        |field: &str, message: &str| Finding { field: Some(field.to_owned()), ..plain(message) };
    match error {
        ApiError::Catalog(Error::Input(problems) | Error::Undecodable { problems, .. }) => {
            let finding = |chancery_proto::Problem { resource, field, file, line, message }| {
                Finding { resource, field, file, line, message }
            };
            problems.errors.iter().cloned().map(finding).collect()
        }
        ApiError::Catalog(Error::DescriptorsInUse { users, .. }) => users
            .iter()
            .map(|(user, why)| Finding { resource: Some(user.to_string()), ..plain(why) })
            .collect(),
        ApiError::Catalog(Error::Invalid { field, message }) => vec![of_field(field, message)],
        ApiError::BadRequest { field, message } => vec![of_field(field, message)],
        ApiError::NotReady(blockers) => blockers.iter().copied().map(plain).collect(),
        _ => Vec::new(),
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, code, title) = classify(&self);
        let (detail, errors) = (self.to_string(), findings(&self));
        let logged = ErrorSummary(match self {
            // Messages about input quote it, and it may hold keys: only their number goes to the log.
            ApiError::Catalog(Error::Input(_)) => format!("{code}: {} in the body", errors.len()),
            _ => format!("{code}: {detail}"),
        });
        let (kind, title) = (format!("{TYPE_PREFIX}{code}"), title.to_owned());
        let problem = Problem { kind, title, status, detail, errors };
        let body = serde_json::to_string(&problem).unwrap_or_default() + "\n";
        let header = match status {
            401 => Some([(WWW_AUTHENTICATE, "Bearer realm=\"chancery\"")]),
            429 | 503 => Some([(RETRY_AFTER, "1")]),
            _ => None,
        };
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = (status, [(CONTENT_TYPE, MEDIA_TYPE)], header, body).into_response();
        response.extensions_mut().insert(logged);
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use chancery_catalog::Subject;

    /// A cluster of one, which the integration tests use, never gives these.
    #[test]
    fn only_a_write_that_may_have_been_applied_is_a_504() {
        let answer = |error| {
            let response = ApiError::Catalog(error).into_response();
            (response.status().as_u16(), response.headers().contains_key(RETRY_AFTER))
        };
        assert_eq!(answer(Error::Unknown("the leader went away".into())), (504, false));
        assert_eq!(answer(Error::Unavailable("no leader".into())), (503, true));
        assert_eq!(answer(Error::Contended(Subject::Snapshot("web".into()))), (503, true));
        assert_eq!(answer(Error::Internal("bug".into())), (500, false));
    }
}
