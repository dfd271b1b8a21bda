//! No acknowledged write is lost to a crash or to a replica that lags.

use std::cell::RefCell;
use std::collections::BTreeMap;

use chancery_api::snapshots::{Snapshot, SnapshotWritten};
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use futures_util::future::join_all;
use serde_json::json;

in_both_modes!(every_acknowledged_version_survives_the_death_of_all_replicas);

async fn every_acknowledged_version_survives_the_death_of_all_replicas(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::start(3, &["--history-limit=10000"]).await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let _envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);

    let acknowledged = RefCell::new(BTreeMap::new());
    for round in 1..=2 {
        // The replicas die with a write under way on each. A writer stops when its replica no longer answers.
        let clients: Vec<Rest> =
            cluster.replicas.iter().map(|replica| replica.rest.clone()).collect();
        let write = async |(writer, rest): (usize, &Rest)| {
            for count in 0..1000 {
                let body = site(port, &format!("c-{round}-{writer}-{count}"), &a);
                let Ok(reply) = rest.put("/v1/snapshots/edge", body).try_send().await else {
                    break;
                };
                if let Some(SnapshotWritten { version, hash, .. }) = reply.parse_if_ok() {
                    let earlier = acknowledged.borrow_mut().insert(version, hash);
                    assert_eq!(earlier, None, "version {version} was acknowledged twice");
                }
            }
        };
        let crash = async {
            eventually("writes are acknowledged", async || {
                acknowledged.borrow().len() >= 15 * round
            })
            .await;
            cluster.replicas.iter_mut().for_each(Replica::kill);
        };
        tokio::join!(join_all(clients.iter().enumerate().map(write)), crash);
        cluster.restart_all().await;
    }

    for (version, hash) in acknowledged.into_inner() {
        for replica in &cluster.replicas {
            let stored: Snapshot =
                replica.rest.get(&format!("/v1/snapshots/edge/versions/{version}")).await.parse();
            assert_eq!(stored.version.hash, hash, "version {version} on {}", replica.name);
            assert_eq!(stored.resources.len(), 4);
        }
    }
    cluster.rest().apply("edge", site(port, "last", &b)).await;
    load.wait_for_backend("b").await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

#[tokio::test]
async fn a_replica_that_missed_a_compacted_log_catches_up_by_checkpoint() {
    const LAST: u64 = 60;
    let (mut cluster, port) = (Cluster::start(3, &["--checkpoint-bytes=16384"]).await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    let first = cluster.rest().apply("edge", site(port, "one", &a)).await;
    let late = cluster.follower().await;
    cluster[late].kill();
    for version in 2..=LAST {
        let mut parts = site_parts(port, "two", &b);
        parts[2]["metadata"] =
            json!({"filter_metadata": {"padding": {"text": format!("{version:08192}")}}});
        cluster.rest().apply("edge", resources(parts)).await;
    }

    cluster[late].restart().await;
    let rest = cluster[late].rest.clone();
    eventually_eq("the late replica's version", Some(LAST), async || {
        rest.local_version("edge").await
    })
    .await;
    let oldest: Snapshot = rest.get("/v1/snapshots/edge/versions/1").await.parse();
    assert_eq!(oldest.version.hash, first.hash);
    eventually("it reports an installed checkpoint", async || {
        rest.metric("chancery_raft_checkpoints_installed_total").await > 0
    })
    .await;

    // The installed checkpoint is on disk, so the replica can serve it alone after a crash.
    cluster.replicas.iter_mut().for_each(Replica::kill);
    cluster[late].restart().await;
    assert_eq!(rest.local_version("edge").await, Some(LAST));
    let _envoy = Envoy::start(Mode::Delta, "edge", &[cluster[late].xds]).await;
    wait_for_backend(port, "b").await;
}

#[tokio::test]
async fn a_cluster_of_one_keeps_its_data_through_a_clean_stop_and_a_crash() {
    let (mut cluster, a) = (Cluster::one().await, Backend::http1("a").await);
    let first = cluster.rest().apply("edge", site(free_port(), "one", &a)).await;
    assert!(cluster[0].terminate().await.success());
    cluster.restart_all().await;
    assert_eq!(cluster.rest().current("edge").await.hash, first.hash);

    let second = cluster.rest().apply("edge", site(free_port(), "two", &a)).await;
    cluster[0].kill();
    cluster.restart_all().await;
    assert_eq!(cluster.rest().current("edge").await.hash, second.hash);
}
