//! `proxies`.

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use serde_json::Value;

use crate::client::{Connection, Request};
use crate::failure::{Exit, Outcome};
use crate::output::{Output, cell, items, table};
use crate::term::{self, Colour, Page};

#[derive(clap::Args)]
pub struct Proxies {
    /// Only proxies that get this snapshot
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Only proxies in this state
    #[arg(long, value_parser = ["synced", "pending", "rejected", "waiting"])]
    state: Option<String>,
    /// Only proxies in this region
    #[arg(long)]
    region: Option<String>,
    /// Only proxies that are connected to this replica
    #[arg(long, value_name = "NAME")]
    replica: Option<String>,
    /// Only proxies whose id starts with this
    #[arg(long, value_name = "PREFIX")]
    id: Option<String>,
    /// Show only the first N proxies
    #[arg(long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    /// Show sensitive values, such as private keys; needs an admin token
    #[arg(long)]
    reveal: bool,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    connection: Connection,
}

impl Proxies {
    pub async fn run(self) -> Outcome {
        let filters = [
            ("snapshot", &self.snapshot),
            ("state", &self.state),
            ("region", &self.region),
            ("replica", &self.replica),
            ("id", &self.id),
        ];
        let request = filters.iter().fold(Request::get(&["proxies"]), |request, (name, value)| {
            request.query(name, value.as_ref())
        });
        let list = self
            .connection
            .client()?
            .list(
                request.switch("reveal", self.reveal),
                "proxies",
                self.limit.map(NonZeroUsize::get),
            )
            .await?;
        self.output.report(&list, |page| match items(&list["proxies"]) {
            [] if filters.iter().any(|(_, value)| value.is_some()) => term::note("No connected proxy matches"),
            [] => term::note("No proxy is connected; `chancery bootstrap --node-id ID` prints a bootstrap for one"),
            proxies => proxy_table(page, proxies, SystemTime::now()),
        })?;
        for member in items(&list["unreachable"]) {
            term::warn(&format!(
                "replica {} is unreachable, so its proxies are not listed",
                cell(member)
            ));
        }
        Ok(Exit::Done)
    }
}

fn proxy_table(page: &mut Page, proxies: &[Value], now: SystemTime) {
    let row = |proxy: &Value| {
        let [id, snapshot, version, state, replica, region, envoy, protocol] = [
            "id",
            "snapshot",
            "version",
            "state",
            "replica",
            "region",
            "envoy_version",
            "protocol",
        ]
        .map(|field| cell(&proxy[field]));
        let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        let connected = proxy["connected_ms"]
            .as_u64()
            .map(|ms| age(since_epoch.saturating_sub(Duration::from_millis(ms))));
        let expires =
            proxy["certificate_expires"].as_str().and_then(|it| humantime::parse_rfc3339(it).ok());
        let time_left = expires.map(|it| age(it.duration_since(now).unwrap_or_default()));
        let client = format!("{} {envoy}", cell(&proxy["user_agent"]))
            .split_whitespace()
            .collect::<Vec<_>>()
            .join("/");
        [
            id,
            snapshot,
            version,
            state,
            replica,
            region,
            client,
            protocol,
            connected.unwrap_or_default(),
            time_left.unwrap_or_default(),
            cell(&proxy["address"]),
            behind(proxy),
        ]
    };
    let header = [
        "ID",
        "SNAPSHOT",
        "VERSION",
        "STATE",
        "REPLICA",
        "REGION",
        "CLIENT",
        "PROTOCOL",
        "AGE",
        "CERT-LEFT",
        "ADDRESS",
        "NOT-SYNCED",
    ];
    table(page, header, proxies.iter().map(row));

    // Envoy's errors are too long for a column.
    let mut errors = proxies.iter().filter(|proxy| proxy["error"].is_string()).peekable();
    if errors.peek().is_some() {
        page.line("");
    }
    for proxy in errors {
        page.span(&cell(&proxy["id"]), Some(Colour::Red));
        page.line(&format!(": {}", cell(&proxy["error"]).trim_end()));
    }
}

/// The types that are not synced, as `cluster:pending,listener:rejected`.
fn behind(proxy: &Value) -> String {
    let types = proxy["types"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, status)| status["state"] != "synced");
    types
        .map(|(kind, status)| format!("{kind}:{}", cell(&status["state"])))
        .collect::<Vec<_>>()
        .join(",")
}

fn age(age: Duration) -> String {
    match age.as_secs() {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_rejecting_proxy_shows_its_types_and_error() {
        let proxy = json!({
            "id": "p\x1b", "snapshot": "s", "version": 2, "state": "rejected", "replica": "a", "region": "",
            "user_agent": "envoy", "envoy_version": "1.40.2", "protocol": "delta", "connected_ms": 1000, "error": "bad\nworse\n",
            "certificate_expires": "1970-01-10T01:00:00.000Z",
            "types": {"cluster": {"state": "synced"}, "listener": {"state": "rejected"}},
        });
        let mut page = Page::new();
        proxy_table(&mut page, &[proxy], SystemTime::UNIX_EPOCH + Duration::from_secs(301));
        let lines: Vec<_> = page
            .text()
            .lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
            .collect();
        assert_eq!(
            lines[1..],
            [
                r"p\u{1b} s 2 rejected a - envoy/1.40.2 delta 5m 9d - listener:rejected",
                "",
                r"p\u{1b}: bad\nworse"
            ]
        );
    }
}
