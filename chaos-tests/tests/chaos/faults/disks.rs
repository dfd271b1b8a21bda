//! Power cuts, and damaged and full disks.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::Duration;

use chancery_chaos_tests::{config, eventually, eventually_eq, loopback, stays_eq, xds};
use tonic_health::pb::health_check_response::ServingStatus;

use super::{crashes, leader_and_other, victim};
use crate::lab::{SyscallFault, When, XDS_PORT};
use crate::run::Run;
use crate::workload::{clients, try_request, try_write};

/// Cuts the power of all members. Their syncs hang first, so a write that is acknowledged early is surely lost.
pub async fn cut_all_power(run: &mut Run) {
    let (all, mut faults) = (run.lab.all(), Vec::new());
    for &member in &all {
        faults.push(SyscallFault::inject(&run.lab[member], When::Before, "fdatasync").await);
    }
    eventually("a sync hangs", async || faults.iter().find_map(|fault| fault.held_call(".wal")))
        .await;
    run.pause(300..800).await;
    run.note("cut all power");
    all.iter().zip(faults).for_each(|(&member, fault)| run.lab[member].kill_at(fault));
    all.iter().for_each(|&member| run.lab[member].disk().lose_power());
    run.lab.restart(&all).await;
}

/// The leader loses an entry that its followers have, and is back before they start an election. If it kept
/// leading in its old term, it would write a different entry at the same index.
pub async fn leader_forgets_an_entry(run: &mut Run) {
    eventually("the leader loses an entry that a follower has", async || {
        run.writes_pass(&run.lab.all()).await;
        let leader = run.lab.leader().await;
        let (followers, term) =
            (run.lab.except(&[leader]), run.lab[leader].metric("raft_term").await);
        let fault = SyscallFault::inject(&run.lab[leader], When::Before, "fdatasync").await;
        let (shared, rest) = (run.shared.clone(), run.lab[leader].rest());
        let (name, entry) = (run.lab[leader].name.clone(), format!("forgotten-{}", shared.now()));
        let sent = entry.clone();
        let write =
            tokio::spawn(
                async move { clients::write_entry(&shared, &rest, &name, sent, false).await },
            );
        fault.reached(".wal").await;
        run.pause(400..600).await;
        followers.iter().for_each(|&follower| run.lab[follower].freeze());
        run.lab[leader].kill_at(fault);
        run.lab[leader].disk().lose_power();
        write.await.expect("the write does not panic");
        let is_forgotten = followers.iter().any(|&follower| run.lab[follower].wal_holds(&entry))
            && !run.lab[leader].wal_holds(&entry);
        run.note(format!(
            "the leader {} loses power; {entry} forgotten: {is_forgotten}",
            run.lab[leader].name
        ));
        run.lab[leader].start().await;
        run.pause(400..600).await;
        followers.iter().for_each(|&follower| run.lab[follower].thaw());
        run.writes_pass(&[leader]).await;
        assert!(run.lab[leader].metric("raft_term").await > term, "it went on in its old term");
        is_forgotten
    })
    .await;
}

/// What a power cut can leave of a record that was never synced: its start, with or without zeros behind it.
pub async fn tear_log(run: &mut Run) {
    for zeros in [0, 4096] {
        let member = victim(run).await;
        run.lab[member].kill();
        let last = run.lab[member].wal_files().pop().expect("the log has a file");
        // A file begins with a record, and the shortest has 18 bytes.
        let content = fs::read(&last).expect("the log can be read");
        let mut torn = content[..run.rng.usize(5..18).min(content.len())].to_vec();
        torn.resize(torn.len() + zeros, 0);
        let file = fs::File::options().append(true).open(&last);
        file.and_then(|mut file| file.write_all(&torn)).expect("the log can be written");
        run.note(format!("tear the log of {}: {} bytes", run.lab[member].name, torn.len()));
        run.lab[member].start().await;
        run.writes_pass(&[member]).await;
    }
}

/// The power fails while the last append is on its way to the disk: of its sectors, a random few have arrived.
pub async fn tear_append(run: &mut Run) {
    const SECTOR: usize = 512;
    let (_, member) = leader_and_other(run).await;
    let others = run.lab.except(&[member]);
    let fault = SyscallFault::inject(&run.lab[member], When::Before, "fdatasync").await;
    let call = fault.reached(".wal").await;
    crashes::grow_log(run, &others, 8 * SECTOR).await;
    run.lab[member].kill_at(fault);
    let files = run.lab[member].wal_files();
    let path = files.last().expect("the log has a file");
    let written = fs::read(path).expect("the log can be read");
    run.lab[member].disk().lose_power();
    let mut kept = fs::read(path).unwrap_or_default();
    let synced = kept.len();
    for (at, &byte) in written.iter().enumerate().skip(synced) {
        let has_arrived =
            fastrand::Rng::with_seed((at / SECTOR) as u64 ^ run.rng.get_seed()).bool();
        kept.push(if has_arrived { byte } else { 0 });
    }
    kept.truncate(run.rng.usize(synced..=kept.len()));
    run.note(format!("tear the {} unsynced bytes of {call}", written.len().saturating_sub(synced)));
    fs::write(path, kept).expect("the log can be written");
    run.lab[member].start().await;
    run.writes_pass(&[member]).await;
}

