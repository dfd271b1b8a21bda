//! `--wait`: whether a committed write is live.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use super::client::{Client, Request};
use super::failure::{Exit, Failure, Outcome};
use super::output::{cell, items, number};
use super::term::{self, Progress, count};
use super::values;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
/// How many proxies, and how many different errors, a message names.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Wait {
    /// Return only when every connected proxy has accepted or rejected the change
    #[arg(long)]
    wait: bool,
    /// How long --wait waits [default: 30s; for a rollout, no limit]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
}

impl Wait {
    pub fn timeout(&self) -> Option<Duration> {
        self.wait.then_some(self.timeout.unwrap_or(DEFAULT_TIMEOUT))
    }

    /// The time-out, if the user has given one.
    pub fn limit(&self) -> Option<Duration> {
        self.timeout
    }
}

/// Polls until no proxy is pending or the time is up, and returns the last state.
pub async fn follow(
    client: &Client,
    snapshot: &str,
    revision: &Value,
    timeout: Duration,
) -> Result<Value, Failure> {
    follow_at(client, Request::get(&["snapshots", snapshot, "delivery"]), revision, timeout).await
}

/// Like [`follow`], at any route that reports delivery.
pub async fn follow_at(
    client: &Client,
    route: Request,
    revision: &Value,
    timeout: Duration,
) -> Result<Value, Failure> {
    let deadline = Instant::now() + timeout;
    let mut progress = Progress::default();
    loop {
        let asked = Instant::now();
        let request =
            route.clone().query("revision", revision.as_u64()).wait(POLL.min(deadline - asked));
        let delivery = client.send(&request).await.map_err(|failure| Failure {
            message: format!(
                "the write is committed, but its delivery is not known: {}",
                failure.message
            ),
            ..failure
        })?;
        let (pending, rejected) =
            (items(&delivery["pending"]).len(), items(&delivery["rejected"]).len());
        if pending == 0 || Instant::now() >= deadline {
            return Ok(delivery);
        }
        let synced = number(&delivery["synced"]);
        progress.show(format!(
            "Waiting for proxies: {synced} accepted, {rejected} rejected, {pending} pending"
        ));
        // A server that answers at once must not be asked in a tight loop.
        tokio::time::sleep_until(deadline.min(asked + POLL / 10)).await;
    }
}

/// Turns the last state into the command's ending. `speak` is false when stdout carries the state as data.
pub fn conclude(delivery: &Value, timeout: Duration, speak: bool) -> Outcome {
    let unreachable = items(&delivery["unreachable"]);
    if !unreachable.is_empty() {
        term::warn(&format!(
            "proxies on unreachable replicas are not counted: {}",
            some_of(unreachable.iter().map(cell))
        ));
    }
    let behind = items(&delivery["behind"]);
    if !behind.is_empty() {
        term::warn(&format!(
            "these replicas do not have the change yet: {}",
            some_of(behind.iter().map(cell))
        ));
    }
    let (pending, rejected) = (items(&delivery["pending"]), items(&delivery["rejected"]));
    let synced = number(&delivery["synced"]);
    let of_all =
        |n: usize| format!("{n} of {}", count(synced + pending.len() + rejected.len(), "proxy"));
    let still_pending =
        (!pending.is_empty()).then(|| format!("pending: {}", some_of(pending.iter().map(cell))));
    if !rejected.is_empty() {
        let message = format!("the write is committed, but {} rejected it", of_all(rejected.len()));
        return Err(Failure::negative(message).details(by_error(rejected)).details(still_pending));
    }
    if !pending.is_empty() {
        let (late, timeout) = (of_all(pending.len()), values::show_duration(timeout));
        let message =
            format!("the write is committed, but {late} did not accept it within {timeout}");
        return Err(Failure::new(Exit::Unreachable, message).details(still_pending).hint(
            "delivery goes on; `chancery proxies --state pending` shows what they are waiting for",
        ));
    }
    if synced == 0 {
        term::warn("no proxy is connected that would get this change, so none has accepted it yet");
    } else if speak {
        term::say(&format!("Accepted by {}", of_all(synced)))?;
    }
    Ok(Exit::Done)
}

/// A fleet tends to reject with one voice: each error is given once.
fn by_error(rejected: &[Value]) -> Vec<String> {
    let mut proxies = BTreeMap::<String, Vec<String>>::new();
    for proxy in rejected {
        proxies.entry(cell(&proxy["error"])).or_default().push(cell(&proxy["id"]));
    }
    let more = (proxies.len() > NAMED)
        .then(|| format!("and {}", count(proxies.len() - NAMED, "other error")));
    let line = |(error, ids): (String, Vec<String>)| {
        format!("{}: {}", some_of(ids.into_iter()), error.trim_end())
    };
    proxies.into_iter().take(NAMED).map(line).chain(more).collect()
}

fn some_of(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(NAMED);
    let named = names.take(NAMED).collect::<Vec<_>>().join(", ");
    if more == 0 { named } else { format!("{named} and {more} more") }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn ending(delivery: Value) -> (Exit, Vec<String>) {
        match conclude(&delivery, Duration::from_secs(2), false) {
            Ok(exit) => (exit, Vec::new()),
            Err(failure) => {
                (failure.exit, failure.findings.iter().map(ToString::to_string).collect())
            }
        }
    }

    #[test]
    fn a_rejection_outranks_a_time_out() {
        let rejected = json!([{"id": "a", "error": "bad\n"}, {"id": "b", "error": "bad\n"}]);
        let (exit, lines) = ending(json!({"synced": 1, "pending": ["c"], "rejected": rejected}));
        assert_eq!(
            (exit, lines),
            (Exit::Negative, vec!["a, b: bad".to_owned(), "pending: c".to_owned()])
        );
    }

    #[test]
    fn a_time_out_names_some_of_the_pending() {
        let (exit, lines) =
            ending(json!({"synced": 0, "pending": (0..1000).collect::<Vec<_>>(), "rejected": []}));
        assert_eq!(exit, Exit::Unreachable);
        assert_eq!(lines, ["pending: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 990 more"]);
    }
}
