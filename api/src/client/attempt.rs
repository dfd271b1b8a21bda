//! One try of one request at one replica, and what its result says about whether a write was
//! applied.

use std::fs::File;
use std::io::{Seek, Write};
use std::time::Duration;

use http_body_util::{BodyExt, LengthLimitError, Limited};
use hyper::StatusCode;
use hyper::body::Incoming;
use hyper::header::{CONTENT_TYPE, RETRY_AFTER};
use rustls::CertificateError;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use tokio::time::{Instant, timeout};

use super::error::Error;
use super::request::{Reply, Request, liveness_probe};
use super::transport::{CONNECT_TIMEOUT, ConnectError, Target, Transport};
use crate::problem::Problem;

/// While a request is unanswered, the client checks this often that the replica is alive.
const PROBE_INTERVAL: Duration = Duration::from_secs(1);
/// Longer than the connect time-out, so that a request that never connected is not in doubt.
const PROBE_TIMEOUT: Duration = CONNECT_TIMEOUT.saturating_add(Duration::from_secs(1));
/// A 64 MiB input with YAML aliases can be far larger as JSON.
const MAX_REPLY_BYTES: usize = 1 << 30;
const NOT_APPLIED: [StatusCode; 3] =
    [StatusCode::TOO_MANY_REQUESTS, StatusCode::SERVICE_UNAVAILABLE, StatusCode::REQUEST_TIMEOUT];
const NOT_OUR_REPLY: &str = "the reply is not from Chancery's admin API";

type Response = hyper::Response<Incoming>;
type Attempt<T> = Result<T, AttemptError>;

pub enum AttemptError {
    /// No other replica would do better.
    Final(Error),
    Retryable(Failure),
}

pub struct Failure {
    pub reach: Reach,
    pub reason: String,
    pub retry_after: Duration,
    pub is_unknown_ca: bool,
}

/// How far a failed try got.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// No replica was at the address.
    Nothing,
    /// The replica said that it did not apply the request.
    NotApplied,
    /// The request may have been received and applied.
    InDoubt,
}

fn retryable(reach: Reach, reason: impl Into<String>) -> AttemptError {
    let (reason, retry_after) = (reason.into(), Duration::ZERO);
    AttemptError::Retryable(Failure { reach, reason, retry_after, is_unknown_ca: false })
}

pub struct Sender {
    pub transport: Transport,
    pub token: Option<String>,
    pub timeout: Duration,
}

impl Sender {
    pub async fn attempt<T: DeserializeOwned>(
        &self,
        target: &Target,
        request: &Request<T>,
    ) -> Attempt<Reply<T>> {
        let json = tokio::select! {
            biased;
            json = self.exchange(target, request) => json?,
            () = self.until_frozen(target) => {
                return Err(retryable(Reach::InDoubt, "it has stopped answering"));
            }
        };
        Reply::from_json(json)
            .map_err(|error| retryable(Reach::InDoubt, format!("{NOT_OUR_REPLY}: {error}")))
    }

    async fn exchange<T>(&self, target: &Target, request: &Request<T>) -> Attempt<Value> {
        let (started, limit) = (Instant::now(), self.timeout.saturating_add(request.parts.wait));
        let timed_out = |_| {
            let limit = humantime::format_duration(limit);
            retryable(Reach::InDoubt, format!("no answer within {limit}"))
        };
        let response = timeout(limit, self.send(target, request)).await.map_err(timed_out)??;
        match &request.parts.download {
            Some(file) if is_of_type(&response, "application/octet-stream") => {
                download(response.into_body(), file, limit).await
            }
            _ if is_of_type(&response, crate::watch::MEDIA_TYPE) => {
                *request.parts.events.lock() = Some(response.into_body());
                Ok(Value::Object(Map::new()))
            }
            _ => {
                let left = limit.saturating_sub(started.elapsed());
                timeout(left, read_reply(response)).await.map_err(timed_out)?
            }
        }
    }

    async fn send<T>(&self, target: &Target, request: &Request<T>) -> Attempt<Response> {
        let request = request
            .to_http(&target.url, self.token.as_deref())
            .map_err(|reason| AttemptError::Final(Error::InvalidRequest(reason)))?;
        let connection = self.transport.connect(target).await.map_err(not_connected)?;
        connection.send(request).await.map_err(|error| {
            if error.is_parse() {
                let reason = "the reply is not HTTP; is this an admin port, and is it https://?";
                retryable(Reach::Nothing, reason)
            } else {
                retryable(Reach::InDoubt, root_cause(&error))
            }
        })
    }

    /// Returns when a liveness probe times out. No single time-out could tell a frozen replica from
    /// one that is busy with a large file.
    async fn until_frozen(&self, target: &Target) {
        loop {
            tokio::time::sleep(PROBE_INTERVAL).await;
            let timed_out = async {
                match (self.transport.connect(target).await, liveness_probe(&target.url)) {
                    (Ok(connection), Ok(probe)) => {
                        connection.send(probe).await.is_err_and(|error| error.is_timeout())
                    }
                    // A replica that is shutting down refuses probes, but finishes its requests.
                    (connection, _) => matches!(connection, Err(ConnectError::TimedOut)),
                }
            };
            if timeout(PROBE_TIMEOUT, timed_out).await.unwrap_or(true) {
                return;
            }
        }
    }
}

