use std::path::Path;

use chancery_store::{Keys, OpenError, backup};

use crate::{backup::save, cluster::*};

const SECRET: &str = "-----BEGIN A SECRET-----";

/// Each key is a name and the digit that it repeats.
fn keys(keys: &[(&str, &str)]) -> Option<Keys> {
    let file = tempfile::NamedTempFile::new().unwrap();
    let lines: Vec<_> =
        keys.iter().map(|(name, digit)| format!("{name} {}", digit.repeat(64))).collect();
    std::fs::write(&file, lines.join("\n")).unwrap();
    Some(Keys::load(file.path()).unwrap())
}

fn holds(path: &Path, text: &str) -> bool {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.flatten().any(|entry| holds(&entry.path(), text)),
        // A file may be purged while this looks.
        Err(_) => String::from_utf8_lossy(&std::fs::read(path).unwrap_or_default()).contains(text),
    }
}

fn assert_refused<T>(outcome: Result<T, OpenError>, name: &str, expected: &str) {
    let message = outcome.err().expect("it was not refused").to_string();
    assert!(
        message.contains(&format!("key \"{name}\"")) && message.contains(expected),
        "{message}"
    );
}

#[tokio::test]
async fn bodies_are_in_no_file_and_keys_can_be_added_rotated_and_dropped() {
    let mut cluster = Cluster::configured(1, |config| config.checkpoint_entries = 4).await;
    let dir = cluster.dir(0);
    let mut round = 0;
    let mut run = async |cluster: &mut Cluster, with: Option<Keys>, gone: &str| {
        cluster.stop(0).await;
        cluster.nodes[0].config.keys = with;
        let store = cluster.start(0).await;
        cluster.nodes[0].config.checkpoint_entries = 1000;
        until("the files are rewritten", || !holds(&dir, gone)).await;
        for _ in 0..3 {
            round += 1;
            write(&store, set("a", format!("{SECRET}{round}"))).await;
        }
    };
    run(&mut cluster, None, SECRET).await;
    run(&mut cluster, None, "nothing").await;
    assert!(holds(&dir, SECRET));
    run(&mut cluster, keys(&[("first-key", "1")]), SECRET).await;
    let file = cluster.scratch("backup");
    save(cluster.store(0).backup(false).await.unwrap(), &file).await;
    let hash = cluster.store(0).state_hash().await.unwrap();
    cluster.stop(0).await;
    assert!(!holds(&dir, SECRET) && !holds(&file, SECRET));

    let mut new = Cluster::plan(1, None).await;
    for (with, expected) in
        [(None, "no --key-file has"), (keys(&[("first-key", "2")]), "is another")]
    {
        assert_refused(
            backup::from_folder(&dir, &new.scratch("out"), with.as_ref()),
            "first-key",
            expected,
        );
        new.nodes[0].config.keys = with.clone();
        assert_refused(backup::restore(&file, &new.nodes[0].config), "first-key", expected);
        cluster.nodes[0].config.keys = with;
        assert_refused(cluster.try_start(0).await, "first-key", expected);
    }
    let both = keys(&[("second-key", "2"), ("first-key", "1")]);
    new.nodes[0].config.keys = both.clone();
    backup::restore(&file, &new.nodes[0].config).unwrap();
    new.nodes[0].config.keys = keys(&[("second-key", "2")]);
    assert_eq!(new.start(0).await.state_hash().await.unwrap().hash, hash.hash);

    cluster.nodes[0].config.keys = keys(&[("first-key", "1")]);
    assert_eq!(cluster.start(0).await.state_hash().await.unwrap(), hash);
    run(&mut cluster, both, "first-key").await;
    run(&mut cluster, keys(&[("second-key", "2")]), SECRET).await;
    assert_eq!(body_at(cluster.store(0), "a", 6).await, format!("{SECRET}6"));
}

#[tokio::test]
async fn a_member_with_other_keys_cannot_join() {
    let right = keys(&[("k", "a")]);
    let mut cluster = Cluster::configured(1, |config| config.keys = right.clone()).await;
    let b = cluster.add_joiner("b", 0).await;
    for (wrong, expected) in [
        (None, "it has no --key-file"),
        (keys(&[("k", "b")]), "lacks the key \"k\""),
        (keys(&[("new", "b"), ("k", "a")]), "encrypts with a key \"new\""),
    ] {
        cluster.nodes[b].config.keys = wrong;
        let reason = failure(&cluster.start(b).await).await;
        assert!(reason.contains(expected), "{reason}");
        cluster.kill(b).await;
        assert_eq!(cluster.store(0).members(), ["a"]);
    }
    cluster.nodes[b].config.keys = keys(&[("k", "a"), ("next", "b")]);
    cluster.start(b).await;
    cluster.expect_members(0, "a b").await;
}

#[tokio::test]
async fn a_founder_with_other_keys_is_refused() {
    let mut cluster = Cluster::plan(3, None).await.with(|config| config.keys = keys(&[("k", "a")]));
    let right = cluster.nodes[0].config.keys.take();
    for n in 0..3 {
        cluster.start(n).await;
    }
    let reason = failure(cluster.store(0)).await;
    assert!(reason.contains("it has no --key-file"), "{reason}");
    cluster.kill(0).await;
    cluster.nodes[0].config.keys = right;
    write(&cluster.start(0).await, set("a", "1")).await;
}

#[tokio::test]
async fn a_member_that_cannot_read_the_leaders_checkpoint_says_so_and_serves_on() {
    let mut cluster = Cluster::configured(1, |config| config.checkpoint_entries = 2).await;
    let b = cluster.add_joiner("b", 0).await;
    cluster.nodes[b].config.learner = true;
    write(&cluster.start(b).await, set("a", "before")).await;
    let behind = cluster.metric(b, "chancery_raft_applied_index");
    cluster.kill(b).await;
    cluster.stop(0).await;
    cluster.nodes[0].config.keys = keys(&[("k", "a")]);
    cluster.start(0).await;
    while cluster.metric(0, "chancery_raft_purged_index") < behind + 10 {
        write(cluster.store(0), set("a", SECRET)).await;
    }
    let store = cluster.start(b).await;
    let is_named =
        async || store.read(TIMEOUT / 100).await.unwrap_err().to_string().contains("key \"k\"");
    tokio::time::timeout(TIMEOUT, async { while !is_named().await {} }).await.unwrap();
    assert_eq!(body(&store.view(), "a").unwrap(), "before");
    assert!(cluster.store(0).status().await.members[b].key_fault.is_some());

    cluster.kill(b).await;
    cluster.nodes[b].config.keys = keys(&[("k", "a")]);
    cluster.start(b).await;
    assert_eq!(body(&*cluster.settled().await, "a").unwrap(), SECRET);
    assert!(!holds(&cluster.dir(b), SECRET));
}

#[test]
fn a_bad_key_file_is_explained_without_quoting_it() {
    let (file, key) = (tempfile::NamedTempFile::new().unwrap(), "ab".repeat(32));
    for (content, expected) in [
        ("# none\n".into(), "has no key"),
        (key.clone(), "in line 1 a name"),
        (format!("a {key}\n\nb {key}0"), "in line 3 a name"),
        (format!("a {key}\na {key}"), "repeats in line 2"),
        (key.repeat(2000), "over 64 KiB"),
    ] {
        std::fs::write(&file, content).unwrap();
        let message = Keys::load(file.path()).unwrap_err().to_string();
        assert!(message.contains(expected) && !message.contains("abab"), "{message}");
    }
}