/// After a failed sync nobody knows what the disk holds, so the member must stop rather than try again.
pub async fn fail_sync(run: &mut Run) {
    let member = victim(run).await;
    let earlier = run.lab[member].log().len();
    run.note(format!("fail the syncs of {}", run.lab[member].name));
    let failing = SyscallFault::inject(&run.lab[member], When::Fail, "fdatasync").await;
    failing.reached("EIO").await;
    assert!(!run.lab[member].wait_for_exit().await, "it ended as if all were well");
    let log = run.lab[member].log().split_off(earlier);
    assert!(log.contains("Input/output error"), "it does not say why it stopped: {log}");
    run.writes_pass(&run.lab.except(&[member])).await;
    run.lab[member].disk().lose_power();
    run.lab[member].start().await;
}

/// One flipped bit in each kind of file stops the member, which names the file. Repaired, it starts.
pub async fn corrupt_files(run: &mut Run) {
    let (_, member) = leader_and_other(run).await;
    crashes::purge_past(run, &[member], 0).await;
    run.lab[member].kill();
    let folder = run.lab[member].data_dir.clone();
    let log = run.lab[member].wal_files().into_iter().max_by_key(|path| size(path));
    for path in [folder.join("checkpoint"), folder.join("member"), log.expect("the log has a file")]
    {
        let intact = fs::read(&path).expect("the file can be read");
        let mut damaged = intact.clone();
        // Early in the file: a damaged last record of the log cannot be told from a torn one.
        damaged[intact.len().min(80) / 2] ^= 1;
        fs::write(&path, damaged).expect("the file can be written");
        run.note(format!("flip a bit in {}", path.display()));
        expect_refused_start(run, member, &["is corrupt", &path.display().to_string()]).await;
        fs::write(&path, intact).expect("the file can be written");
    }
    run.lab[member].start().await;
}

/// Starts a member, which must exit with an error and log every text in `says`.
pub async fn expect_refused_start(run: &mut Run, member: usize, says: &[&str]) {
    let earlier = run.lab[member].log().len();
    run.lab[member].spawn();
    assert!(!run.lab[member].wait_for_exit().await, "it ended as if all were well");
    let log = run.lab[member].log().split_off(earlier);
    assert!(says.iter().all(|part| log.contains(part)), "expected {says:?} in {log}");
}

/// Fills one member's disk while the others keep writing. Once the member needs a checkpoint that does not fit, it
/// gets only heartbeats, and must not conclude from them that it is up to date.
pub async fn fill_one_disk(run: &mut Run) {
    let member = victim(run).await;
    let others = run.lab.except(&[member]);
    run.note(format!("fill the disk of {}", run.lab[member].name));
    eventually("the member reports its full disk", async || {
        run.lab[member].disk().fill();
        crashes::grow_log(run, &others, 16 << 10).await;
        let mut members =
            run.lab[member].status().await.into_iter().flat_map(|status| status.members);
        members.any(|listed| listed.name == run.lab[member].name && listed.disk_full)
    })
    .await;
    run.writes_pass(&others).await;
    eventually("the member is behind the others' logs", async || {
        run.lab[member].disk().fill();
        let applied = run.lab[member].metric("raft_applied_index").await;
        crashes::purge_past(run, &others, applied + 5).await;
        run.lab[member].metric("raft_applied_index").await == applied
    })
    .await;
    let health = async || xds::health((run.lab[member].host.ip, XDS_PORT).into()).await;
    eventually_eq("its health", ServingStatus::NotServing, health).await;
    stays_eq("its health", ServingStatus::NotServing, Duration::from_secs(4), health).await;
    run.changes_arrive().await;
    run.lab[member].assert_alive();
    run.lab[member].disk().free_space();
}

/// Writes are refused, and everything is still served, also after a restart.
pub async fn fill_all_disks(run: &mut Run) {
    let all = run.lab.all();
    run.note("fill all disks");
    for &member in &all {
        eventually("a write is refused for the disk's sake", async || {
            all.iter().for_each(|&member| run.lab[member].disk().fill());
            let body =
                config::assignment("no-room", &[loopback(1 + (run.shared.now() % 1000) as u16)]);
            let (_, reply) =
                try_write(run.lab[member].rest().put("/v1/endpoints/no-room", body)).await;
            let is_refused = reply
                .as_ref()
                .is_some_and(|reply| reply.status == 503 && reply.text.contains("disk"));
            if is_refused { Ok(()) } else { Err(reply) }
        })
        .await;
    }
    let restarted = run.pick(&all);
    run.note(format!("kill -9 {} on its full disk", run.lab[restarted].name));
    run.lab[restarted].kill();
    run.lab[restarted].start().await;
    for &member in &all {
        eventually("the member still serves", async || {
            let read = run.lab[member].rest().get("/v1/snapshots/envoy-delta?stale=true");
            try_request(read).await.is_some_and(|reply| reply.is_ok())
        })
        .await;
    }
    all.iter().for_each(|&member| run.lab[member].disk().free_space());
}

fn size(path: &Path) -> u64 {
    path.metadata().map_or(0, |metadata| metadata.len())
}
