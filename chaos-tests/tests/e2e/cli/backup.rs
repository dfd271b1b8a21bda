//! `backup` and `restore`.

use std::cell::Cell;
use std::os::unix::fs::PermissionsExt;

use chancery_api::audit::AuditList;
use chancery_api::snapshots::Snapshot;
use chancery_chaos_tests::config::site;
use chancery_chaos_tests::*;

use super::clusters;
use super::node::Node;

in_both_modes!(a_running_envoy_follows_a_cluster_that_is_restored_to_an_earlier_state);

/// The `serve` commands that `restore` printed.
fn serve_commands(restored: &Output) -> Vec<&str> {
    restored.stdout.lines().filter_map(|line| line.strip_prefix("  chancery ")).collect()
}

fn files(scratch: &Scratch, folder: &str) -> Vec<String> {
    let entries = std::fs::read_dir(scratch.join(folder)).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

async fn a_running_envoy_follows_a_cluster_that_is_restored_to_an_earlier_state(flavor: Flavor) {
    let (mut cluster, port) = (Cluster::one().await, free_port());
    let [saved, lost, new] =
        [Backend::http1("saved").await, Backend::http1("lost").await, Backend::http1("new").await];
    cluster.rest().apply("edge", site(port, "saved", &saved)).await;
    let envoy = Envoy::start(flavor, "edge", &cluster.xds_addrs()).await;
    let before = cluster.run("backup -f saved.backup -o json").await.success().json();

    // Envoy gets well ahead of every revision that the new cluster will reach here.
    for round in 0..10 {
        cluster.rest().apply("edge", site(port, &format!("lost-{round}"), &lost)).await;
    }
    wait_for_backend(port, "lost").await;
    cluster.rest().wait_until_synced("edge").await;
    let load = Load::start(port);
    load.wait_for_backend("lost").await;
    cluster[0].kill();

    let restore = format!(
        "restore -f saved.backup --name n --data-dir n --advertise-peer-addr {}",
        free_addr()
    );
    let restored = cluster.run(&restore).await.success();
    let node = Node::spawn(
        cluster.scratch.path(),
        serve_commands(&restored)[0],
        free_addr(),
        cluster[0].xds,
    )
    .ready()
    .await;
    load.wait_for_backend("saved").await;
    let delivery = node.rest.apply_and_wait("edge", site(port, "new", &new)).await;
    assert!(delivery.rejected.is_empty(), "{delivery:?}");
    load.wait_for_backend("new").await;
    load.stop().await.assert_no_failures(&["lost", "new", "saved"]);
    // In state of the world, the cluster that the backup lacks is kept by an update that fails.
    assert_eq!(envoy.rejections().await > 0, flavor.mode == Mode::Sotw);

    let after = node.rest.status().await;
    assert_ne!(after.id, before["cluster"].as_str().unwrap());
    assert!(after.epoch > before["epoch"].as_u64().unwrap());
    assert_eq!(node.rest.current("edge").await.version, 2);
}

#[tokio::test]
async fn a_backup_under_writes_is_of_one_instant_and_a_failed_one_leaves_nothing() {
    let mut cluster = Cluster::one().await;
    let (done, written) = (Cell::new(false), Cell::new(0));
    cluster.scratch.write("out/b", "the one before");
    let writes = async {
        while !done.get() {
            cluster.rest().apply("web", clusters(&[&format!("c{}", written.get() + 1)])).await;
            written.set(written.get() + 1);
        }
    };
    let backup = async {
        eventually("writes are under way", async || written.get() > 5).await;
        let acknowledged = written.get();
        let info = cluster.run("backup -f out/b -o json").await.success().json();
        done.set(true);
        assert!(info["revision"].as_u64().unwrap() >= acknowledged);
        info
    };
    let ((), info) = tokio::join!(writes, backup);
    let whole = std::fs::read(cluster.scratch.join("out/b")).unwrap();
    assert_eq!(info["bytes"], whole.len());
    assert_eq!(
        cluster.scratch.join("out/b").metadata().unwrap().permissions().mode() & 0o777,
        0o600
    );

    cluster.run("backup -f out/b --data-dir a").await.fails(1, &["in use"]);
    cluster.run("backup -f out").await.fails(2, &["not a regular file"]);
    cluster.run("backup -f nowhere/b").await.expect_code(1);
    cluster[0].kill();
    cluster.run("backup -f out/b --retry-for 0s").await.fails(3, &["--data-dir"]);
    assert_eq!(files(&cluster.scratch, "out"), ["b"]);
    assert_eq!(std::fs::read(cluster.scratch.join("out/b")).unwrap(), whole);

    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    for damaged in [&whole[..whole.len() - 1], &flipped, b"resources: []", b""] {
        cluster.scratch.write("damaged", damaged);
        cluster.run("restore -f damaged --name n --data-dir n").await.fails(1, &["damaged"]);
    }
    cluster.run("restore -f out/b --name a --data-dir a").await.fails(1, &["empty"]);
    let restore =
        format!("restore -f out/b --name n --data-dir n --advertise-peer-addr {}", free_addr());
    let restored = cluster.run(&restore).await.success();
    let node = Node::anywhere(&cluster.scratch, serve_commands(&restored)[0]).ready().await;
    let revision = info["revision"].as_u64().unwrap();
    for (path, version) in [("web", revision), ("web/versions/5", 5)] {
        let web: Snapshot = node.rest.get(&format!("/v1/snapshots/{path}")).await.parse();
        assert_eq!(web.version.version, version);
        assert_eq!(web.resources[0]["name"], format!("c{version}"));
    }
    let audit: AuditList = node.rest.get("/v1/audit?limit=1").await.parse();
    assert_eq!(audit.entries[0].version, Some(revision));
}

#[tokio::test]
async fn the_way_back_from_a_lost_quorum() {
    let mut cluster = Cluster::three().await;
    cluster.rest().apply("web", clusters(&["kept"])).await;
    let token = cluster.run("token create boss --role admin").await.success().stdout;
    cluster.scratch.write("token", &token);
    let survivor = format!("--token-file token --server {}", cluster[0].admin);
    cluster.run(&format!("get web {survivor}")).await.success();
    cluster[1].kill();
    cluster[2].kill();

    eventually("the survivor has no leader", async || {
        cluster.run(&format!("cluster {survivor}")).await.success().stderr.contains("no leader")
    })
    .await;
    cluster.run(&format!("backup -f b1 --retry-for 0s {survivor}")).await.fails(3, &["--stale"]);
    let live =
        cluster.run(&format!("backup -f b1 --stale -o json {survivor}")).await.success().json();
    cluster[0].kill();
    let stopped = cluster.run("backup -f b2 --data-dir a -o json").await.success().json();
    assert_eq!([&live["cluster"], &live["revision"]], [&stopped["cluster"], &stopped["revision"]]);

    let members = ["x", "y", "z"].map(|name| format!("{name}={}", free_addr())).join(",");
    let restored = cluster
        .run(&format!("restore -f b2 --name x --data-dir x --initial-cluster {members}"))
        .await
        .success();
    let mut nodes = Vec::new();
    // The empty ones first, which must not found a cluster of their own.
    for (index, line) in serve_commands(&restored).into_iter().enumerate().rev() {
        nodes.push(Node::anywhere(
            &cluster.scratch,
            &line.replace("EMPTY_DIR", &format!("new-{index}")),
        ));
    }
    let x = nodes.pop().unwrap().ready().await;
    x.rest.get("/v1/snapshots/web").await.expect_status(401);
    eventually("all three vote", async || {
        let list =
            cluster.run(&format!("member list --token-file token --server {}", x.admin)).await;
        if list.stdout.matches(" yes ").count() == 3 { Ok(()) } else { Err(list) }
    })
    .await;
    drop(x);
    let others = format!(
        "--token-file token --retry-for 60s --server {},{}",
        nodes[0].admin, nodes[1].admin
    );
    cluster.run(&format!("get web {others}")).await.prints(&["kept"]);
    cluster.run(&format!("delete web --if-version 1 {others}")).await.success();
}

#[tokio::test]
async fn live_secrets_are_encrypted_in_a_backup_and_come_back_from_it() {
    let keys = Scratch::new();
    let flag =
        format!("--key-file={}", keys.write("keys", format!("k {}\n", "7b".repeat(32))).display());
    let cluster = Cluster::start(1, &[&flag]).await;
    let paths = ["/v1/secrets/shared-name", "/v1/snapshots/edge/secrets/own-name"];
    for path in paths {
        cluster.rest().put(path, "generic_secret: {secret: {inline_string: hunter2}}").await.ok();
    }
    cluster.run("backup -f saved").await.success();
    let saved = std::fs::read(cluster.scratch.join("saved")).unwrap();
    let saved = String::from_utf8_lossy(&saved);
    assert!(saved.contains("own-name") && !saved.contains("hunter2"));

    let restore = format!(
        "restore -f saved --name n --data-dir n {flag} --advertise-peer-addr {}",
        free_addr()
    );
    let restored = cluster.run(&restore).await.success();
    let node = Node::anywhere(&cluster.scratch, serve_commands(&restored)[0]).ready().await;
    for path in paths {
        assert!(node.rest.get(&format!("{path}?reveal=true")).await.text.contains("hunter2"));
    }
}
