//! The admin API's client, which fails over along a list of replicas.

mod attempt;
mod request;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::Url;
use serde_json::Value;
use tokio::time::Instant;

use super::failure::{Exit, Failure};
use super::output::{cell, items};
use super::values;
use attempt::{Attempt, CONNECT_TIMEOUT, Reach, attempt};
pub use request::Request;

pub const DEFAULT_SERVER: &str = "http://127.0.0.1:18080";
/// When nothing listens at any address the likely cause is a wrong address, and waiting only delays the news.
const RETRY_ABSENT_FOR: Duration = Duration::from_secs(1);
const PAGE: usize = 500;
const MAX_PAGES: usize = 10_000;

#[derive(Clone, Debug, clap::Args)]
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
}

impl Connection {
    pub fn to(servers: &[String]) -> Result<Connection, Failure> {
        let server = servers
            .iter()
            .map(|text| server_url(text))
            .collect::<Result<_, _>>()
            .map_err(Failure::usage)?;
        Ok(Connection { server, retry_for: None, request_timeout: Duration::from_secs(60) })
    }

    pub fn client(&self) -> Result<Client, Failure> {
        let connect = |url: &Url| {
            let builder = reqwest::Client::builder()
                .user_agent(concat!("chancery/", env!("CARGO_PKG_VERSION")))
                .connect_timeout(CONNECT_TIMEOUT.min(self.request_timeout / 2))
                .redirect(reqwest::redirect::Policy::none())
                // On a kept connection, a replica that died earlier looks like one that died holding the request.
                .pool_max_idle_per_host(0);
            let builder = if is_loopback(url) { builder.no_proxy() } else { builder };
            builder
                .build()
                .map(|http| (url.clone(), http))
                .map_err(|error| Failure::io("cannot set up HTTP", error))
        };
        Ok(Client {
            servers: self.server.iter().map(connect).collect::<Result<_, _>>()?,
            first: Cell::new(0),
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
    if url.scheme() != "http" {
        return Err("the admin API speaks plain HTTP: use http://".to_owned());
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

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']).trim_end_matches('.');
    match host.parse::<IpAddr>() {
        Ok(ip) => ip.to_canonical().is_loopback() || ip.is_unspecified(),
        Err(_) => host == "localhost" || host.ends_with(".localhost"),
    }
}

pub struct Client {
    servers: Vec<(Url, reqwest::Client)>,
    /// The one that answered last, so that later requests do not wait for a dead one again.
    first: Cell<usize>,
    retry_for: Duration,
    retry_absent_for: Duration,
    request_timeout: Duration,
}

impl Client {
    /// Tries every replica at least once, and then goes round until one takes the request or time is up.
    pub async fn send(&self, request: &Request) -> Result<Value, Failure> {
        let started = Instant::now();
        let count = self.servers.len();
        let mut not_before = vec![started; count];
        let mut reasons = vec![String::new(); count];
        let (mut reached, mut in_doubt) = (false, false);
        for tries in 0.. {
            // Ties go to the order of the list, which is thus the order of the first round.
            let order = (0..count).map(|offset| (self.first.get() + offset) % count);
            let Some(index) = order.min_by_key(|&index| not_before[index]) else { break };
            let deadline = started + if reached { self.retry_for } else { self.retry_absent_for };
            if tries >= count && not_before[index].max(Instant::now()) >= deadline {
                break;
            }
            tokio::time::sleep_until(not_before[index]).await;
            let (url, http) = &self.servers[index];
            let setback = match attempt(http, url, request, self.request_timeout).await {
                Attempt::Answered(reply) => {
                    self.first.set(index);
                    return Ok(reply);
                }
                Attempt::Refused(failure) => return Err(failure),
                Attempt::Failed(setback) => setback,
            };
            reached |= setback.reach != Reach::Nothing;
            // Only a success settles the doubt: a later 503 speaks for its own try alone.
            in_doubt |= setback.reach == Reach::InDoubt;
            not_before[index] = Instant::now()
                + backoff(tries / count).max(setback.retry_after.unwrap_or_default());
            reasons[index] = format!("{}: {}", url.as_str().trim_end_matches('/'), setback.why);
        }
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
