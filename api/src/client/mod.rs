//! A client for the REST API, which fails over along a list of replicas.
//!
//! [`routes`] builds a typed [`Request`] for each route. [`Client::send`] tries the replicas until
//! one takes it, and [`Client::list`] also follows a list's pages. All tries of a write carry one
//! idempotency key, so the write is applied at most once, and an [`Error`] says whether it may have
//! been applied. The client runs on tokio.

mod attempt;
mod config;
mod error;
mod paging;
mod request;
pub mod routes;
#[cfg(test)]
mod tests;
mod transport;
mod watch;

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::Instant;
pub use url::Url;

use self::attempt::{AttemptError, Reach, Sender};
pub use self::config::{Config, ConfigError, is_loopback, parse_server};
pub use self::error::{Error, ReplicaError};
use self::paging::PageInfo;
pub use self::paging::Paged;
pub use self::request::{Reply, Request};
use self::transport::{Target, Transport};
pub use self::watch::Watcher;

const PAGE_SIZE: usize = 500;
const MAX_PAGES: usize = 10_000;
const RETRY_FOR: Duration = Duration::from_secs(10);
/// When nothing listens at any address, the address is probably wrong, and waiting does not help.
const RETRY_UNREACHED_FOR: Duration = Duration::from_secs(1);

/// Many tasks can share one client.
pub struct Client {
    servers: Vec<Url>,
    sender: Sender,
    retry_for: Option<Duration>,
    /// Starts with the replica that answered last, so that the next request does not wait for a
    /// dead one again. Empty when the names must be resolved.
    targets: Mutex<Vec<Target>>,
}

/// The state of one replica during one request.
struct Candidate {
    target: Target,
    not_before: Instant,
    last_error: Option<ReplicaError>,
}

impl Client {
    /// Reads `HTTP_PROXY`, `HTTPS_PROXY` and `NO_PROXY`. Loopback addresses are never proxied.
    pub fn new(config: Config) -> Result<Client, ConfigError> {
        let transport = Transport::new(config.tls()?, config.request_timeout);
        let Config { servers, token, retry_for, request_timeout, .. } = config;
        let sender = Sender { transport, token, timeout: request_timeout };
        Ok(Client { servers, sender, retry_for, targets: Mutex::default() })
    }

    pub fn with_token(mut self, token: &str) -> Client {
        self.sender.token = Some(token.to_owned());
        self
    }

    /// Tries every replica at least once, and then goes round until one takes the request or the
    /// time for retries is up.
    pub async fn send<T: DeserializeOwned>(&self, request: &Request<T>) -> Result<Reply<T>, Error> {
        self.fail_over(|| self.resolve(), request).await
    }

    /// Follows `next` until the list ends or has `limit` items. The reply looks like one page that
    /// holds them all. The request's own `limit` and `after` are ignored.
    pub async fn list<T: Paged>(
        &self,
        request: &Request<T>,
        limit: Option<usize>,
    ) -> Result<Reply<T>, Error> {
        let limit = limit.unwrap_or(usize::MAX);
        // Items stay JSON until the end, so that `Reply::json` keeps unknown fields.
        let (mut items, mut unreachable, mut after) = (Vec::new(), BTreeSet::new(), None);
        for _ in 0..MAX_PAGES {
            let size = PAGE_SIZE.min(limit - items.len());
            let request = request.page::<PageInfo>(size, after.as_deref());
            let Reply { body: page, mut json } = self.send(&request).await?;
            if let Value::Array(page_items) = json[T::ITEMS].take() {
                items.extend(page_items.into_iter().take(size));
            }
            if let Some(replicas) = page.unreachable {
                unreachable.extend(replicas);
                json["unreachable"] = unreachable.iter().cloned().collect();
            }
            let next = page.next.filter(|next| !next.is_empty());
            if next.is_none() || items.len() == limit {
                json[T::ITEMS] = items.into();
                json.as_object_mut().and_then(|fields| fields.shift_remove("next"));
                return Reply::from_json(json).map_err(|why| Error::MalformedList(T::ITEMS, why));
            }
            if next == after {
                break;
            }
            after = next;
        }
        Err(Error::EndlessList(T::ITEMS))
    }

