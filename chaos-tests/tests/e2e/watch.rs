//! `chancery watch`.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::Value;

#[tokio::test]
async fn a_watcher_outlives_its_replica_and_prints_each_change_once() {
    let mut cluster = Cluster::three().await;
    let first = cluster.follower().await;
    let other = cluster.other_than(first);
    let servers = format!("{},{}", cluster[first].url(), cluster[other].url());
    let mut command = programs::chancery_command();
    command.args(["watch", "--limit=20", "-ojson", "--retry-for=60s", "--server", &servers]);
    let mut watcher = Process::spawn(&mut command, &cluster.scratch.join("watch.log"));
    eventually("the watch has begun", async || watcher.log().contains("Watching")).await;

    let mut written = Vec::new();
    for n in 0..20 {
        if n == 10 {
            eventually("a change is printed", async || watcher.log().contains("revision")).await;
            cluster[first].kill();
        }
        let body = resources([eds_cluster(&format!("c{n}"))]);
        written.push(cluster[other].rest.apply("edge", body).await.revision);
    }
    assert!(watcher.wait().await.success(), "{}", watcher.log());
    let revision = |line| serde_json::from_str::<Value>(line).unwrap()["revision"].clone();
    let log = watcher.log();
    assert_eq!(log.lines().skip(1).map(revision).collect::<Vec<_>>(), written);

    let again = format!("watch --after {} --limit 1", written[0]);
    cluster.run(&again).await.prints(&["snapshot.put", "edge v2"]);
    cluster.run("watch --after 9999").await.fails(1, &["not in the history"]);
}
