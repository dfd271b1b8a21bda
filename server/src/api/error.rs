//! Every error as an RFC 9457 problem. This is the one place that gives errors their status codes.

use std::time::Duration;

use axum::http::header::{CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use chancery_api::problem::{Finding, MEDIA_TYPE, Problem, TYPE_PREFIX};
use chancery_catalog::Error;
use chancery_proto::{Class, Problems};
use chancery_store::ChangeError;

#[derive(Debug)]
pub enum ApiError {
    Catalog(Error),
    MemberChange(ChangeError),
    /// `field` names the parameter or header.
    BadRequest {
        field: String,
        message: String,
    },
    Forbidden(String),
    ForeignOrigin(String),
    NoSuchRoute(String),
    NoSuchMethod(Method),
    BodyTooLarge {
        limit: usize,
    },
    BodyTooSlow(Duration),
    BodyStalled(Duration),
    Overloaded(&'static str),
    NotReady(Vec<&'static str>),
}

impl ApiError {
    pub fn bad_request(field: impl Into<String>, message: impl ToString) -> ApiError {
        ApiError::BadRequest { field: field.into(), message: message.to_string() }
    }

    pub fn internal(error: impl ToString) -> ApiError {
        ApiError::Catalog(Error::Internal(error.to_string()))
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> ApiError {
        ApiError::Catalog(error)
    }
}

/// What the log says of an error. It travels in the response's extensions.
#[derive(Clone)]
pub struct ErrorSummary(pub String);

/// Returns the status, the code that ends the problem's `type`, and the title.
fn classify(api_error: &ApiError) -> (StatusCode, &'static str, &'static str) {
    use StatusCode as Status;
    let unreadable = (Status::BAD_REQUEST, "unreadable", "The request cannot be read");
    let invalid = (Status::UNPROCESSABLE_ENTITY, "invalid", "The request is not valid");
    let too_large = (Status::PAYLOAD_TOO_LARGE, "too-large", "The request is too large");
    let not_found = (Status::NOT_FOUND, "not-found", "Not found");
    let forbidden = (Status::FORBIDDEN, "forbidden", "The token does not allow this");
    let unavailable =
        (Status::SERVICE_UNAVAILABLE, "unavailable", "Unavailable; nothing was changed");
    let overloaded = (Status::TOO_MANY_REQUESTS, "overloaded", "Too many requests");
    let unknown = (Status::GATEWAY_TIMEOUT, "outcome-unknown", "The outcome is unknown");
    let error = match api_error {
        ApiError::Catalog(error) => error,
        ApiError::MemberChange(error) => {
            return match error {
                ChangeError::NoSuchMember(_) => not_found,
                ChangeError::Invalid(_) => invalid,
                ChangeError::Refused(_) => {
                    (Status::CONFLICT, "refused", "The change is unsafe or impossible")
                }
                ChangeError::NotApplied(_) => unavailable,
                ChangeError::Unknown(_) => unknown,
            };
        }
        ApiError::BadRequest { .. } => return unreadable,
        ApiError::Forbidden(_) => return forbidden,
        ApiError::ForeignOrigin(_) => {
            return (Status::FORBIDDEN, "foreign-origin", "The request may come from a web page");
        }
        ApiError::NoSuchRoute(_) => return (Status::NOT_FOUND, "no-such-route", "No such route"),
        ApiError::NoSuchMethod(_) => {
            return (Status::METHOD_NOT_ALLOWED, "no-such-method", "Method not allowed");
        }
        ApiError::BodyTooLarge { .. } => return too_large,
        ApiError::BodyTooSlow(_) | ApiError::BodyStalled(_) => {
            return (Status::REQUEST_TIMEOUT, "too-slow", "The body did not arrive in time");
        }
        ApiError::Overloaded(_) => return overloaded,
        ApiError::NotReady(_) => return (Status::SERVICE_UNAVAILABLE, "not-ready", "Not ready"),
    };
    match error {
        Error::Input(problems) => match problems.class {
            Class::Unreadable => unreadable,
            Class::Invalid => invalid,
            Class::TooLarge => too_large,
        },
        Error::Invalid { .. } => invalid,
        Error::NotFound(_) => not_found,
        Error::Forbidden(_) => forbidden,
        Error::Exists(_) => (Status::CONFLICT, "exists", "The name is taken"),
        Error::Unauthenticated(_) => {
            (Status::UNAUTHORIZED, "unauthenticated", "A valid token is needed")
        }
        Error::Precondition { .. } => {
            (Status::PRECONDITION_FAILED, "precondition", "A precondition does not hold")
        }
        Error::Guard(_) => (Status::CONFLICT, "guard", "Stopped by a guard"),
        Error::Rollout(_) => (Status::CONFLICT, "rollout", "A rollout stands in the way"),
        Error::Upgrade(..) => {
            (Status::CONFLICT, "upgrade-needed", "A member runs an earlier release")
        }
        Error::Frozen(_) => (Status::CONFLICT, "frozen", "Configuration is frozen"),
        Error::DescriptorsInUse { .. } => {
            (Status::CONFLICT, "descriptors-in-use", "The descriptor set is in use")
        }
        Error::Undecodable { .. } => {
            (Status::CONFLICT, "descriptors-missing", "A descriptor set is missing")
        }
        Error::KeyReused => {
            (Status::UNPROCESSABLE_ENTITY, "key-reused", "The idempotency key is taken")
        }
        Error::Quota(_) => (Status::INSUFFICIENT_STORAGE, "quota", "The store is full"),
        Error::TooLarge(_) => too_large,
        Error::Contended(_) => {
            (Status::SERVICE_UNAVAILABLE, "contended", "Too many concurrent changes")
        }
        Error::Overloaded(_) => overloaded,
        Error::Unavailable(_) => unavailable,
        Error::Unknown(_) => unknown,
        Error::Internal(_) => (Status::INTERNAL_SERVER_ERROR, "internal", "Internal error"),
    }
}

/// Returns the problem's `detail` and `errors`.
fn describe(api_error: ApiError) -> (String, Vec<Finding>) {
    let plain = |message: &str| Finding { message: message.to_owned(), ..Finding::default() };
    let of_field =
        |field: &str, message: &str| Finding { field: Some(field.to_owned()), ..plain(message) };
    let detail = match api_error {
        ApiError::Catalog(error) => match &error {
            Error::Input(problems) => return (summary(problems), findings(problems)),
            Error::Undecodable { problems, .. } => return (error.to_string(), findings(problems)),
            Error::Invalid { field, message } => {
                return (error.to_string(), vec![of_field(field, message)]);
            }
            Error::DescriptorsInUse { users, .. } => {
                let user = |(user, why): &(_, String)| Finding {
                    resource: Some(format!("{user}")),
                    ..plain(why)
                };
                return (error.to_string(), users.iter().map(user).collect());
            }
            Error::Guard(_) => format!("{error} (force=true)"),
            Error::Unknown(_) => {
                format!("{error}; read to find out, or repeat it with the same Idempotency-Key")
            }
            _ => error.to_string(),
        },
        ApiError::MemberChange(error) => error.to_string(),
        ApiError::BadRequest { field, message } => {
            return (format!("{field}: {message}"), vec![of_field(&field, &message)]);
        }
        ApiError::Forbidden(message) | ApiError::ForeignOrigin(message) => message,
        ApiError::NoSuchRoute(path) => {
            format!(
                "nothing is served at {path:?}; /openapi.json lists the routes, and a \"/\" in a name is %2F"
            )
        }
        ApiError::NoSuchMethod(method) => {
            format!("this route does not take {method}; see the Allow header")
        }
        ApiError::BodyTooLarge { limit } => format!("the body is over the limit of {limit} bytes"),
        ApiError::BodyTooSlow(limit) => {
            format!("the body did not arrive within {limit:?}; nothing was changed")
        }
        ApiError::BodyStalled(limit) => {
            format!("no more of the body arrived for {limit:?}; nothing was changed")
        }
        ApiError::Overloaded(what) => {
            format!("this replica holds too many {what}; nothing was changed, try again")
        }
        ApiError::NotReady(blockers) => {
            return (
                format!("not ready: {}", blockers.join(", ")),
                blockers.into_iter().map(plain).collect(),
            );
        }
    };
    (detail, Vec::new())
}

fn findings(problems: &Problems) -> Vec<Finding> {
    let finding = |problem: &chancery_proto::Problem| Finding {
        resource: problem.resource.clone(),
        field: problem.field.clone(),
        line: problem.line,
        message: problem.message.clone(),
    };
    problems.errors.iter().map(finding).collect()
}

fn summary(problems: &Problems) -> String {
    match &problems.errors[..] {
        [_] | [] => problems.to_string(),
        all => format!("{} problems were found; nothing was changed", all.len()),
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, code, title) = classify(&self);
        // Messages about input quote it, and it may hold keys: only their number goes to the log.
        let problem_count = match &self {
            ApiError::Catalog(Error::Input(problems)) => {
                Some(format!("{} in the body", problems.errors.len()))
            }
            _ => None,
        };
        let (detail, errors) = describe(self);
        let logged = ErrorSummary(format!("{code}: {}", problem_count.as_ref().unwrap_or(&detail)));
        let kind = format!("{TYPE_PREFIX}{code}");
        let problem =
            Problem { kind, title: title.to_owned(), status: status.as_u16(), detail, errors };
        let mut body = serde_json::to_vec(&problem).unwrap_or_default();
        body.push(b'\n');

        let mut response =
            (status, [(CONTENT_TYPE, HeaderValue::from_static(MEDIA_TYPE))], body).into_response();
        if matches!(status, StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE) {
            response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if status == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer realm=\"chancery\""));
        }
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
