//! `--wait`: whether a committed write is live.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::Value;
use tokio::time::Instant;

use crate::client::{Client, Request};
use crate::failure::{Exit, Failure, Outcome};
use crate::flags::values;
use crate::output::{cell, items, number};
use crate::term::{self, Progress, count};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);
/// How many proxies, and how many different errors, a message names.
const NAMED: usize = 10;

#[derive(clap::Args)]
pub struct Wait {
    /// Return only when the change is live on every proxy that is or lately was connected, or is rejected
    #[arg(long)]
    wait: bool,
    /// How long --wait waits [default: 30s; for a rollout, no limit]
    #[arg(long, value_name = "DURATION", value_parser = values::duration)]
    timeout: Option<Duration>,
    /// How many proxies must have the change for --wait to succeed [default: 1]
    #[arg(long, value_name = "N", requires = "wait")]
    min_proxies: Option<usize>,
}

/// What `--wait` asks for.
#[derive(Clone, Copy)]
pub struct Terms {
    /// The time-out, if the user has given one.
    pub limit: Option<Duration>,
    min_proxies: Option<usize>,
}

impl Wait {
    pub fn terms(&self) -> Option<Terms> {
        self.wait.then_some(Terms { limit: self.timeout, min_proxies: self.min_proxies })
    }
}

impl Terms {
    pub fn timeout(self) -> Duration {
        self.limit.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// For the state at this moment.
    pub fn at_once(self) -> Terms {
        Terms { limit: Some(Duration::ZERO), ..self }
    }

    /// Has the server wait for that long.
    pub fn ask(self, request: Request, held: Duration) -> Request {
        request.query("min_proxies", self.min_proxies).wait(held)
    }

    pub fn needs_no_proxy(self) -> bool {
        self.min_proxies == Some(0)
    }

    fn lacking(self, delivery: &Value) -> usize {
        self.min_proxies.unwrap_or(1).saturating_sub(number(&delivery["synced"]))
    }
}

/// Polls until the change is live or rejected, or the time is up, and returns the last state.
pub async fn follow(
    client: &Client,
    snapshot: &str,
    revision: &Value,
    terms: Terms,
) -> Result<Value, Failure> {
    follow_at(client, Request::get(&["snapshots", snapshot, "delivery"]), revision, terms).await
}

/// Like [`follow`], at any route that reports delivery.
pub async fn follow_at(
    client: &Client,
    route: Request,
    revision: &Value,
    terms: Terms,
) -> Result<Value, Failure> {
    let deadline = Instant::now() + terms.timeout();
    let mut progress = Progress::default();
    loop {
        let asked = Instant::now();
        let request = route.clone().query("revision", revision.as_u64());
        let request = terms.ask(request, POLL.min(deadline - asked));
        let delivery = client.send(&request).await.map_err(|failure| Failure {
            message: format!(
                "the write is committed, but its delivery is not known: {}",
                failure.message
            ),
            ..failure
        })?;
        let (pending, rejected) =
            (items(&delivery["pending"]).len(), items(&delivery["rejected"]).len());
        let is_complete = terms.lacking(&delivery) == 0 && items(&delivery["unknown"]).is_empty();
        if (pending == 0 && (is_complete || rejected > 0)) || Instant::now() >= deadline {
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
pub fn conclude(delivery: &Value, terms: Terms, speak: bool) -> Outcome {
    let unreachable = items(&delivery["unreachable"]);
    if !unreachable.is_empty() {
        term::warn(&format!(
            "these replicas do not answer: {}",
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
    if !rejected.is_empty() {
        let message = format!("the write is committed, but {} rejected it", of_all(rejected.len()));
        return Err(Failure::negative(message).details(by_error(rejected)).details(gaps(delivery)));
    }
    let timeout = values::show_duration(terms.timeout());
    let (what, hint) = if !pending.is_empty() {
        (
            format!("{} did not accept it within {timeout}", of_all(pending.len())),
            "delivery goes on; `chancery proxies --state pending` shows what connected ones are waiting for",
        )
    } else if !items(&delivery["unknown"]).is_empty() {
        (
            "it is not known whether all proxies have it".to_owned(),
            "a replica that does not answer is waited for during a minute; `chancery cluster` shows it",
        )
    } else {
        return enough(delivery, terms, speak);
    };
    let message = format!("the write is committed, but {what}");
    Err(Failure::new(Exit::Unreachable, message).details(gaps(delivery)).hint(hint))
}

/// The ending that the number of proxies with the change makes.
pub fn enough(delivery: &Value, terms: Terms, speak: bool) -> Outcome {
    let synced = number(&delivery["synced"]);
    if terms.lacking(delivery) > 0 {
        let wanted = synced + terms.lacking(delivery);
        let message = format!(
            "the write is committed, but it has reached {} and --min-proxies is {wanted}",
            count(synced, "proxy")
        );
        let hint = "check the names against `chancery proxies`; --min-proxies 0 needs no proxy";
        return Err(Failure::new(Exit::Unreachable, message).hint(hint));
    }
    if speak && synced > 0 {
        term::say(&format!("Accepted by {synced} of {}", count(synced, "proxy")))?;
    }
    Ok(Exit::Done)
}

/// The proxies that have not answered, by why.
fn gaps(delivery: &Value) -> Vec<String> {
    let [mut pending, missing, unknown] = ["pending", "missing", "unknown"]
        .map(|field| items(&delivery[field]).iter().map(cell).collect::<Vec<_>>());
    // The missing ones come last among the pending.
    pending.truncate(pending.len().saturating_sub(missing.len()));
    let lists = [
        ("pending", pending),
        ("lately connected, and now on no replica that answers", missing),
        ("replicas whose proxies are not known", unknown),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    lists.map(|(label, names)| format!("{label}: {}", some_of(names.into_iter()))).collect()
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
        match conclude(&delivery, Terms { limit: None, min_proxies: Some(2) }, false) {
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
    fn only_enough_proxies_with_none_unaccounted_for_succeed() {
        assert_eq!(ending(json!({"synced": 2})), (Exit::Done, vec![]));
        assert_eq!(ending(json!({"synced": 1})).0, Exit::Unreachable);
        let (exit, lines) = ending(json!({"synced": 2, "unknown": ["c"]}));
        assert_eq!(
            (exit, lines),
            (Exit::Unreachable, vec!["replicas whose proxies are not known: c".into()])
        );
        let (_, lines) = ending(json!({"synced": 2, "pending": ["b", "a"], "missing": ["a"]}));
        assert_eq!(
            lines,
            ["pending: b", "lately connected, and now on no replica that answers: a"]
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
