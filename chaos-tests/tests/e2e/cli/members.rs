//! `member` and `cluster`, and writes through a rolling restart.

use std::cell::Cell;

use chancery_api::cluster::Cluster as ClusterStatus;
use chancery_api::endpoints::EndpointsWritten;
use chancery_api::snapshots::SnapshotWritten;
use chancery_chaos_tests::config::site;
use chancery_chaos_tests::*;

use super::node::{Node, wait_for_one_hash, wait_for_voters};
use super::{clusters, rows};

/// Leadership may move by itself on a busy machine, which can refuse a command for the moment.
async fn succeeds(cluster: &Cluster, line: &str) -> Output {
    eventually(line, async || {
        let output = cluster.run(line).await;
        if output.code == Some(0) { Ok(output) } else { Err(output) }
    })
    .await
}

#[tokio::test]
async fn a_cluster_of_one_grows_over_three_regions_and_shrinks() {
    let (cluster, port, backend) = (Cluster::one().await, free_port(), Backend::http1("one").await);
    let (scratch, first) = (&cluster.scratch, cluster[0].peer);
    cluster.rest().apply("edge", site(port, "app", &backend)).await;
    assert_contains(
        &cluster.run("cluster").await.success().stderr,
        &["does not survive", "0 of 1 voters"],
    );
    cluster.run("member remove a").await.fails(1, &["voter"]);

    let join = format!(
        "serve --name b --data-dir b --region us --peer-addr {} --join {first}",
        free_addr()
    );
    let b = Node::anywhere(scratch, &join).ready().await;
    wait_for_voters(cluster.rest(), &["a", "b"]).await;
    let added =
        succeeds(&cluster, &format!("member add c --peer-addr {} --learner", free_addr())).await;
    assert_eq!(cluster.run("member promote c").await.expect_code(1).stdout, "");
    let serve = added.stderr.split_once("chancery ").unwrap().1.trim().replace("DIR", "c");
    let c = Node::anywhere(scratch, &format!("{serve} --region asia")).ready().await;

    // A learner serves proxies, and has no vote.
    let _envoy = Envoy::builder(Mode::Delta, "edge", &[c.xds]).without_timeouts().start().await;
    wait_for_backend(port, "one").await;
    eventually("c shows as a learner with a stream", async || {
        let list = cluster.run("member list").await.success();
        let row = &rows(&list)[2];
        if [row[1], row[2], row[5], row[6], row[7]] == ["learner", "asia", "no", "1", "ok"] {
            Ok(())
        } else {
            Err(list)
        }
    })
    .await;
    assert_contains(
        &cluster.run("cluster").await.success().stderr,
        &["asia (0 voters, 1 learner)", "1 of 2 voters"],
    );
    cluster.run("member lead c").await.expect_code(1);

    assert_contains(
        &succeeds(&cluster, "member promote c").await.stdout,
        &["Member c is", "a voter"],
    );
    assert_contains(&succeeds(&cluster, "member promote c").await.stdout, &["already"]);
    assert_contains(
        &cluster.run("cluster").await.success().stderr,
        &["survives losing any one region"],
    );
    assert_contains(&succeeds(&cluster, "member lead c").await.stdout, &["The leader is"]);
    succeeds(&cluster, "member prefer-region us").await;
    eventually_eq("the leader", Some("b".to_owned()), async || {
        cluster.run("cluster -o json").await.success().parse::<ClusterStatus>().leader
    })
    .await;
    succeeds(&cluster, "member prefer-region --none").await;
    wait_for_one_hash(&[cluster.rest(), &b.rest, &c.rest]).await;

    // The leader is asked to remove itself.
    succeeds(&cluster, &format!("member remove b --server {},{}", b.admin, cluster[0].admin)).await;
    assert_contains(&b.log_after_failure().await, &["was removed from the cluster"]);
    assert_contains(
        &Node::anywhere(scratch, &join).log_after_failure().await,
        &["was removed from the cluster"],
    );
    cluster.run("member remove b").await.fails(1, &["no member is named", "member list"]);
    let other = Backend::http1("two").await;
    scratch.write("two.json", site(port, "app", &other).to_string());
    cluster.run("apply -f two.json --snapshot edge --retry-for 60s").await.success();
    wait_for_backend(port, "two").await;
}

