//! The admin API's client, which fails over along a list of replicas.

mod attempt;
mod request;
#[cfg(test)]
mod tests;
mod transport;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Duration;

use chancery_server::api::{check_token, read_token};
use futures_util::future::join_all;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;
use serde_json::Value;
use tokio::time::Instant;

use crate::failure::{Exit, Failure};
use crate::flags::values;
use crate::output::{cell, items};
use crate::term;
use attempt::{Attempt, CONNECT_TIMEOUT, Reach, attempt};
pub use request::Request;
use transport::{Target, Transport, is_loopback};

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:18080";
/// When nothing listens at any address the likely cause is a wrong address, and waiting only delays the news.
const RETRY_ABSENT_FOR: Duration = Duration::from_secs(1);
const PAGE: usize = 500;
const MAX_PAGES: usize = 10_000;

#[derive(Clone, clap::Args)]
pub struct Connection {
    /// Admin addresses of the replicas, tried in order
    #[arg(long, value_name = "URL,...", default_value = DEFAULT_SERVER, value_delimiter = ',', value_parser = server_url)]
    #[arg(global = true, display_order = 901)]
    server: Vec<Url>,
    /// How long to keep trying the replicas while none takes the request [default: 10s, or 1s if none is listening]
    #[arg(long, value_name = "DURATION", value_parser = values::duration, global = true, display_order = 902)]
    retry_for: Option<Duration>,
    /// How long one replica that is alive may take to answer
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = values::duration)]
    #[arg(global = true, display_order = 903)]
    request_timeout: Duration,
    /// The token to send; other users can see a command line, so prefer the variable or --token-file
    #[arg(long, value_name = "TOKEN", global = true, display_order = 904)]
    token: Option<String>,
    /// A file that holds the token to send
    #[arg(long, value_name = "FILE", global = true, display_order = 905)]
    token_file: Option<PathBuf>,
    /// The CA certificates, in PEM, that https:// replicas are checked against [default: the system's]
    #[arg(long, value_name = "FILE", global = true, display_order = 906)]
    ca_cert: Option<PathBuf>,
}

impl Connection {
    pub fn to(servers: &[String]) -> Result<Connection, Failure> {
        let server = servers
            .iter()
            .map(|text| server_url(text))
            .collect::<Result<_, _>>()
            .map_err(Failure::usage)?;
        let request_timeout = Duration::from_secs(60);
        Ok(Connection {
            server,
            retry_for: None,
            request_timeout,
            token: None,
            token_file: None,
            ca_cert: None,
        })
    }

    pub fn client(&self) -> Result<Client, Failure> {
        let token = match (&self.token_file, &self.token) {
            (Some(file), _) => Some(read_token(file)),
            (None, token) => token.as_deref().map(|token| check_token(token).map(str::to_owned)),
        };
        let token = token.transpose().map_err(Failure::usage)?;
        let is_exposed = |url: &&Url| url.scheme() == "http" && !is_loopback(url);
        if let Some(url) = self.server.iter().find(is_exposed).filter(|_| token.is_some()) {
            term::warn(&format!("the token goes to {url} unencrypted; use https://"));
        }
        let needs_tls = self.server.iter().any(|url| url.scheme() == "https");
        let transport = Transport {
            tls: needs_tls.then(|| transport::tls(self.ca_cert.as_deref())).transpose()?,
            proxies: Matcher::from_env(),
            connect_timeout: CONNECT_TIMEOUT.min(self.request_timeout / 2),
        };
        Ok(Client {
            servers: self.server.clone(),
            transport,
            token,
            targets: RefCell::default(),
            retry_for: self.retry_for.unwrap_or(Duration::from_secs(10)),
            retry_absent_for: self.retry_for.unwrap_or(RETRY_ABSENT_FOR),
            request_timeout: self.request_timeout,
        })
    }
}

fn server_url(text: &str) -> Result<Url, String> {
    let text = text.trim();
    let url =
        if text.contains("://") { Url::parse(text) } else { Url::parse(&format!("http://{text}")) };
    let url = url.map_err(|error| {
        format!("{error}; expected a URL or HOST:PORT, such as {DEFAULT_SERVER}")
    })?;
    if !matches!(url.scheme(), "http" | "https") {
        return Err("the admin API speaks HTTP: use http:// or https://".to_owned());
    }
    if url.query().is_some()
        || url.fragment().is_some()
        || !url.username().is_empty()
        || url.password().is_some()
    {
        return Err("a server's URL takes no query, fragment or user".to_owned());
    }
    Ok(url)
}

pub struct Client {
    servers: Vec<Url>,
    transport: Transport,
    token: Option<String>,
    /// From the one that answered last on, so that later requests do not wait for a dead one again.
    targets: RefCell<Vec<Target>>,
    retry_for: Duration,
    retry_absent_for: Duration,
    request_timeout: Duration,
}

/// A replica, during one request.
struct Candidate {
    target: Target,
    not_before: Instant,
    /// Why its last try failed.
    reason: Option<String>,
}

impl Client {
    pub fn with_token(self, token: &str) -> Client {
        Client { token: Some(token.to_owned()), ..self }
    }

    /// Tries every replica at least once, and then goes round until one takes the request or time is up.
    pub async fn send(&self, request: &Request) -> Result<Value, Failure> {
        self.send_to(async || self.resolve().await, request).await
    }

