//! Replicas die, freeze and stop, and traffic goes on.

use std::time::Duration;

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use tonic_health::pb::health_check_response::ServingStatus;

in_both_modes!(
    the_replica_that_envoy_uses_is_killed,
    the_leader_is_killed,
    the_replica_that_envoy_uses_is_frozen,
    the_replica_that_envoy_uses_shuts_down,
    a_replica_restarts_without_quorum_and_serves_a_new_envoy,
    a_replica_that_is_behind_does_not_take_a_proxy_back,
);

enum Victim {
    Follower,
    Leader,
}

enum Fault {
    Kill,
    Freeze,
    Terminate,
}

async fn the_replica_that_envoy_uses_is_killed(flavor: Flavor) {
    lose_a_replica(flavor, Victim::Follower, Fault::Kill).await;
}

async fn the_leader_is_killed(flavor: Flavor) {
    lose_a_replica(flavor, Victim::Leader, Fault::Kill).await;
}

async fn the_replica_that_envoy_uses_is_frozen(flavor: Flavor) {
    lose_a_replica(flavor, Victim::Leader, Fault::Freeze).await;
}

async fn the_replica_that_envoy_uses_shuts_down(flavor: Flavor) {
    lose_a_replica(flavor, Victim::Leader, Fault::Terminate).await;
}

/// Envoy is on the victim when the fault strikes. The next write is sent at once, and only once.
async fn lose_a_replica(flavor: Flavor, victim: Victim, fault: Fault) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let victim = match victim {
        Victim::Follower => cluster.follower().await,
        Victim::Leader => cluster.leader().await,
    };

    // Envoy picks its first replica at random, so the other two addresses lead to the victim until it is there.
    let relays = [Relay::to(cluster[victim].xds).await, Relay::to(cluster[victim].xds).await];
    let others = [cluster.other_than(victim), cluster.other_than(cluster.other_than(victim))];
    let _envoy =
        Envoy::start(flavor, "edge", &[cluster[victim].xds, relays[0].addr, relays[1].addr]).await;
    wait_for_backend(port, "a").await;
    assert_eq!(cluster.replica_of("edge").await, victim);
    for (relay, other) in relays.iter().zip(others) {
        relay.redirect_new(cluster[other].xds);
    }
    let load = Load::start(port);
    load.wait_for_backend("a").await;

    match fault {
        Fault::Kill => cluster[victim].kill(),
        Fault::Freeze => cluster[victim].freeze(),
        Fault::Terminate => assert!(cluster[victim].terminate().await.success()),
    }
    assert_eq!(cluster.rest().apply("edge", site(port, "two", &b)).await.version, 2);
    load.wait_for_backend("b").await;
    assert_ne!(cluster.replica_of("edge").await, victim);

    match fault {
        Fault::Freeze => cluster[victim].thaw(),
        Fault::Kill | Fault::Terminate => cluster[victim].restart().await,
    }
    cluster.leader().await;
    assert_eq!(cluster[victim].rest.current("edge").await.version, 2);
    cluster[victim].rest.apply("edge", site(port, "three", &a)).await;
    load.wait_for_backend("a").await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

async fn a_replica_restarts_without_quorum_and_serves_a_new_envoy(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let survivor = cluster.follower().await;
    assert_eq!(cluster[survivor].rest.current("edge").await.version, 1);
    cluster.replicas.iter_mut().for_each(Replica::kill);

    cluster[survivor].restart().await;
    let _envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    wait_for_backend(port, "a").await;
    let load = Load::start(port);
    assert_eq!(cluster.rest().local_version("edge").await, Some(1));
    let (read, write) = tokio::join!(
        cluster.rest().get("/v1/snapshots/edge"),
        cluster.rest().put("/v1/snapshots/edge", site(port, "two", &b))
    );
    read.expect_status(503);
    write.expect_status(503);

    cluster.restart_all().await;
    assert_eq!(cluster.rest().apply("edge", site(port, "two", &b)).await.version, 2);
    load.wait_for_backend("b").await;
    load.stop().await.assert_no_failures(&["a", "b"]);
}

async fn a_replica_that_is_behind_does_not_take_a_proxy_back(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::three().await, free_port());
    let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
    cluster.rest().apply("edge", site(port, "one", &a)).await;
    let behind = cluster.follower().await;
    cluster[behind].rest.get("/v1/snapshots/edge").await.ok();
    cluster[behind].kill();
    cluster.rest().apply("edge", site(port, "two", &b)).await;
    let relay = Relay::to(cluster[cluster.other_than(behind)].xds).await;
    let envoy = Envoy::start(flavor, "edge", &[relay.addr]).await;
    wait_for_backend(port, "b").await;
    let load = Load::start(port);

    cluster.replicas.iter_mut().filter(|replica| replica.is_running()).for_each(Replica::kill);
    cluster[behind].restart().await;
    assert_eq!(cluster.rest().local_version("edge").await, Some(1));
    let before = relay.connections();
    relay.redirect(cluster[behind].xds);
    eventually("Envoy tries the replica that is behind", async || relay.connections() > before)
        .await;
    stays_eq("Envoy's clusters", ["two"], Duration::from_secs(3), async || envoy.clusters().await)
        .await;

    cluster.restart_all().await;
    assert_eq!(cluster.replica_of("edge").await, behind);
    load.stop().await.assert_no_failures(&["b"]);
}

#[tokio::test]
async fn grpc_health_follows_quorum_and_readiness_does_not() {
    let mut cluster = Cluster::three().await;
    for replica in &cluster.replicas {
        eventually_eq("health", ServingStatus::Serving, async || xds::health(replica.xds).await)
            .await;
    }
    cluster[1].kill();
    cluster[2].kill();
    eventually_eq("health", ServingStatus::NotServing, async || xds::health(cluster[0].xds).await)
        .await;
    cluster[0].rest.get("/readyz").await.ok();
    cluster[0].rest.get("/livez").await.ok();
    cluster[1].restart().await;
    eventually_eq("health", ServingStatus::Serving, async || xds::health(cluster[0].xds).await)
        .await;
}
