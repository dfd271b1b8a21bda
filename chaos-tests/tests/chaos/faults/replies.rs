//! Writes that are applied, and whose replies are lost.

use std::time::Duration;

use chancery_api::snapshots::{Snapshot, SnapshotWritten};
use chancery_chaos_tests::{Rest, config, eventually, loopback, stays_eq};

use super::{leader_and_other, partitions};
use crate::history::Outcome;
use crate::lab::{ADMIN_PORT, PEER_PORT};
use crate::run::Run;
use crate::workload::{clients, try_request};

/// The client retries at another member. The write is a rollback, which makes a new version each time it is applied.
pub async fn lose_reply_to_client(run: &mut Run) {
    let path = format!("/v1/snapshots/toggle-{}", run.shared.now());
    let (leader, follower) = leader_and_other(run).await;
    let (first, second) = (run.lab[follower].rest(), run.lab[leader].rest());
    for name in ["one", "two"] {
        let body = config::resources([config::static_cluster(name, loopback(1))]);
        eventually("a version is written", async || {
            let write =
                second.put(&path, &body).header("idempotency-key", &format!("{path}-{name}"));
            try_request(write).await.filter(|reply| reply.is_ok())
        })
        .await;
    }
    let rollback =
        |rest: &Rest| rest.post(&format!("{path}/rollback"), "").header("idempotency-key", &path);
    let version = async || {
        let read = async || try_request(second.get(&path)).await?.parse_if_ok::<Snapshot>();
        eventually("the snapshot is read", read).await.version.version
    };
    run.note(format!("lose the replies of {} to its clients", run.lab[follower].name));
    run.lab.network.drop_answers(&run.lab[follower].host, ADMIN_PORT);
    eventually("the write is applied", async || {
        let reply = tokio::time::timeout(Duration::from_secs(3), rollback(&first).try_send()).await;
        assert!(reply.is_err(), "the reply got through: {reply:?}");
        version().await > 2
    })
    .await;
    let repeat = eventually("the repeat is answered", async || {
        try_request(rollback(&second)).await.filter(|reply| reply.is_ok())
    })
    .await;
    assert_eq!(repeat.header("idempotent-replayed"), Some("true"));
    assert_eq!(repeat.parse::<SnapshotWritten>().version, 3);
    partitions::heal(run).await;
    stays_eq("the version", 3, Duration::from_millis(500), version).await;
}

/// The follower that forwarded the write retries it at the next leader. By then the entry has been deleted, so
/// applying the write twice would bring it back, which the ledger's check catches.
pub async fn lose_reply_to_follower(run: &mut Run) {
    eventually("a forwarded write is applied and not answered", async || {
        run.writes_pass(&run.lab.all()).await;
        let (leader, follower) = leader_and_other(run).await;
        run.note(format!("lose the replies of the leader to {}", run.lab[follower].name));
        let hosts = run.lab.hosts(&[leader, follower]);
        let replies = format!("tcp sport {PEER_PORT} tcp flags psh");
        run.lab.network.cut_where(&hosts[..1], &hosts[1..], &replies);

        let (shared, entry) = (run.shared.clone(), format!("unanswered-{}", run.shared.now()));
        let (rest, name, sent) =
            (run.lab[follower].rest(), run.lab[follower].name.clone(), entry.clone());
        let write =
            tokio::spawn(
                async move { clients::write_entry(&shared, &rest, &name, sent, false).await },
            );
        let (rest, path) = (run.lab[leader].rest(), format!("{}/{entry}", clients::LEDGER));
        let is_applied = eventually("the write is applied, or given up", async || {
            let is_applied = try_request(rest.get(&path)).await.is_some_and(|reply| reply.is_ok());
            (is_applied || write.is_finished()).then_some(is_applied)
        })
        .await;
        let name = run.lab[leader].name.clone();
        let delete = async || clients::write_entry(&run.shared, &rest, &name, entry, true).await;
        let is_hit =
            is_applied && delete().await.outcome == Outcome::Acknowledged && !write.is_finished();
        run.lab[leader].kill();
        partitions::heal(run).await;
        run.lab[leader].start().await;
        run.note(format!("{:?}", write.await.expect("the write does not panic")));
        is_hit
    })
    .await;
}