    async fn resolve(&self) -> Vec<Target> {
        join_all(self.servers.iter().map(|url| self.transport.targets(url))).await.concat()
    }

    async fn send_to(
        &self,
        resolve: impl AsyncFn() -> Vec<Target>,
        request: &Request,
    ) -> Result<Value, Failure> {
        let started = Instant::now();
        let mut targets = self.targets.take();
        if targets.is_empty() {
            targets = resolve().await;
        }
        let mut candidates = renewed(Vec::new(), targets, started);
        let (mut reached, mut in_doubt) = (false, false);
        'rounds: for round in 0.. {
            for _ in 0..candidates.len() {
                // Ties go to the order of the list, which is thus the order of the first round.
                let index =
                    (0..candidates.len()).min_by_key(|&at| candidates[at].not_before).unwrap_or(0);
                let Candidate { target, not_before, reason } = &mut candidates[index];
                let deadline =
                    started + if reached { self.retry_for } else { self.retry_absent_for };
                if round > 0 && Instant::now().max(*not_before) >= deadline {
                    break 'rounds;
                }
                tokio::time::sleep_until(*not_before).await;
                let setback = match attempt(self, target, request).await {
                    Attempt::Answered(reply) => {
                        candidates.rotate_left(index);
                        self.targets.replace(candidates.into_iter().map(|it| it.target).collect());
                        return Ok(reply);
                    }
                    Attempt::Refused(failure) => {
                        return Err(refused(failure, in_doubt && request.is_write()));
                    }
                    Attempt::Failed(setback) => setback,
                };
                reached |= setback.reach != Reach::Nothing;
                // Only a success settles the doubt: a later 503 speaks for its own try alone.
                in_doubt |= setback.reach == Reach::InDoubt;
                *not_before =
                    Instant::now() + backoff(round).max(setback.retry_after.unwrap_or_default());
                *reason = Some(format!("{target}: {}", setback.why));
            }
            if candidates.is_empty() || started.elapsed() >= self.retry_for {
                break;
            }
            // A replica that restarts may come back at another address.
            candidates = renewed(candidates, resolve().await, Instant::now() + backoff(round));
        }
        let reasons = candidates.into_iter().filter_map(|it| it.reason);
        Err(give_up(request.is_write(), reached, in_doubt).details(reasons))
    }

    /// Follows `next` until the list ends or has `most` items. The result looks like one page that holds them all.
    pub async fn list(
        &self,
        request: Request,
        field: &str,
        most: Option<usize>,
    ) -> Result<Value, Failure> {
        let most = most.unwrap_or(usize::MAX);
        let (mut all, mut unreachable, mut after) = (Vec::new(), Vec::new(), None);
        for _ in 0..MAX_PAGES {
            let limit = PAGE.min(most - all.len());
            let mut page = self
                .send(&request.clone().query("limit", Some(limit)).query("after", after.clone()))
                .await?;
            all.extend(items(&page[field]).iter().take(limit).cloned());
            unreachable.extend(items(&page["unreachable"]).iter().map(cell));
            let next = Some(cell(&page["next"])).filter(|next| !next.is_empty());
            if next.is_none() || all.len() >= most {
                page[field] = all.into();
                if let Some(members) = page.get_mut("unreachable") {
                    unreachable.sort();
                    unreachable.dedup();
                    *members = unreachable.into();
                }
                page.as_object_mut().and_then(|page| page.shift_remove("next"));
                return Ok(page);
            }
            if next == after {
                break;
            }
            after = next;
        }
        Err(Failure::new(Exit::Unreachable, format!("the server's list of {field} does not end")))
    }
}

/// The candidates for `targets`: those that there are, and new ones.
fn renewed(mut old: Vec<Candidate>, targets: Vec<Target>, not_before: Instant) -> Vec<Candidate> {
    let candidate = |target| match old.iter().position(|it| it.target == target) {
        Some(index) => old.swap_remove(index),
        None => Candidate { target, not_before, reason: None },
    };
    targets.into_iter().map(candidate).collect()
}

/// A replica that turns the caller away has not looked at the idempotency key, and so settles no doubt.
fn refused(failure: Failure, in_doubt: bool) -> Failure {
    if in_doubt && failure.is("unauthenticated") {
        give_up(true, true, true).details([failure.message])
    } else {
        Failure { after_doubt: in_doubt, ..failure }
    }
}

fn backoff(round: usize) -> Duration {
    let ceiling = (100 << round.min(4)).min(1000);
    Duration::from_millis(fastrand::u64(ceiling / 2..=ceiling))
}

fn give_up(is_write: bool, reached: bool, in_doubt: bool) -> Failure {
    let not_written = if is_write { "; nothing was written" } else { "" };
    if is_write && in_doubt {
        Failure::new(
            Exit::Unknown,
            "the write was sent but never confirmed, so it may or may not be applied",
        )
        .hint("read the result once the cluster answers again, before you repeat the write")
    } else if reached {
        Failure::new(Exit::Unreachable, format!("no replica could take the request{not_written}"))
            .hint("`chancery cluster` shows whether a majority of the replicas is up")
    } else {
        Failure::new(Exit::Unreachable, format!("cannot reach any replica{not_written}"))
            .hint("give their admin addresses with --server or CHANCERY_SERVER, or start a cluster with `chancery dev`")
    }
}
