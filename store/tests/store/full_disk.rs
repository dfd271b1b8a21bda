//! Real full disks: members get a small tmpfs each.

use std::{
    fs::File,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use chancery_store::{Op, Store, Txn, WriteError};

use crate::{cluster::*, mounts::is_inside};

struct SmallDisk(PathBuf);

impl SmallDisk {
    fn under(cluster: &mut Cluster, n: usize) -> SmallDisk {
        let path = cluster.dir(n);
        std::fs::create_dir(&path).unwrap();
        let mounted = Command::new("mount")
            .args(["-t", "tmpfs", "-o", "size=48m", "tmpfs"])
            .arg(&path)
            .status();
        assert!(mounted.unwrap().success());
        cluster.nodes[n].config.data_dir = path.join("data");
        SmallDisk(path)
    }

    /// Leaves a little free, as a deleted reserve file would. Whether the member deletes its own in time is chance.
    fn fill(&self) {
        fill(&self.0);
        let filler = File::options().write(true).open(self.0.join("filler")).unwrap();
        filler.set_len(filler.metadata().unwrap().len() - (512 << 10)).unwrap();
    }

    fn free(&self) {
        std::fs::remove_file(self.0.join("filler")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

fn fill(disk: &Path) {
    let mut file = File::options().create(true).append(true).open(disk.join("filler")).unwrap();
    while file.write_all(&[0; 1 << 16]).is_ok() {}
}

async fn assert_refuses(store: &Store, expected: &str) {
    let outcome = store.write(set("refused", "never")).await;
    assert!(
        matches!(&outcome, Err(WriteError::NotApplied(why)) if why.contains(expected)),
        "{outcome:?}"
    );
}

#[tokio::test]
async fn a_full_disk_refuses_writes_serves_on_through_restarts_and_recovers() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::plan(1, None).await.with(|config| config.checkpoint_entries = 5);
    let disk = SmallDisk::under(&mut cluster, 0);
    let mut cluster = cluster.started().await;
    for round in 0..8 {
        write(cluster.store(0), set("a", vec![round; 50_000])).await;
    }
    let hash = cluster.store(0).state_hash().await.unwrap();
    disk.fill();
    assert_refuses(cluster.store(0), "is full").await;
    cluster.kill(0).await;
    assert_eq!(read(&cluster.start(0).await).await.revision, 8);
    for is_clean in [false, true, false] {
        assert_refuses(cluster.store(0), "the disk of member \"a\" is full").await;
        assert!(cluster.store(0).status().await.members[0].disk_full);
        if is_clean {
            cluster.stop(0).await
        } else {
            cluster.kill(0).await
        }
        // Something else takes what the reserve left, too. There may then be no election, and so no barrier.
        fill(&disk.0);
        assert_eq!(cluster.start(0).await.state_hash().await.unwrap(), hash);
    }
    disk.free();
    assert_eq!(write(cluster.store(0), set("a", "on")).await.revision, 9);
    until("the gauge is down", || cluster.metric(0, "chancery_store_disk_full") == 0).await;
}

#[tokio::test]
async fn a_disk_that_fills_in_the_middle_of_writes_loses_none() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::plan(1, None).await.with(|config| config.checkpoint_bytes = 2 << 20);
    let disk = SmallDisk::under(&mut cluster, 0);
    let mut cluster = cluster.started().await;
    let (mut acknowledged, mut refused) = (Vec::new(), Vec::new());
    for round in 0..12 {
        let names: Vec<_> = (0..24).map(|nth| format!("{round}-{nth}")).collect();
        let content = |nth: usize| vec![(nth % 3) as u8 + 3 * (round % 2); 200_000];
        let writes = names
            .iter()
            .enumerate()
            .map(|(nth, name)| cluster.store(0).write(set(name, content(nth))));
        let path = disk.0.clone();
        let hog = tokio::task::spawn_blocking(move || (0..2000).for_each(|_| fill(&path)));
        let (outcomes, ()) = tokio::join!(futures_util::future::join_all(writes), async {
            hog.await.unwrap();
            disk.free();
        });
        for (name, outcome) in names.into_iter().zip(outcomes) {
            match outcome {
                Ok(_) => acknowledged.push(name),
                Err(WriteError::NotApplied(_)) => refused.push(name),
                Err(error) => panic!("{error}"),
            }
        }
        write(cluster.store(0), set("between", vec![round; 100_000])).await;
    }
    let hash = cluster.store(0).state_hash().await.unwrap();
    cluster.kill(0).await;
    let store = cluster.start(0).await;
    assert_eq!(store.state_hash().await.unwrap(), hash);
    assert!(acknowledged.iter().all(|name| body(&store.view(), name).is_some()));
    assert!(refused.iter().all(|name| body(&store.view(), name).is_none()));
}

#[tokio::test]
async fn a_cluster_goes_on_past_a_full_leader_and_stops_at_a_full_majority() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::plan(3, None).await.with(|config| {
        (config.checkpoint_bytes, config.election_timeout) = (1 << 20, Duration::from_secs(2))
    });
    let disks = [0, 1, 2].map(|n| SmallDisk::under(&mut cluster, n));
    let cluster = cluster.started().await;
    let [first, other, _] = cluster.roles().await;
    disks[first].fill();
    assert_refuses(cluster.store(first), "is full").await;
    for round in 0..5 {
        write(cluster.store(other), set("a", vec![round; 1 << 20])).await;
    }
    until("the full member knows that it is stale", || !cluster.store(first).in_touch()).await;
    assert!(cluster.store(first).read(TIMEOUT).await.unwrap_err().to_string().contains("is full"));

    let leader = cluster.leader().await;
    let second = 3 - first - leader;
    disks[second].fill();
    while !cluster.store(leader).status().await.members[second].disk_full {}
    assert_refuses(cluster.store(leader), "no majority can store it").await;
    assert_eq!(read(cluster.store(second)).await.revision, 5);

    disks[first].free();
    disks[second].free();
    write(cluster.store(first), set("a", "on")).await;
    assert_eq!(cluster.settled().await.revision, 6);
}

#[tokio::test]
async fn a_disk_of_three_times_the_quota_takes_any_churn() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::plan(1, None).await.with(|config| config.quota_bytes = 16 << 20);
    let _disk = SmallDisk::under(&mut cluster, 0);
    let cluster = cluster.started().await;
    for round in 0..150 {
        let txn = set(&(round % 3).to_string(), vec![round; 1 << 20]);
        while let Err(error) = cluster.store(0).write(txn.clone()).await {
            assert!(error.to_string().contains("busy with earlier writes"), "{error}");
        }
    }
    assert!(cluster.store(0).fill().used > 14 << 20);
}

#[tokio::test]
async fn writes_go_on_once_a_deletion_lets_the_checkpoint_fit() {
    if !is_inside() {
        return;
    }
    let mut cluster = Cluster::plan(1, None).await.with(|config| {
        (config.quota_bytes, config.leader_wait) = (36 << 20, Duration::from_secs(2));
    });
    let _disk = SmallDisk::under(&mut cluster, 0);
    let cluster = cluster.started().await;
    let (store, mut written) = (cluster.store(0), 0);
    loop {
        match store.write(set(&written.to_string(), vec![written; 1 << 20])).await {
            Ok(_) => written += 1,
            Err(error) if error.to_string().contains("no room for a checkpoint") => break,
            Err(error) => assert!(error.to_string().contains("busy with earlier"), "{error}"),
        }
    }
    let ops = (2..written).map(|n| Op::Delete { key: key(&n.to_string()) }).collect();
    write(store, Txn { ops, ..Txn::default() }).await;
    write(store, set("on", vec![255; 1 << 20])).await;
}