#[tokio::test]
async fn a_wiped_member_is_refused_and_then_replaced() {
    let mut cluster = Cluster::three().await;
    cluster.rest().apply("web", clusters(&["kept"])).await;
    let peers: Vec<_> = cluster.replicas.iter().map(|replica| replica.peer).collect();
    let [a, b, c] = peers[..] else { unreachable!() };
    cluster[2].kill();
    std::fs::remove_dir_all(&cluster[2].data_dir).unwrap();
    cluster.leader().await;
    assert_contains(
        &cluster.run("cluster").await.success().stderr,
        &["\"c\" cannot be reached", "one more voter"],
    );
    cluster.run("member remove b").await.fails(1, &["would lose quorum"]);

    let serve = |folder: &str, how: &str| {
        Node::anywhere(
            &cluster.scratch,
            &format!("serve --name c --data-dir {folder} --peer-addr {c} {how}"),
        )
    };
    let (as_before, join) =
        (format!("--initial-cluster a={a},b={b},c={c}"), format!("--join {a},{b}"));
    for (folder, how) in [("c1", &as_before), ("c2", &join)] {
        assert_contains(
            &serve(folder, how).log_after_failure().await,
            &["has run in this cluster before", "member remove"],
        );
    }
    succeeds(&cluster, "member remove c").await;

    // The folder of another cluster does not get in under the free name.
    drop(serve("foreign", "--region x").ready().await);
    assert_contains(&serve("foreign", &join).log_after_failure().await, &["--join names another"]);

    let replacement = serve("c3", &join).ready().await;
    wait_for_voters(cluster.rest(), &["a", "b", "c"]).await;
    cluster[0].kill();
    let through_it =
        format!("delete web --if-version 1 --retry-for 60s --server {}", replacement.admin);
    cluster.run(&through_it).await.success();
}

/// Each write is conditional on the one before, so one that was lost or applied twice fails too.
#[tokio::test]
async fn no_write_fails_during_a_rolling_restart() {
    let mut cluster = Cluster::three().await;
    let (servers, done, written) = (cluster.servers(), Cell::new(false), Cell::new(0));
    let cli = |line: String| Cli::new(super::words(&line)).env("CHANCERY_SERVER", &servers);
    let versions = async {
        while !done.get() {
            let version = written.get();
            let apply = cli(format!(
                "apply -f - --snapshot web --wait --min-proxies 0 --if-version {version} -o json"
            ));
            let reply: SnapshotWritten =
                apply.stdin(clusters(&[&format!("c{version}")])).run().await.success().parse();
            assert_eq!(reply.version, version + 1);
            written.set(version + 1);
        }
    };
    let endpoints = async {
        while !done.get() {
            cli("endpoints set app 127.0.0.1:1".into()).run().await.success();
            cli("endpoints delete app".into()).run().await.success();
        }
    };
    let restarts = async {
        let some_writes = async || {
            let before = written.get();
            eventually("writes go on", async || written.get() > before + 1).await;
        };
        // Every replica in turn, and once more whichever leads then.
        for step in 0..4 {
            let position = if step < 3 { step } else { cluster.leader().await };
            some_writes().await;
            assert!(cluster[position].terminate().await.success());
            some_writes().await;
            cluster[position].restart().await;
            cluster[position].rest.get("/v1/snapshots/web").await;
            cluster.leader().await;
        }
        done.set(true);
    };
    tokio::join!(versions, endpoints, restarts);
    wait_for_one_hash(&cluster.replicas.iter().map(|replica| &replica.rest).collect::<Vec<_>>())
        .await;
}

/// The name is in an `/etc/hosts` that only the command sees.
#[tokio::test]
async fn one_name_for_all_replicas_rides_out_restarts_and_a_freeze() {
    let (scratch, port) = (Scratch::new(), free_port());
    let peers = ["a", "b", "c"].map(|name| (name, free_addr()));
    let members = peers.map(|(name, peer)| format!("{name}={peer}")).join(",");
    let start = |index: usize| {
        let (name, peer) = peers[index];
        let line = format!(
            "serve --name {name} --data-dir {name} --peer-addr {peer} --initial-cluster {members}"
        );
        Node::spawn(scratch.path(), &line, ([127, 0, 0, 1 + index as u8], port).into(), free_addr())
    };
    let mut nodes = [0, 1, 2].map(start);
    let hosts =
        scratch.write("hosts", [1, 2, 3].map(|n| format!("127.0.0.{n} replicas.test\n")).concat());
    let written = Cell::new(0);
    let write = async || {
        written.set(written.get() + 1);
        let mut command = tokio::process::Command::new("unshare");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).kill_on_drop(true);
        command.args(["-rm", "sh", "-c", r#"mount --bind "$0" /etc/hosts && exec "$@""#]);
        command.arg(&hosts).arg(programs::chancery());
        let line = format!(
            "endpoints add app 127.0.0.1:{} -o json --server replicas.test:{port}",
            written.get()
        );
        let output =
            command.args(super::words(&line)).output().await.expect("this test needs unshare");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let reply: EndpointsWritten = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((reply.revision, reply.changed), (written.get(), true));
    };
    let caught_up = async |node: &Node| {
        let read = async || {
            node.rest.get("/v1/endpoints").try_send().await.is_ok_and(|reply| reply.is_ok())
        };
        eventually("the replica has caught up", read).await;
    };

    for node in &nodes {
        caught_up(node).await;
    }
    for (index, node) in nodes.iter_mut().enumerate() {
        node.process.signal("TERM");
        while node.process.exit_status().is_none() {
            write().await;
        }
        write().await;
        *node = start(index);
        write().await;
        caught_up(node).await;
    }
    // A frozen replica still accepts connections, and the name resolves to this one first.
    nodes[0].process.signal("STOP");
    write().await;
}
