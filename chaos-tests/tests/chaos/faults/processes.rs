//! Members that are killed, frozen or stopped by signals.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use chancery_chaos_tests::{config, loopback};

use super::{minority, with_leader};
use crate::lab;
use crate::run::Run;

pub async fn kill_leader(run: &mut Run) {
    let leader = run.lab.leader().await;
    run.note(format!("kill -9 the leader {}", run.lab[leader].name));
    run.lab[leader].kill();
    run.writes_pass(&run.lab.except(&[leader])).await;
    run.changes_arrive().await;
    run.lab[leader].start().await;
}

pub async fn kill_majority(run: &mut Run) {
    let victims = with_leader(run, run.lab.all().len() - minority(run)).await;
    run.note(format!("kill -9 the majority {}", run.lab.names(&victims)));
    victims.iter().for_each(|&member| run.lab[member].kill());
    run.writes_fail(&run.lab.except(&victims)).await;
    run.lab.restart(&victims).await;
}

/// One member restarts before the others, and must serve what it served before.
pub async fn kill_all(run: &mut Run) {
    let first = run.pick(&run.lab.all());
    let before = run.lab[first].metric("store_revision").await;
    run.note(format!("kill -9 all; {} returns first", run.lab[first].name));
    run.lab.all().into_iter().for_each(|member| run.lab[member].kill());
    run.lab[first].start().await;
    let after = run.lab[first].metric("store_revision").await;
    assert!(after >= before, "the revision went from {before} to {after}");
    run.writes_fail(&[first]).await;
    run.lab.restart(&run.lab.except(&[first])).await;
}

/// The leader wakes up believing that it still leads, with its clients' reads and writes waiting.
pub async fn freeze_leader(run: &mut Run) {
    let leader = run.lab.leader().await;
    run.note(format!("freeze the leader {}", run.lab[leader].name));
    run.lab[leader].freeze();
    run.lab.leader().await;
    run.writes_pass(&run.lab.except(&[leader])).await;
    run.changes_arrive().await;
    run.lab[leader].thaw();
}

/// As when a terminal closes, or a log rotator is told to signal everything.
pub async fn hang_up(run: &mut Run) {
    run.note("SIGHUP for all");
    run.lab.all().into_iter().for_each(|member| run.lab[member].signal("HUP"));
    run.writes_pass(&run.lab.all()).await;
}

/// SIGTERM for each in turn, the leader first, while the CLI writes without a pause.
pub async fn rolling_restart(run: &mut Run) {
    let order = with_leader(run, usize::MAX).await;
    let (addrs, is_over) = (run.lab.addrs.clone(), AtomicBool::new(false));
    let snapshot = format!("rolling-{}", run.shared.now());
    let write = async {
        let mut version = 0;
        while !is_over.load(Relaxed) {
            version += 1;
            let body =
                config::resources([config::static_cluster(&format!("c{version}"), loopback(1))]);
            let apply =
                lab::cli(&addrs, &["apply", "-f", "-", "--snapshot", &snapshot, "-o", "json"]);
            let reply = apply.stdin(body.to_string()).run().await.success();
            assert!(reply.stdout.contains(&format!("\"version\": {version},")), "{reply:?}");
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
        version
    };
    let restart = async {
        for member in order {
            run.note(format!("SIGTERM {}", run.lab[member].name));
            run.lab[member].signal("TERM");
            assert!(run.lab[member].wait_for_exit().await, "a clean stop ends with status 0");
            run.lab[member].start().await;
            run.writes_pass(&[member]).await;
        }
        is_over.store(true, Relaxed);
    };
    let (written, ()) = tokio::join!(write, restart);
    assert!(written > 1, "the CLI hardly wrote");
    run.note(format!("the CLI made {written} writes, each once"));
}
