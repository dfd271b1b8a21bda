//! One try of one request at one replica, and what its ending says about whether a write was applied.

use std::fs::File;
use std::io::{self, Seek, Write};
use std::time::Duration;

use http_body_util::BodyExt;
use hyper::StatusCode;
use hyper::body::Incoming;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::Client;
use super::request::{Request, probe};
use super::transport::{Target, Transport};
use crate::failure::{Failure, bad_input};
use crate::flags::values::show_duration;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A request that is slower than this makes the client ask whether the replica is there at all.
const PROBE_EVERY: Duration = Duration::from_secs(1);
/// Longer than [`CONNECT_TIMEOUT`], so that a request that never connected ends as such and not as one in doubt.
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// JSON spells out what a 64 MiB input may have said with aliases.
const MAX_REPLY_BYTES: usize = 1 << 30;

pub enum Attempt {
    Answered(Value),
    /// A replica said no; another would say the same.
    Refused(Failure),
    Failed(Setback),
}

pub struct Setback {
    pub why: String,
    pub reach: Reach,
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    /// No connection was made.
    Nothing,
    /// The replica said that it did not apply the request.
    NotApplied,
    /// The request may have been received and applied.
    InDoubt,
}

fn failed(reach: Reach, why: impl Into<String>) -> Attempt {
    Attempt::Failed(Setback { why: why.into(), reach, retry_after: None })
}

pub async fn attempt(client: &Client, target: &Target, request: &Request) -> Attempt {
    let patience = client.request_timeout + request.held;
    let late = || failed(Reach::InDoubt, format!("no answer within {}", show_duration(patience)));
    let whole = async {
        let deadline = tokio::time::Instant::now() + patience;
        let response = match timeout(patience, send(client, target, request)).await {
            Ok(Ok(response)) => response,
            Ok(Err(attempt)) => return attempt,
            Err(_) => return late(),
        };
        match &request.download {
            Some(file) if is_download(&response) => {
                save(response.into_body(), file, patience).await
            }
            _ => {
                tokio::time::timeout_at(deadline, judge(response)).await.unwrap_or_else(|_| late())
            }
        }
    };
    tokio::select! {
        biased;
        attempt = whole => attempt,
        () = falls_silent(&client.transport, target) => failed(Reach::InDoubt, "it has stopped answering"),
    }
}

type Response = hyper::Response<Incoming>;

/// Tells a frozen replica from one that is busy with a large file, which no single time-out can.
async fn falls_silent(transport: &Transport, target: &Target) {
    loop {
        tokio::time::sleep(PROBE_EVERY).await;
        let is_silent = async {
            match (transport.connect(target).await, probe(&target.url)) {
                (Ok(link), Ok(probe)) => {
                    link.send(probe).await.is_err_and(|error| error.is_timeout())
                }
                // A refused probe is no sign: a replica that is shutting down still finishes its requests.
                (link, _) => link.is_err_and(|error| error.kind() == io::ErrorKind::TimedOut),
            }
        };
        if timeout(PROBE_TIMEOUT, is_silent).await.unwrap_or(true) {
            return;
        }
    }
}

async fn send(client: &Client, target: &Target, request: &Request) -> Result<Response, Attempt> {
    let request = request.build(&target.url, client.token.as_deref()).map_err(|error| {
        Attempt::Refused(Failure::usage(format!("cannot make the request: {error}")))
    })?;
    let link = client.transport.connect(target).await.map_err(|error| {
        let hint = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(rustls::CertificateError::UnknownIssuer)) => {
                "; give the cluster's CA with --ca-cert"
            }
            Some(rustls::Error::InvalidMessage(_)) => "; does it speak http:// instead?",
            _ => "",
        };
        failed(Reach::Nothing, format!("{}{hint}", root_cause(&error)))
    })?;
    link.send(request).await.map_err(|error| match error.is_parse() {
        true => failed(
            Reach::Nothing,
            "the reply is not HTTP; is this an admin port, and is it https://?",
        ),
        false => failed(Reach::InDoubt, root_cause(&error)),
    })
}

fn is_download(response: &Response) -> bool {
    let media_type = response.headers().get("content-type");
    response.status().is_success() && media_type.is_some_and(|it| it == "application/octet-stream")
}

