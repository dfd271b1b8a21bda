//! Rollouts to scripted clients, which show exactly what is sent, and can fail on cue.

use chancery_api::freeze::FreezeWritten;
use chancery_api::rollouts::{RolloutState, WaveState};
use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{CLUSTER, Client, ENDPOINTS};
use chancery_chaos_tests::*;
use serde_json::Value;

use tonic::Code;

use super::{ROLLOUT, ended, report_load, until};

in_both_modes!(
    both_sides_are_served_even_without_a_quorum,
    a_canary_that_restarts_or_is_silent_fails
);

/// Versions differ in the name of one cluster. Both have `live`, which takes live endpoints.
fn version(name: &str) -> Value {
    resources([eds_cluster("live"), static_cluster(name, loopback(1))])
}

/// A proxy that starts, and the clusters that it is given.
async fn start(replica: &Replica, mode: Mode, id: &str) -> (Client, Vec<String>) {
    let mut client = Client::connect(replica.xds, mode, id).await.in_cluster("edge");
    client.subscribe_to_all(CLUSTER);
    let response = client.accept(CLUSTER).await;
    (client, response.names().into_iter().map(str::to_owned).collect())
}

/// Starts `p0` to `p2`, one on each replica, and a rollout. Returns them with the canary first, and its id.
async fn begin(cluster: &Cluster, mode: Mode) -> (Vec<Client>, String) {
    let mut clients = Vec::new();
    for n in 0..3 {
        clients.push(start(&cluster[n % cluster.replicas.len()], mode, &format!("p{n}")).await.0);
        cluster.rest().wait_until_synced(&format!("p{n}")).await;
    }
    cluster.rest().put("/v1/snapshots/edge?rollout=1,2&bake=1h", version("new")).await.ok();
    let rollout = until(cluster.rest(), "the first wave opens", |rollout| rollout.wave == 1).await;
    let canary = rollout.waves[0].sample[0].clone();
    clients.swap(0, canary[1..].parse().unwrap());
    (clients, canary)
}

async fn both_sides_are_served_even_without_a_quorum(Flavor { mode, .. }: Flavor) {
    let mut cluster = Cluster::three().await;
    cluster.rest().apply("edge", version("old")).await;
    let (mut clients, canary) = begin(&cluster, mode).await;
    assert!(clients[0].accept(CLUSTER).await.names().contains(&"new"));
    clients[0].accept(CLUSTER).await;
    cluster
        .rest()
        .wait_for_proxy_where(&canary, "is in its wave", |proxy| {
            (proxy.wave, proxy.version) == (Some(1), Some(2))
        })
        .await;
    let delivery = cluster.rest().delivery("edge").await;
    assert_eq!((delivery.synced, delivery.pending.len()), (1, 2));

    for client in &mut clients {
        client.subscribe(ENDPOINTS, &["live"]);
        client.accept(ENDPOINTS).await;
    }
    cluster
        .rest()
        .put("/v1/snapshots/edge/endpoints/live", assignment("live", &[loopback(2)]))
        .await
        .ok();
    for client in &mut clients {
        assert_eq!(client.accept(ENDPOINTS).await.hosts("live"), 1);
    }
    for (n, replica) in cluster.replicas.iter().enumerate() {
        assert_eq!(start(replica, mode, &format!("newcomer-{n}")).await.1, ["live", "old"]);
    }

    // A replica on its own, after a restart.
    cluster[0].rest.get("/v1/snapshots/edge").await.ok();
    cluster.replicas.iter_mut().for_each(Replica::kill);
    cluster[0].restart().await;
    assert_eq!(start(&cluster[0], mode, "newcomer").await.1, ["live", "old"]);
    assert_eq!(start(&cluster[0], mode, &canary).await.1, ["live", "new"]);
}

async fn a_canary_that_restarts_or_is_silent_fails(Flavor { mode, .. }: Flavor) {
    let cluster = Cluster::one().await;
    cluster.rest().apply("edge", version("old")).await;
    let (mut clients, canary) = begin(&cluster, mode).await;
    clients.remove(0).accept(CLUSTER).await;
    let restarted = start(&cluster[0], mode, &canary).await;
    let rollout = ended(cluster.rest()).await;
    assert_eq!([rollout.cause.unwrap(), rollout.proxy.unwrap()], ["restarted", &canary]);
    drop((clients, restarted));

    // The undo is accepted, which a wait must not take for the version being live.
    eventually_eq("the number of proxies", 0, async || cluster.rest().proxies().await.len()).await;
    let (mut mute, _) = start(&cluster[0], mode, "mute").await;
    let write =
        cluster.rest().put("/v1/snapshots/edge?rollout=1&patience=1s&wait=1m", version("new"));
    let answer_late = async {
        let response = mute.expect(CLUSTER).await;
        ended(cluster.rest()).await;
        mute.ack(&response);
        loop {
            mute.accept(CLUSTER).await;
        }
    };
    let reply: SnapshotWritten = tokio::select! {
        reply = async { write.await.parse() } => reply,
        reply = answer_late => reply,
    };
    assert_eq!(reply.rollout.unwrap().cause.unwrap(), "silent");
    let delivery = reply.delivery.unwrap();
    assert_eq!((delivery.synced, delivery.rejected[0].id.as_str()), (0, "mute"));
    let counted = r#"chancery_rollouts_ended_total{cause="silent",state="reverted"} 1"#;
    eventually("it is counted", async || {
        cluster.rest().get("/metrics").await.text.contains(counted)
    })
    .await;
}

