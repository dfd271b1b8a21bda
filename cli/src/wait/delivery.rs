//! Waiting until proxies have accepted a write.

use std::collections::BTreeMap;
use std::time::Duration;

use chancery_api::client::{Client, Reply, Request, routes};
use chancery_api::delivery::{Delivery, DeliveryParams, Rejection, Wait};
use tokio::time::Instant;

use crate::failure::{Exit, Failure, Outcome, Reason};
use crate::flags::wait::WaitFlags;
use crate::term::{self, Progress, count};
use crate::values::format_duration;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
/// How many proxies, and how many different errors, a message names.
const MAX_NAMED: usize = 10;

/// Without `revision`, waits for the snapshot's current version.
pub async fn poll_snapshot(
    client: &Client,
    snapshot: &str,
    revision: Option<u64>,
    options: WaitFlags,
) -> Result<Reply<Delivery>, Failure> {
    let min_proxies = options.min_proxies;
    let request = |wait| {
        let params = DeliveryParams { revision, wait: Some(wait), min_proxies, stale: false };
        routes::snapshot_delivery(snapshot, &params)
    };
    poll(client, request, options).await
}

/// Polls until the change is live or rejected, or the time is up, and returns the last state.
pub async fn poll(
    client: &Client,
    request: impl Fn(Wait) -> Request<Delivery>,
    options: WaitFlags,
) -> Result<Reply<Delivery>, Failure> {
    let deadline = Instant::now() + options.delivery_timeout();
    let mut progress = Progress::default();
    loop {
        let asked = Instant::now();
        let request = request(Wait(POLL_INTERVAL.min(deadline - asked)));
        let delivery = client.send(&request).await.map_err(|error| {
            Failure::from(error).context("the write is committed, but its delivery is not known")
        })?;
        let (synced, pending, rejected) =
            (delivery.synced, delivery.pending.len(), delivery.rejected.len());
        let is_complete = synced >= options.required_proxies() && delivery.unknown.is_empty();
        if (pending == 0 && (is_complete || rejected > 0)) || Instant::now() >= deadline {
            return Ok(delivery);
        }
        progress.show(format!(
            "Waiting for proxies: {synced} accepted, {rejected} rejected, {pending} pending"
        ));
        // A server that answers at once must not be asked in a tight loop.
        tokio::time::sleep_until(deadline.min(asked + POLL_INTERVAL / 10)).await;
    }
}

/// Succeeds if all proxies, and enough of them, have accepted the write. `print_success` is false
/// when stdout carries JSON or YAML.
pub fn check(delivery: &Delivery, options: WaitFlags, print_success: bool) -> Outcome {
    let Delivery { synced, pending, rejected, unreachable, behind, unknown, .. } = delivery;
    if !unreachable.is_empty() {
        term::warn(&format!("these replicas do not answer: {}", abridge(unreachable)));
    }
    if !behind.is_empty() {
        term::warn(&format!("these replicas do not have the change yet: {}", abridge(behind)));
    }
    let of_all =
        |n: usize| format!("{n} of {}", count(synced + pending.len() + rejected.len(), "proxy"));
    if !rejected.is_empty() {
        let message = format!("the write is committed, but {} rejected it", of_all(rejected.len()));
        return Err(Failure::answer(Reason::Rejected, message)
            .details(by_error(rejected))
            .details(unanswered(delivery)));
    }
    let timeout = format_duration(options.delivery_timeout());
    let unconfirmed = |what: &str, hint: &str| {
        let message = format!("the write is committed, but {what}");
        Err(Failure::unreachable(message)
            .because(Reason::Timeout)
            .details(unanswered(delivery))
            .hint(hint))
    };
    if !pending.is_empty() {
        let what = format!("{} did not accept it within {timeout}", of_all(pending.len()));
        let hint = "delivery goes on; `chancery proxies --state pending` shows what connected ones are waiting for";
        return unconfirmed(&what, hint);
    }
    if !unknown.is_empty() {
        let hint = "a replica that does not answer is waited for during a minute; `chancery cluster` shows it";
        return unconfirmed("it is not known whether all proxies have it", hint);
    }
    check_min_proxies(delivery, options, print_success)
}