fn not_connected(error: ConnectError) -> AttemptError {
    let (reason, tls_error) = (root_cause(&error), error.tls_error());
    if let Some(rustls::Error::InvalidMessage(_)) = tls_error {
        return retryable(Reach::Nothing, reason + "; does it speak http:// instead?");
    }
    let is_unknown_ca = tls_error == Some(&CertificateError::UnknownIssuer.into());
    let (reach, retry_after) = (Reach::Nothing, Duration::ZERO);
    AttemptError::Retryable(Failure { reach, reason, retry_after, is_unknown_ca })
}

fn is_of_type(response: &Response, wanted: &str) -> bool {
    let media_type = response.headers().get(CONTENT_TYPE);
    response.status().is_success() && media_type.is_some_and(|media_type| media_type == wanted)
}

/// Replaces the file's content. Only a pause longer than `max_pause` limits how long it takes.
async fn download(mut body: Incoming, mut file: &File, max_pause: Duration) -> Attempt<Value> {
    let unwritable = |error| AttemptError::Final(Error::Download(error));
    let stalled = |_| retryable(Reach::InDoubt, "the download stalled");
    file.set_len(0).and_then(|()| file.rewind()).map_err(unwritable)?;
    while let Some(frame) = timeout(max_pause, body.frame()).await.map_err(stalled)? {
        let frame = frame.map_err(|error| retryable(Reach::InDoubt, root_cause(&error)))?;
        file.write_all(&frame.into_data().unwrap_or_default()).map_err(unwritable)?;
    }
    Ok(Value::Object(Map::new()))
}

async fn read_reply(response: Response) -> Attempt<Value> {
    let status = response.status();
    let retry_after = response.headers().get(RETRY_AFTER);
    let retry_after = retry_after.and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let body = read_json(response.into_body()).await;
    if status.is_success() {
        return body.map_err(|reason| retryable(Reach::InDoubt, reason));
    }
    let refused = |problem| {
        AttemptError::Final(Error::Refused { problem: Box::new(problem), after_doubt: false })
    };
    let problem = body.ok().and_then(|body| to_problem(status, body));
    let (reach, problem) = match (status, problem) {
        (_, problem) if NOT_APPLIED.contains(&status) => (Reach::NotApplied, problem),
        (StatusCode::INSUFFICIENT_STORAGE, Some(problem)) => return Err(refused(problem)),
        (_, problem) if status.is_server_error() => (Reach::InDoubt, problem),
        (_, Some(problem)) => return Err(refused(problem)),
        // Whatever answers without a problem document is not a replica. The next address may be.
        (_, None) => {
            // A TLS port answers plain HTTP with a bare 400.
            let hint = if status == StatusCode::BAD_REQUEST { "; is it https://?" } else { "" };
            let reason = format!("HTTP {status}, and not from Chancery's admin API{hint}");
            return Err(retryable(Reach::Nothing, reason));
        }
    };
    let reason = problem.map_or_else(|| format!("HTTP {status}"), |problem| problem.detail);
    let retry_after = Duration::from_secs(retry_after.unwrap_or(0).into());
    Err(AttemptError::Retryable(Failure { reach, reason, retry_after, is_unknown_ca: false }))
}

/// Takes any document of RFC 9457 that has a detail or a title: a gateway may send one of its own.
fn to_problem(status: StatusCode, body: Value) -> Option<Problem> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct AnyProblem {
        r#type: String,
        title: Option<String>,
        detail: Option<String>,
        errors: Value,
    }
    let AnyProblem { r#type, title, detail, errors } = serde_json::from_value(body).ok()?;
    Some(Problem {
        kind: r#type,
        detail: detail.or_else(|| title.clone())?,
        title: title.unwrap_or_default(),
        status: status.as_u16(),
        errors: serde_json::from_value(errors).unwrap_or_default(),
    })
}

async fn read_json(body: Incoming) -> Result<Value, String> {
    let body = Limited::new(body, MAX_REPLY_BYTES).collect().await.map_err(|error| {
        let too_large = format!("the reply is larger than {} MiB", MAX_REPLY_BYTES >> 20);
        if error.is::<LengthLimitError>() { too_large } else { root_cause(&*error) }
    })?;
    match serde_json::from_slice(&body.to_bytes()) {
        Ok(value @ Value::Object(_)) => Ok(value),
        Ok(_) => Err(NOT_OUR_REPLY.to_owned()),
        Err(error) => Err(format!("{NOT_OUR_REPLY}: {error}")),
    }
}

/// The outer errors say only "connection error".
fn root_cause(mut cause: &dyn std::error::Error) -> String {
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