#[tokio::test]
async fn an_operator_takes_a_paused_rollout_through_a_region_and_a_freeze() {
    let cluster = Cluster::one().await;
    let rest = cluster.rest();
    let run = async |line: &str| cluster.run(line).await;
    rest.apply("edge", version("old")).await;
    let mut envoys = Vec::new();
    for region in ["eu", "us"] {
        let builder = Envoy::builder(Mode::Delta, region, &cluster.xds_addrs()).without_timeouts();
        envoys.push(builder.node_cluster("edge").region(region).start().await);
        rest.wait_until_synced(region).await;
    }
    run("rollout policy edge --waves region:us --bake 1h").await.success();
    rest.apply("edge", version("new")).await;
    until(rest, "the region bakes", |rollout| rollout.waves[0].state == WaveState::Baking).await;
    assert_eq!(
        [envoys[0].clusters().await, envoys[1].clusters().await]
            .map(|clusters| clusters.contains(&"new".into())),
        [false, true]
    );
    assert!(run("rollout pause edge").await.success().stdout.contains("paused"));
    run("rollout status edge --wait --timeout 1ms").await.expect_code(3);

    run("rollout promote edge --next --if-wave 1").await.success();
    let rollout = until(rest, "the last wave opens", |rollout| rollout.wave == 2).await;
    run("rollout promote edge --next --if-wave 1").await.expect_code(1);
    assert_eq!(rollout.state, RolloutState::Paused);
    assert_eq!(rollout.waves[1].sample, ["eu"]);
    run("rollout resume edge").await.success();
    run("rollout promote edge").await.success();
    run("rollout status edge --wait").await.success();
    envoys[0].wait_for_clusters(&["live", "new"]).await;

    // Idle proxies pass, but not under a freeze.
    rest.put("/v1/snapshots/edge?bake=1s", version("newer")).await.ok();
    let frozen = rest.put("/v1/freeze", "").await.parse::<FreezeWritten>().revision;
    until(rest, "it waits", |rollout| {
        rollout.waiting_for.as_deref() == Some("the freeze to be lifted")
    })
    .await;
    run("freeze lift --if-revision 1").await.expect_code(1);
    run(&format!("freeze lift --if-revision {frozen}")).await.success();
    run("rollout status edge --wait").await.success();
}

#[tokio::test]
async fn a_rollout_that_comes_out_of_a_backup_is_undone() {
    let mut cluster = Cluster::one().await;
    let good = cluster.rest().apply("edge", version("old")).await.hash;
    let _clients = begin(&cluster, Mode::Delta).await;
    let (file, folder) = (cluster.scratch.join("saved.backup"), cluster[0].data_dir.clone());
    cluster.cli(["backup", "-f"]).arg(&file).run().await.success();
    cluster[0].kill();
    std::fs::remove_dir_all(&folder).unwrap();
    let restore =
        ["restore", "--name", "a", "--advertise-peer-addr", &cluster[0].peer.to_string(), "-f"];
    Cli::new(restore).arg(file).arg("--data-dir").arg(folder).run().await.success();
    cluster.restart_all().await;
    assert_eq!(ended(cluster.rest()).await.cause.unwrap(), "restored");
    assert_eq!(cluster.rest().current("edge").await.hash, good);
}

/// The revision in the version of the clusters that a proxy starts with.
async fn revision_at_start(replica: &Replica, id: &str) -> u64 {
    let mut client = Client::connect(replica.xds, Mode::Sotw, id).await.in_cluster("edge");
    client.subscribe_to_all(CLUSTER);
    client.accept(CLUSTER).await.version.split('-').nth(1).unwrap().parse().unwrap()
}

/// An earlier revision would let a replica that is behind give a late proxy the version before.
#[tokio::test]
async fn versions_say_when_a_rollout_reached_everyone_long_after_it() {
    let cluster = Cluster::one().await;
    let (rest, replica) = (cluster.rest(), &cluster[0]);
    rest.apply("edge", version("old")).await;
    let (mut clients, canary) = begin(&cluster, Mode::Sotw).await;
    clients[0].accept(CLUSTER).await;
    clients[0].accept(CLUSTER).await;
    assert_eq!(revision_at_start(replica, "late").await, 1);
    rest.post(&format!("{ROLLOUT}/promote"), "").await.ok();
    let promoted = rest.status().await.revision;
    assert_eq!(revision_at_start(replica, "late").await, promoted);

    let mut again = Client::connect(replica.xds, Mode::Sotw, &canary)
        .await
        .in_cluster("edge")
        .resuming(clients.remove(0));
    again.subscribe_to_all(CLUSTER);
    again.expect_silence().await;

    for query in ["", "?rollout=region:none"] {
        let routes = resources([routes(&format!("r{}", query.len()), "new")]);
        rest.patch(&format!("/v1/snapshots/edge{query}"), routes).await.ok();
        assert_eq!(revision_at_start(replica, "late").await, promoted);
    }
}

#[tokio::test]
async fn load_reports_have_the_limits_of_discovery_streams_and_take_no_proxys_place() {
    let cluster = Cluster::start(1, &["--max-streams=1"]).await;
    cluster.rest().apply("edge", version("old")).await;
    let channel = xds::connect(cluster[0].xds).await;
    assert_eq!(report_load(&channel, "", "").status().await.code(), Code::InvalidArgument);
    let mut first = report_load(&channel, "p", "edge");
    first.receive(DEADLINE).await.unwrap().unwrap();
    assert_eq!(report_load(&channel, "q", "edge").status().await.code(), Code::ResourceExhausted);
    assert_eq!(start(&cluster[0], Mode::Delta, "p").await.1, ["live", "old"]);
    first.send(vec![0x12, 0x05, 0xff]);
    assert_eq!(first.status().await.code(), Code::InvalidArgument);
}
