//! One try of one request at one replica, and what its ending says about whether a write was applied.

use std::time::Duration;

use reqwest::{Response, StatusCode, Url};
use serde_json::Value;

use super::request::{Request, below};
use crate::cli::failure::{Failure, bad_input};
use crate::cli::values::show_duration;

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

pub async fn attempt(
    http: &reqwest::Client,
    server: &Url,
    request: &Request,
    patience: Duration,
) -> Attempt {
    let patience = patience + request.held;
    tokio::select! {
        biased;
        attempt = exchange(http, server, request) => attempt,
        () = falls_silent(http, server) => failed(Reach::InDoubt, "it has stopped answering"),
        () = tokio::time::sleep(patience) => failed(Reach::InDoubt, format!("no answer within {}", show_duration(patience))),
    }
}

/// Tells a frozen replica from one that is busy with a large file, which no single time-out can.
async fn falls_silent(http: &reqwest::Client, server: &Url) {
    loop {
        tokio::time::sleep(PROBE_EVERY).await;
        let probe = http.get(below(server, ["livez"])).timeout(PROBE_TIMEOUT).send().await;
        // A refused probe is no sign: a replica that is shutting down still finishes its requests.
        if probe.is_err_and(|error| error.is_timeout()) {
            return;
        }
    }
}

async fn exchange(http: &reqwest::Client, server: &Url, request: &Request) -> Attempt {
    let response = match request.build(http, server).send().await {
        Ok(response) => response,
        Err(error) if error.is_builder() => {
            return Attempt::Refused(Failure::usage(root_cause(&error)));
        }
        Err(error) if error.is_connect() => return failed(Reach::Nothing, root_cause(&error)),
        Err(error) => return failed(Reach::InDoubt, root_cause(&error)),
    };
    let status = response.status();
    let retry_after = response
        .headers()
        .get("retry-after")
        .and_then(|value| value.to_str().ok()?.parse::<u32>().ok());
    let body = read_json(response).await;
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
            return failed(
                Reach::Nothing,
                format!("HTTP {status}, and not from Chancery's admin API"),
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
    } else if failure.is("precondition") {
        failure.message = format!("nothing was written, because {}", failure.message);
    }
    failure
}

async fn read_json(mut response: Response) -> Result<Value, String> {
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(|error| root_cause(&error))? {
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

/// The outer layers repeat the URL and say "error sending request".
fn root_cause(error: &reqwest::Error) -> String {
    let mut cause: &dyn std::error::Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    if error.is_connect() && error.is_timeout() {
        "no connection in time".to_owned()
    } else {
        cause.to_string()
    }
}