/// Succeeds if enough proxies have accepted the write, whatever the others did.
pub fn check_min_proxies(delivery: &Delivery, options: WaitFlags, print_success: bool) -> Outcome {
    let (synced, required) = (delivery.synced, options.required_proxies());
    if synced < required {
        let message = format!(
            "the write is committed, but it has reached {} and --min-proxies is {required}",
            count(synced, "proxy")
        );
        let hint = "check the names against `chancery proxies`; --min-proxies 0 needs no proxy";
        return Err(Failure::unreachable(message).because(Reason::TooFewProxies).hint(hint));
    }
    if print_success && synced > 0 {
        term::print_line(&format!("Accepted by {synced} of {}", count(synced, "proxy")))?;
    }
    Ok(Exit::Done)
}

/// The proxies that have not answered, with a line for each reason.
fn unanswered(Delivery { pending, missing, unknown, .. }: &Delivery) -> Vec<String> {
    // `pending` ends with the missing ones.
    let connected = &pending[..pending.len().saturating_sub(missing.len())];
    let lists = [
        ("pending", connected),
        ("lately connected, and now on no replica that answers", missing),
        ("replicas whose proxies are not known", unknown),
    ];
    let lists = lists.into_iter().filter(|(_, names)| !names.is_empty());
    lists.map(|(label, names)| format!("{label}: {}", abridge(names))).collect()
}

/// A line for each distinct error, because most proxies of a fleet give the same one.
fn by_error(rejected: &[Rejection]) -> Vec<String> {
    let mut proxies = BTreeMap::<&str, Vec<String>>::new();
    for Rejection { id, error } in rejected {
        proxies.entry(error).or_default().push(id.clone());
    }
    let more = (proxies.len() > MAX_NAMED)
        .then(|| format!("and {}", count(proxies.len() - MAX_NAMED, "other error")));
    let lines =
        proxies.iter().map(|(error, ids)| format!("{}: {}", abridge(ids), error.trim_end()));
    lines.take(MAX_NAMED).chain(more).collect()
}

/// The first few names, and how many more there are.
fn abridge(names: &[String]) -> String {
    let (named, more) = names.split_at(names.len().min(MAX_NAMED));
    let named = named.join(", ");
    if more.is_empty() { named } else { format!("{named} and {} more", more.len()) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// The exit code and the details for a delivery that has only these fields set.
    fn outcome(fields: Value) -> (Exit, Vec<String>) {
        let mut delivery = json!(Delivery::default());
        delivery.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        let options = WaitFlags { wait: true, timeout: None, min_proxies: Some(2) };
        match check(&serde_json::from_value(delivery).unwrap(), options, false) {
            Ok(exit) => (exit, Vec::new()),
            Err(failure) => {
                (failure.exit, failure.findings.iter().map(ToString::to_string).collect())
            }
        }
    }

    #[test]
    fn a_rejection_outranks_a_time_out() {
        let rejected = json!([{"id": "a", "error": "bad\n"}, {"id": "b", "error": "bad\n"}]);
        let (exit, lines) = outcome(json!({"synced": 1, "pending": ["c"], "rejected": rejected}));
        assert_eq!(exit, Exit::Negative);
        assert_eq!(lines, ["a, b: bad", "pending: c"]);
    }

    #[test]
    fn only_enough_proxies_with_none_unaccounted_for_succeed() {
        assert_eq!(outcome(json!({"synced": 2})), (Exit::Done, vec![]));
        assert_eq!(outcome(json!({"synced": 1})).0, Exit::Unreachable);
        let (exit, lines) = outcome(json!({"synced": 2, "unknown": ["c"]}));
        assert_eq!(exit, Exit::Unreachable);
        assert_eq!(lines, ["replicas whose proxies are not known: c"]);
        let (_, lines) = outcome(json!({"synced": 2, "pending": ["b", "a"], "missing": ["a"]}));
        assert_eq!(
            lines,
            ["pending: b", "lately connected, and now on no replica that answers: a"]
        );
    }

    #[test]
    fn a_time_out_names_some_of_the_pending() {
        let pending: Vec<_> = (0..1000).map(|id| id.to_string()).collect();
        let (exit, lines) = outcome(json!({"pending": pending}));
        assert_eq!(exit, Exit::Unreachable);
        assert_eq!(lines, ["pending: 0, 1, 2, 3, 4, 5, 6, 7, 8, 9 and 990 more"]);
    }
}