/// Replaces the file's content. It may take any time, while the replica never pauses for longer than `patience`.
async fn save(mut body: Incoming, mut file: &File, patience: Duration) -> Attempt {
    let mut written = file.set_len(0).and_then(|()| file.rewind());
    while written.is_ok() {
        match timeout(patience, body.frame()).await {
            Ok(Some(Ok(frame))) => written = file.write_all(frame.data_ref().map_or(&[], |it| it)),
            Ok(Some(Err(error))) => return failed(Reach::InDoubt, root_cause(&error)),
            Ok(None) => break,
            Err(_) => return failed(Reach::InDoubt, "the download stalled"),
        }
    }
    match written {
        Ok(()) => Attempt::Answered(json!({})),
        Err(error) => Attempt::Refused(Failure::io("cannot write the file", error)),
    }
}

async fn judge(response: Response) -> Attempt {
    let status = response.status();
    let retry_after = response
        .headers()
        .get("retry-after")
        .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let body = read_json(response.into_body()).await;
    if status.is_success() {
        return body.map_or_else(|why| failed(Reach::InDoubt, why), Attempt::Answered);
    }
    let problem = body.unwrap_or_default();
    let said = ["detail", "title"].into_iter().find_map(|field| problem[field].as_str());
    let reach = match status {
        StatusCode::TOO_MANY_REQUESTS
        | StatusCode::SERVICE_UNAVAILABLE
        | StatusCode::REQUEST_TIMEOUT => Reach::NotApplied,
        StatusCode::INSUFFICIENT_STORAGE if said.is_some() => {
            return Attempt::Refused(refusal(said, &problem));
        }
        _ if status.is_server_error() => Reach::InDoubt,
        _ if said.is_some() => return Attempt::Refused(refusal(said, &problem)),
        // Whatever answers without a problem document is not a replica, and the next address may be one.
        _ => {
            // That is also how a TLS port answers plain HTTP.
            let hint = if status == StatusCode::BAD_REQUEST { "; is it https://?" } else { "" };
            return failed(
                Reach::Nothing,
                format!("HTTP {status}, and not from Chancery's admin API{hint}"),
            );
        }
    };
    let why = said.map_or_else(|| format!("HTTP {status}"), str::to_owned);
    Attempt::Failed(Setback {
        why,
        reach,
        retry_after: retry_after.map(|seconds| Duration::from_secs(seconds.into())),
    })
}

fn refusal(said: Option<&str>, problem: &Value) -> Failure {
    let mut failure = Failure::negative(said.unwrap_or_default());
    failure.problem =
        problem["type"].as_str().and_then(|urn| urn.rsplit(':').next()).map(str::to_owned);
    failure.findings = serde_json::from_value(problem["errors"].clone()).unwrap_or_default();
    if failure.is("invalid") || failure.is("unreadable") {
        // The detail repeats a lone finding: keep whichever says it better.
        match &failure.findings[..] {
            [] => {}
            [only] if only.line.is_none() && only.resource.is_none() => failure.findings.clear(),
            all => failure.message = bad_input(all.len()),
        }
    } else if failure.is("guard") {
        failure.message = failure.message.replace("force=true", "--force");
    } else if failure.is("unauthenticated") {
        failure.message = failure.message.replace(", as `Authorization: Bearer TOKEN`", "");
        failure.hint =
            Some("give a valid one with --token-file, --token or CHANCERY_TOKEN".to_owned());
    } else if failure.is("precondition") {
        failure.message = format!("nothing was written, because {}", failure.message);
    }
    failure
}

async fn read_json(mut frames: Incoming) -> Result<Value, String> {
    let mut body = Vec::new();
    while let Some(frame) = frames.frame().await {
        let chunk = frame.map_err(|error| root_cause(&error))?.into_data().unwrap_or_default();
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(format!("the reply is larger than {} MiB", MAX_REPLY_BYTES >> 20));
        }
        body.extend_from_slice(&chunk);
    }
    match serde_json::from_slice(&body) {
        Ok(value @ Value::Object(_)) => Ok(value),
        Ok(_) => Err("the reply is not from Chancery's admin API".to_owned()),
        Err(error) => Err(format!("the reply is not from Chancery's admin API: {error}")),
    }
}

/// The outer layers say only "connection error".
fn root_cause(mut cause: &dyn std::error::Error) -> String {
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
}
