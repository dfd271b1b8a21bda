//! What it takes for `--wait` to succeed, with Envoys that share their node id.

use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::Value;

/// Writes a version with a cluster of that name through one replica, and waits.
async fn apply(replica: &Replica, cluster: &str, flags: &str) -> Output {
    let line = format!("apply -f - --retry-for 60s --server {} --wait {flags}", replica.admin);
    let file = resources([static_cluster(cluster, loopback(1))]).to_string();
    Cli::new(line.split(' ')).stdin(file).run().await
}

/// Untyped, to pin the JSON field names of the counts.
async fn counts(replica: &Replica) -> Value {
    replica.rest.get("/v1/proxies/counts").await.json()
}

#[tokio::test]
async fn a_wait_accounts_for_every_process_whichever_replica_is_asked() {
    const SOON: &str = "--snapshot edge --timeout 1s";
    const IN_TIME: &str = "--snapshot edge --timeout 60s --min-proxies 2";
    let mut cluster = Cluster::three().await;
    let (leader, victim) = (cluster.leader().await, cluster.follower().await);
    let third = 3 - leader - victim;
    let relay = Relay::to(cluster[victim].xds).await;
    let mut envoys = Vec::new();
    for (mode, xds) in [(Mode::Sotw, cluster[leader].xds), (Mode::Delta, relay.addr)] {
        envoys.push(
            Envoy::builder(mode, "twin", &[xds])
                .node_cluster("edge")
                .without_timeouts()
                .start()
                .await,
        );
    }
    apply(&cluster[third], "one", IN_TIME).await.prints(&["Accepted by 2 of 2"]);

    let misspelt = apply(&cluster[third], "one", "--snapshot egde --timeout 1s").await;
    misspelt.fails(3, &["0 proxies and --min-proxies is 1"]);
    apply(&cluster[third], "one", "--snapshot egde --min-proxies 0").await.success();
    let service = ["endpoints", "set", "unused", "127.0.0.1:1", "--wait", "--timeout=1s"];
    cluster.cli(service).run().await.expect_code(3);

    // The stream that a proxy leaves behind a relay is neither counted nor waited for.
    relay.abandon();
    apply(&cluster[third], "two", IN_TIME).await.success();
    eventually_eq("the streams found stale", 1, async || {
        let series = r#"chancery_xds_streams_dismissed_total{reason="superseded"}"#;
        cluster[victim].rest.metric(series).await
    })
    .await;
    assert_eq!(counts(&cluster[leader]).await["all"]["synced"], 2);

    let fails_at = async |replica: &Replica| {
        apply(replica, "three", SOON).await.fails(3, &["on no replica that answers: twin"]);
    };
    cluster[victim].freeze();
    for asked in [leader, third] {
        fails_at(&cluster[asked]).await;
    }
    let (silent, name) = (counts(&cluster[third]).await, &cluster[victim].name);
    assert_eq!([&silent["all"]["unknown"], &silent["last_had"][name]], [1, 1], "{silent}");
    cluster[victim].kill();
    relay.cut();
    cluster[victim].restart().await;
    fails_at(&cluster[victim]).await;

    relay.redirect(cluster[third].xds);
    let output = apply(&cluster[victim], "three", &format!("{IN_TIME} -o json")).await.success();
    let delivery = output.parse::<SnapshotWritten>().delivery.unwrap();
    assert_eq!((delivery.live, delivery.synced), (true, 2));
    for envoy in envoys {
        assert!(envoy.clusters().await.contains(&"three".to_owned()));
    }
}
