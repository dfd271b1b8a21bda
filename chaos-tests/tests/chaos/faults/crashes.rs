//! Crashes at exact system calls, and in the middle of a checkpoint's transfer. With disks, each is a power cut.

use chancery_chaos_tests::{eventually, xds};
use serde_json::json;

use super::{leader_and_other, partitions, victim};
use crate::lab::{PEER_PORT, SyscallFault, When};
use crate::run::Run;

#[derive(Clone, Copy, Debug)]
pub enum CrashPoint {
    BeforeLogSync,
    AfterLogSync,
    BeforeCheckpointRename,
    /// This is also before the folder is synced.
    AfterCheckpointRename,
    BeforePurge,
    AfterPurge,
}

pub const CRASH_POINTS: [CrashPoint; 6] = [
    CrashPoint::BeforeLogSync,
    CrashPoint::AfterLogSync,
    CrashPoint::BeforeCheckpointRename,
    CrashPoint::AfterCheckpointRename,
    CrashPoint::BeforePurge,
    CrashPoint::AfterPurge,
];

pub async fn crash_at(run: &mut Run, point: CrashPoint) {
    const RENAME: &str = "?rename,?renameat,?renameat2";
    const UNLINK: &str = "?unlink,?unlinkat";
    let (when, calls, file) = match point {
        CrashPoint::BeforeLogSync => (When::Before, "fdatasync", ".wal"),
        CrashPoint::AfterLogSync => (When::After, "fdatasync", ".wal"),
        CrashPoint::BeforeCheckpointRename => (When::Before, RENAME, "/checkpoint"),
        CrashPoint::AfterCheckpointRename => (When::After, RENAME, "/checkpoint"),
        CrashPoint::BeforePurge => (When::Before, UNLINK, ".wal"),
        CrashPoint::AfterPurge => (When::After, UNLINK, ".wal"),
    };
    let member = victim(run).await;
    let fault = SyscallFault::inject(&run.lab[member], when, calls).await;
    let call = eventually(&format!("{} reaches {point:?}", run.lab[member].name), async || {
        let held = fault.held_call(file);
        if held.is_none() && calls != "fdatasync" {
            grow_log(run, &run.lab.except(&[member]), 16 << 10).await;
        }
        held
    })
    .await;
    run.pause(0..500).await;
    run.note(format!("crash {} at {point:?}: {call}", run.lab[member].name));
    run.lab[member].kill_at(fault);
    if let Some(disk) = &run.lab[member].disk {
        disk.lose_power();
    }
    run.lab[member].start().await;
}

/// Writes about `bytes` through one of these members, and returns whether the write succeeded.
pub async fn grow_log(run: &Run, through: &[usize], bytes: usize) -> bool {
    let mut rng = fastrand::Rng::with_seed(run.shared.now() as u64);
    let text: String = std::iter::repeat_with(|| rng.alphanumeric()).take(bytes).collect();
    let layer = json!({"@type": xds::RUNTIME, "name": "padding", "layer": {"text": text}});
    let rest = run.lab[through[rng.usize(..through.len())]].rest();
    let request = rest.put("/v1/snapshots/padding", json!({"resources": [layer]}));
    request.try_send().await.is_ok_and(|reply| reply.is_ok())
}

/// Waits until each of these has purged what a member that stopped at `index` would need.
pub async fn purge_past(run: &Run, side: &[usize], index: u64) {
    for &member in side {
        eventually("the log is purged", async || {
            let is_past = run.lab[member].metric("raft_purged_index").await > index;
            if !is_past {
                grow_log(run, side, 64 << 10).await;
            }
            is_past
        })
        .await;
    }
}

/// The link fails in the middle of a transfer. Then the sender dies, or the receiver, or nobody.
pub async fn interrupt_transfer(run: &mut Run) {
    const LET_THROUGH: usize = 48 << 10;
    let (_, behind) = leader_and_other(run).await;
    let others = run.lab.except(&[behind]);
    run.note(format!("leave {} behind a checkpoint", run.lab[behind].name));
    run.lab[behind].kill();
    eventually("the state outgrows what will be let through", async || {
        grow_log(run, &others, 4 * LET_THROUGH).await
    })
    .await;
    let leader = run.lab.leader().await;
    purge_past(run, &others, run.lab[leader].metric("raft_commit_index").await).await;

    let bulk = format!("tcp dport {PEER_PORT} meta length > 1000 quota over {LET_THROUGH} bytes");
    run.lab.network.cut_where(&run.lab.hosts(&others), &run.lab.hosts(&[behind]), &bulk);
    run.lab[behind].start().await;
    eventually("the transfer is stuck", async || run.lab.network.dropped() > 2).await;
    assert_eq!(run.lab[behind].metric("raft_checkpoints_installed_total").await, 0);
    if let Some(victim) = [Some(leader), Some(behind), None][run.rng.usize(..3)] {
        run.note(format!("kill -9 {} during the transfer", run.lab[victim].name));
        run.lab[victim].kill();
        run.lab[victim].start().await;
    }
    partitions::heal(run).await;
    eventually("a checkpoint is installed", async || {
        run.lab[behind].metric("raft_checkpoints_installed_total").await > 0
    })
    .await;
}
