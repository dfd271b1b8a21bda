//! Waiting until the replicas and the Envoy of `dev` are ready.

use std::time::Duration;

use chancery_api::client::{Client, routes};
use chancery_api::proxies::{ProxyListParams, SyncState};
use chancery_api::snapshots::SnapshotWriteParams;
use tokio::time::sleep;

use super::workspace::{NODE_ID, REPLICAS, SNAPSHOT};
use crate::failure::{Exit, Failure};
use crate::term;

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// Writes the example, waits until all replicas have a leader, and returns the leader's index.
pub async fn replicas(client: &Client, example: String) -> Result<usize, Failure> {
    let params = SnapshotWriteParams {
        author: "chancery dev".to_owned(),
        message: "The built-in example".to_owned(),
        ..SnapshotWriteParams::default()
    };
    let create = routes::put_snapshot(SNAPSHOT, &params, example).if_match(Some(0));
    let find_leader = async || {
        // Data from an earlier run has the snapshot already, perhaps with the user's changes.
        match client.send(&create).await {
            Err(error) if error.code() != Some("precondition") => return Err(error),
            _ => {}
        }
        let cluster = client.send(&routes::get_cluster()).await?;
        let reachable = cluster.members.iter().filter(|member| member.reachable).count();
        let leader = REPLICAS.iter().position(|name| cluster.leader.as_deref() == Some(name));
        Ok(leader.filter(|_| reachable == REPLICAS.len()))
    };
    loop {
        match find_leader().await.map_err(Failure::from) {
            Ok(Some(leader)) => return Ok(leader),
            Err(failure) if failure.exit == Exit::Negative => return Err(failure),
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}

/// Waits until Envoy's workers listen, which is later than its acceptance of the listener.
pub async fn envoy(client: &Client, ready_url: &str) -> Result<(), Failure> {
    let http = reqwest::Client::builder().no_proxy().build();
    let http = http.map_err(|error| Failure::io("cannot set up HTTP", error))?;
    let params = ProxyListParams { id: Some(NODE_ID.to_owned()), ..ProxyListParams::default() };
    loop {
        let is_ready =
            http.get(ready_url).send().await.is_ok_and(|response| response.status().is_success());
        let list = client.send(&routes::list_proxies(&params)).await.ok();
        match list.as_ref().and_then(|list| list.proxies.first()) {
            Some(proxy) if proxy.state == SyncState::Synced && is_ready => return Ok(()),
            // Data from an earlier run may hold such a version. The user can fix it while Envoy runs.
            Some(proxy) if proxy.state == SyncState::Rejected => {
                let error = proxy.error.as_deref().unwrap_or_default();
                term::warn(&format!("Envoy rejects the snapshot: {error}"));
                return Ok(());
            }
            _ => sleep(POLL_INTERVAL).await,
        }
    }
}
