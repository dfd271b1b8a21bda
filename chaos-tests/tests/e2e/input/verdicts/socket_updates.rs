//! Changes of a listener's sockets, through Chancery to a running Envoy.

use chancery_api::proxies::SyncState;
use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

const PATH: &str = "/v1/snapshots/edge";

/// The inodes of the sockets that listen on a port.
fn sockets(port: u16) -> Vec<String> {
    let table = std::fs::read_to_string("/proc/net/tcp").unwrap();
    let rows = table.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listens = |row: &Vec<&str>| row[1].ends_with(&format!(":{port:04X}")) && row[3] == "0A";
    rows.filter(listens).map(|row| row[9].to_owned()).collect()
}

#[tokio::test]
async fn what_a_running_envoy_rejects_is_refused_and_what_it_rebinds_is_told() {
    let cluster = Cluster::one().await;
    let envoy = Envoy::start(Mode::Delta, "edge", &cluster.xds_addrs()).await;
    let rest = cluster.rest();
    let changes = [
        json!({"stat_prefix": "other"}),
        json!({"freebind": true}),
        json!({"additional_addresses": [{"address": "SECOND"}]}),
        json!({"enable_reuse_port": "OTHER"}),
    ];
    let (mut refused, mut rebound) = (0, 0);
    for (reuse, change) in
        [true, false].iter().flat_map(|reuse| changes.iter().map(move |to| (*reuse, to)))
    {
        let port = free_port();
        let file = |listener: &Value| config::resources([listener.clone()]);
        let before = json!({
            "@type": xds::LISTENER, "name": format!("on-{port}"), "address": config::address(loopback(port)),
            "filter_chains": [{}], "enable_reuse_port": reuse,
        });
        let change = (change.to_string())
            .replace("\"SECOND\"", &config::address(free_addr()).to_string())
            .replace("\"OTHER\"", &(!reuse).to_string());
        let after = config::with(before.clone(), serde_json::from_str(&change).unwrap());
        rest.apply("edge", file(&before)).await;
        let held = eventually("Envoy listens", async || {
            Some(sockets(port)).filter(|inodes| !inodes.is_empty())
        })
        .await;

        let dry_run = rest.put(&format!("{PATH}?dry_run=true"), file(&after)).await;
        let counts = async || {
            (envoy.stat("listener_manager.lds.update_success").await, envoy.rejections().await)
        };
        rest.wait_until_synced("edge").await;
        let earlier = counts().await;
        let forced: SnapshotWritten =
            rest.put(&format!("{PATH}?force=true"), file(&after)).await.parse();
        let now = eventually("Envoy has answered", async || {
            Some(counts().await).filter(|now| *now != earlier)
        })
        .await;
        assert_eq!(dry_run.status == 409, now.1 > earlier.1, "{after}: {}", dry_run.text);
        if dry_run.status == 409 {
            refused += 1;
            assert!(forced.warnings.concat().contains("a running Envoy rejects"), "{forced:?}");
            // A rollback is allowed, although it makes the same change in reverse.
            rest.wait_for_proxy("edge", SyncState::Rejected).await;
            let back = json!({"version": forced.version - 1});
            eventually("the rollback is taken", async || {
                rest.post(&format!("{PATH}/rollback"), &back).await.is_ok()
            })
            .await;
            rest.wait_until_synced("edge").await;
        } else if dry_run.parse::<SnapshotWritten>().diff.unwrap().rebound_listeners
            == [format!("on-{port}")]
        {
            rebound += 1;
            eventually("the socket is another", async || !sockets(port).contains(&held[0])).await;
        } else {
            assert_eq!(sockets(port), held, "{after}");
        }
    }
    assert_eq!((refused, rebound), (4, 2));
}
