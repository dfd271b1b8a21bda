//! No acknowledged write is lost: not to a crash, a late replica or another writer.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use futures_util::future::join_all;
use serde_json::{Value, json};

in_both_modes!(
    every_acknowledged_version_survives_the_death_of_all_replicas,
    concurrent_patches_lose_nothing
);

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
                if reply.is_ok() {
                    let version = reply.json["version"].as_u64().unwrap();
                    let earlier =
                        acknowledged.borrow_mut().insert(version, reply.json["hash"].clone());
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
            let stored =
                replica.rest.get(&format!("/v1/snapshots/edge/versions/{version}")).await.ok();
            assert_eq!(stored["hash"], hash, "version {version} on {}", replica.name);
            assert_eq!(stored["resources"].as_array().unwrap().len(), 4);
        }
    }
    cluster.rest().apply("edge", site(port, "last", &b)).await;
    load.wait_for_backend("b").await;
    load.stop().await.assert_flawless(&["a", "b"]);
}

async fn concurrent_patches_lose_nothing(flavor: Flavor) {
    const PATH: &str = "/v1/snapshots/edge";
    let (cluster, port, a) = (Cluster::three().await, free_port(), Backend::http1("a").await);
    cluster.rest().apply("edge", site(port, "web", &a)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);
    let mut expected = BTreeSet::from(["web".to_owned()]);

    let add = async |replica: &Replica| {
        let mut added = Vec::new();
        for name in (0..10).map(|count| format!("{}-{count}", replica.name)) {
            let reply =
                replica.rest.patch(PATH, resources([static_cluster(&name, a.addr)])).await.ok();
            added.push((reply["version"].as_u64().unwrap(), name));
        }
        added
    };
    let added: BTreeMap<u64, String> =
        join_all(cluster.replicas.iter().map(add)).await.into_iter().flatten().collect();
    assert_eq!(added.keys().copied().collect::<Vec<_>>(), (2..=31).collect::<Vec<_>>());
    expected.extend(added.values().cloned());

    // One writer starts to use a cluster while another removes it: each is valid alone, and only one may win.
    for (round, name) in added.values().take(15).enumerate() {
        let (used, removed) = tokio::join!(
            cluster[round % 3].rest.patch(PATH, resources([routes(&format!("to-{name}"), name)])),
            cluster[(round + 1) % 3]
                .rest
                .patch(PATH, json!({"remove": [{"type": xds::CLUSTER, "name": name}]})),
        );
        match (used.status, removed.status) {
            (200, 422) => {}
            (422, 200) => assert!(expected.remove(name)),
            _ => panic!("use: {used:?}\nremoval: {removed:?}"),
        }
    }

    let expected = Vec::from_iter(expected);
    for replica in &cluster.replicas {
        let stored = replica.rest.get(PATH).await.ok();
        assert_eq!(cluster_names(&stored), expected, "on {}", replica.name);
        // A full write checks every reference.
        assert_eq!(replica.rest.apply("edge", stored).await["changed"], false);
    }
    eventually_eq("Envoy's clusters", expected, async || envoy.clusters().await).await;
    load.stop().await.assert_flawless(&["a"]);
}

fn cluster_names(snapshot: &Value) -> Vec<&str> {
    let clusters =
        snapshot["resources"].as_array().unwrap().iter().filter(|it| it["@type"] == xds::CLUSTER);
    Vec::from_iter(
        clusters.map(|cluster| cluster["name"].as_str().unwrap()).collect::<BTreeSet<_>>(),
    )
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
    let local_version =
        async |rest: &Rest| rest.get("/v1/snapshots/edge?stale=true").await.json["version"].take();
    eventually_eq("the late replica's version", LAST, async || {
        local_version(&cluster[late].rest).await
    })
    .await;
    assert_eq!(
        cluster[late].rest.get("/v1/snapshots/edge/versions/1").await.ok()["hash"],
        first["hash"]
    );
    eventually("it reports an installed checkpoint", async || {
        cluster[late].rest.metric("chancery_raft_checkpoints_installed_total").await > 0
    })
    .await;

    // What it installed is its own: it needs nobody to serve it after a crash.
    cluster.replicas.iter_mut().for_each(Replica::kill);
    cluster[late].restart().await;
    assert_eq!(local_version(&cluster[late].rest).await, LAST);
    let _envoy = Envoy::start(Mode::Delta, "edge", &[cluster[late].xds]).await;
    wait_for_backend(port, "b").await;
}

#[tokio::test]
async fn a_cluster_of_one_keeps_its_data_through_a_clean_stop_and_a_crash() {
    let (mut cluster, a) = (Cluster::one().await, Backend::http1("a").await);
    let first = cluster.rest().apply("edge", site(free_port(), "one", &a)).await;
    assert!(cluster[0].terminate().await.success());
    cluster.restart_all().await;
    assert_eq!(cluster.rest().get("/v1/snapshots/edge").await.ok()["hash"], first["hash"]);

    let second = cluster.rest().apply("edge", site(free_port(), "two", &a)).await;
    cluster[0].kill();
    cluster.restart_all().await;
    assert_eq!(cluster.rest().get("/v1/snapshots/edge").await.ok()["hash"], second["hash"]);
}
