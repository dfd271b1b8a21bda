//! Crashes at exact system calls, and in the middle of a checkpoint's transfer. With disks, each is a power cut.

use chancery_chaos_tests::{eventually, xds};
use serde_json::json;

use super::{leader_and_other, partitions, victim};
use crate::lab::{PEER_PORT, Stall, When};
use crate::run::Run;

#[derive(Clone, Copy, Debug)]
pub enum Spot {
    BeforeLogSync,
    AfterLogSync,
    BeforeCheckpointRename,
    /// And so before the folder is synced.
    AfterCheckpointRename,
    BeforePurge,
    AfterPurge,
}

pub const SPOTS: [Spot; 6] = [
    Spot::BeforeLogSync,
    Spot::AfterLogSync,
    Spot::BeforeCheckpointRename,
    Spot::AfterCheckpointRename,
    Spot::BeforePurge,
    Spot::AfterPurge,
];

pub async fn crash_at(run: &mut Run, spot: Spot) {
    const RENAME: &str = "?rename,?renameat,?renameat2";
    const UNLINK: &str = "?unlink,?unlinkat";
    let (when, calls, file) = match spot {
        Spot::BeforeLogSync => (When::Before, "fdatasync", ".wal"),
        Spot::AfterLogSync => (When::After, "fdatasync", ".wal"),
        Spot::BeforeCheckpointRename => (When::Before, RENAME, "/checkpoint"),
        Spot::AfterCheckpointRename => (When::After, RENAME, "/checkpoint"),
        Spot::BeforePurge => (When::Before, UNLINK, ".wal"),
        Spot::AfterPurge => (When::After, UNLINK, ".wal"),
    };
    let member = victim(run).await;
    let stall = Stall::set(&run.lab[member], when, calls).await;
    let call = eventually(&format!("{} reaches {spot:?}", run.lab[member].name), async || {
        let held = stall.holding(file);
        if held.is_none() && calls != "fdatasync" {
            pad(run, &run.lab.except(&[member]), 16 << 10).await;
        }
        held
    })
    .await;
    run.hold(0..500).await;
    run.note(format!("crash {} at {spot:?}: {call}", run.lab[member].name));
    run.lab[member].kill_at(stall);
    if let Some(disk) = &run.lab[member].disk {
        disk.lose_power();
    }
    run.lab[member].start().await;
}

/// Makes the log grow by about that much, through one of these members; whether it did.
pub async fn pad(run: &Run, through: &[usize], bytes: usize) -> bool {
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
                pad(run, side, 64 << 10).await;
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
        pad(run, &others, 4 * LET_THROUGH).await
    })
    .await;
    let leader = run.lab.leader().await;
    purge_past(run, &others, run.lab[leader].metric("raft_commit_index").await).await;

    let bulk = format!("tcp dport {PEER_PORT} meta length > 1000 quota over {LET_THROUGH} bytes");
    run.lab.network.cut_where(&run.lab.hosts(&others), &run.lab.hosts(&[behind]), &bulk);
    run.lab[behind].start().await;
    eventually("the transfer is stuck", async || run.lab.network.dropped() > 2).await;
    assert_eq!(run.lab[behind].metric("raft_checkpoints_installed_total").await, 0);
    if let Some(doomed) = [Some(leader), Some(behind), None][run.rng.usize(..3)] {
        run.note(format!("kill -9 {} during the transfer", run.lab[doomed].name));
        run.lab[doomed].kill();
        run.lab[doomed].start().await;
    }
    partitions::heal(run).await;
    eventually("a checkpoint is installed", async || {
        run.lab[behind].metric("raft_checkpoints_installed_total").await > 0
    })
    .await;
}