    fn prefer_next_replica(&self) {
        let mut targets = self.targets.lock();
        let first = targets.len().min(1);
        targets.rotate_left(first);
    }

    async fn resolve(&self) -> Vec<Target> {
        let transport = &self.sender.transport;
        join_all(self.servers.iter().map(|url| transport.resolve(url))).await.concat()
    }

    async fn fail_over<T: DeserializeOwned, F: Future<Output = Vec<Target>>>(
        &self,
        resolve: impl Fn() -> F,
        request: &Request<T>,
    ) -> Result<Reply<T>, Error> {
        let started = Instant::now();
        let retry_for = self.retry_for.unwrap_or(RETRY_FOR);
        let retry_unreached_for = self.retry_for.unwrap_or(RETRY_UNREACHED_FOR);
        let mut targets = self.targets.lock().clone();
        if targets.is_empty() {
            targets = resolve().await;
        }
        let mut candidates = refresh(Vec::new(), targets, started);
        let (mut reached, mut in_doubt) = (false, false);
        'rounds: for round in 0.. {
            for _ in 0..candidates.len() {
                // Ties go to the earlier candidate, so the first round follows the list.
                let index =
                    (0..candidates.len()).min_by_key(|&at| candidates[at].not_before).unwrap_or(0);
                let Candidate { target, not_before, last_error } = &mut candidates[index];
                let allowed = if reached { retry_for } else { retry_unreached_for };
                if round > 0 && Instant::now().max(*not_before) - started >= allowed {
                    break 'rounds;
                }
                tokio::time::sleep_until(*not_before).await;
                let failure = match self.sender.attempt(target, request).await {
                    Ok(reply) => {
                        candidates.rotate_left(index);
                        *self.targets.lock() =
                            candidates.into_iter().map(|candidate| candidate.target).collect();
                        return Ok(reply);
                    }
                    Err(AttemptError::Final(error)) => {
                        self.targets.lock().clear();
                        return Err(if in_doubt { error.after_doubt() } else { error });
                    }
                    Err(AttemptError::Retryable(failure)) => failure,
                };
                reached |= failure.reach != Reach::Nothing;
                // Only a success ends the doubt: a later 503 says nothing about an earlier try.
                in_doubt |= failure.reach == Reach::InDoubt && request.is_write();
                *not_before = Instant::now() + backoff(round).max(failure.retry_after);
                *last_error = Some(ReplicaError {
                    replica: target.to_string(),
                    reason: failure.reason,
                    is_unknown_ca: failure.is_unknown_ca,
                });
            }
            if candidates.is_empty() || started.elapsed() >= retry_for {
                break;
            }
            // A replica that restarts may come back at another address.
            candidates = refresh(candidates, resolve().await, Instant::now() + backoff(round));
        }
        self.targets.lock().clear();
        let replicas = candidates.into_iter().filter_map(|failed| failed.last_error).collect();
        let is_write = request.is_write();
        Err(match (in_doubt, reached) {
            (true, _) => Error::InDoubt { replicas },
            (false, true) => Error::Unavailable { is_write, replicas },
            (false, false) => Error::Unreachable { is_write, replicas },
        })
    }
}

/// One candidate for each target. Those in `known` keep their state.
fn refresh(mut known: Vec<Candidate>, targets: Vec<Target>, not_before: Instant) -> Vec<Candidate> {
    let candidate = |target| match known.iter().position(|known| known.target == target) {
        Some(index) => known.swap_remove(index),
        None => Candidate { target, not_before, last_error: None },
    };
    targets.into_iter().map(candidate).collect()
}

fn backoff(round: usize) -> Duration {
    let ceiling = (100 << round.min(4)).min(1000);
    Duration::from_millis(fastrand::u64(ceiling / 2..=ceiling))
}
