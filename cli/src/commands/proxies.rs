//! `proxies`.

use std::num::NonZeroUsize;
use std::time::{Duration, SystemTime};

use chancery_api::client::routes;
use chancery_api::proxies::{Proxy, ProxyListParams, SyncState};
use itertools::Itertools;

use super::diagnosis;
use crate::failure::{Exit, Outcome};
use crate::flags::api::ApiFlags;
use crate::output::table::{labelled_table, optional};
use crate::term::{self, Colour, Page};
use crate::values;

#[derive(clap::Args)]
pub struct Proxies {
    /// Explain why the proxy with this node.id has or lacks the current version; exits 1 if it is not connected
    #[arg(value_name = "ID", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    #[arg(conflicts_with_all = ["snapshot", "state", "region", "replica", "id", "limit"])]
    proxy: Option<String>,
    /// Only proxies that get this snapshot
    #[arg(long, value_name = "NAME")]
    snapshot: Option<String>,
    /// Only proxies in this state
    #[arg(long, value_parser = values::one_of::<SyncState>(&["synced", "pending", "rejected", "waiting"]))]
    state: Option<SyncState>,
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
    api: ApiFlags,
}

impl Proxies {
    pub async fn run(self) -> Outcome {
        let Proxies { proxy, snapshot, state, region, replica, id, limit, reveal, api } = self;
        if let Some(id) = proxy {
            return diagnosis::run(&id, reveal, api).await;
        }
        let is_filtered =
            state.is_some() || [&snapshot, &region, &replica, &id].into_iter().any(Option::is_some);
        let defaults = ProxyListParams::default();
        let params = ProxyListParams { snapshot, state, region, replica, id, reveal, ..defaults };
        let request = routes::list_proxies(&params);
        let list = api.client()?.list(&request, limit.map(NonZeroUsize::get)).await?;
        api.output.report(&list.json, |page| match &list.proxies[..] {
            [] if is_filtered => term::note("No connected proxy matches"),
            [] => term::note("No proxy is connected; `chancery bootstrap --node-id ID` prints a bootstrap for one"),
            proxies => proxy_table(page, proxies, SystemTime::now()),
        })?;
        for replica in &list.unreachable {
            term::warn(&format!("replica {replica} is unreachable, so its proxies are not listed"));
        }
        Ok(Exit::Done)
    }
}

fn proxy_table(page: &mut Page, proxies: &[Proxy], now: SystemTime) {
    let since_epoch = now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let row = |proxy: &Proxy| {
        let age = since_epoch.saturating_sub(Duration::from_millis(proxy.connected_ms));
        let expires = proxy.certificate_expires.as_deref();
        let expires = expires.and_then(|time| humantime::parse_rfc3339(time).ok());
        let time_left = expires.map(|expires| expires.duration_since(now).unwrap_or_default());
        let client = format!("{} {}", proxy.user_agent, proxy.envoy_version);
        [
            ("ID", proxy.id.clone()),
            ("SNAPSHOT", optional(proxy.snapshot.as_ref())),
            ("VERSION", optional(proxy.version)),
            ("STATE", proxy.state.to_string()),
            ("REPLICA", proxy.replica.clone()),
            ("REGION", proxy.region.clone()),
            ("CLIENT", client.split_whitespace().join("/")),
            ("PROTOCOL", proxy.protocol.clone()),
            ("AGE", short_duration(age)),
            ("CERT-LEFT", optional(time_left.map(short_duration))),
            ("ADDRESS", proxy.address.clone()),
            ("NOT-SYNCED", unsynced_types(proxy)),
        ]
    };
    labelled_table(page, proxies.iter().map(row).collect());

    // Envoy's errors are too long for a column.
    if proxies.iter().any(|proxy| proxy.error.is_some()) {
        page.line("");
    }
    for proxy in proxies {
        if let Some(error) = &proxy.error {
            page.span(&proxy.id, Some(Colour::Red));
            page.line(&format!(": {}", error.trim_end()));
        }
    }
}

/// As in `cluster:pending,listener:rejected`.
fn unsynced_types(proxy: &Proxy) -> String {
    let types = proxy.types.iter().filter(|(_, status)| status.state != SyncState::Synced);
    types.map(|(kind, status)| format!("{kind}:{}", status.state)).join(",")
}

fn short_duration(duration: Duration) -> String {
    match duration.as_secs() {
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
            "id": "p\x1b", "cluster": "c", "address": "", "snapshot": "s", "version": 2, "state": "rejected", "replica": "a", "region": "",
            "user_agent": "envoy", "envoy_version": "1.40.2", "protocol": "delta", "connected_ms": 1000, "error": "bad\nworse\n",
            "certificate_expires": "1970-01-10T01:00:00.000Z",
            "types": {"cluster": {"state": "synced"}, "listener": {"state": "rejected"}},
        });
        let mut page = Page::new();
        let proxy = serde_json::from_value(proxy).unwrap();
        proxy_table(&mut page, &[proxy], SystemTime::UNIX_EPOCH + Duration::from_secs(301));
        let lines = page.text().lines().map(|line| line.split_whitespace().join(" ")).collect_vec();
        let row = r"p\u{1b} s 2 rejected a - envoy/1.40.2 delta 5m 9d - listener:rejected";
        assert_eq!(lines[1..], [row, "", r"p\u{1b}: bad\nworse"]);
    }
}
