//! openraft's settings, and its storage and network traits.

pub mod log;
pub mod machine;
pub mod network;
#[cfg(test)]
mod tests;

use openraft::SnapshotPolicy;

use crate::{Config, OpenError, raft_types::Types};

pub type Raft = openraft::Raft<Types, machine::Handle>;

pub fn settings(config: &Config) -> Result<openraft::Config, OpenError> {
    let election = config.election_timeout.as_millis() as u64;
    let settings = openraft::Config {
        cluster_name: "chancery".into(),
        heartbeat_interval: config.heartbeat.as_millis() as u64,
        // A follower waits for the maximum, which is the leader's lease, and then for a random time between the two.
        election_timeout_min: election * 6 / 10,
        election_timeout_max: election,
        // A member that was cut off must not depose a working leader when it returns.
        enable_pre_vote: Some(true),
        // A leader that resumed its term after losing an unsynced entry would give that entry's id to another.
        enable_leader_restore: Some(false),
        max_payload_entries: 4096,
        backoff: Some("100ms".into()),
        // A leader without a quorum falls silent for this long, or a follower that still hears it would never vote.
        quorum_loss_probe_interval: Some(election * 5 / 2),
        // Checkpoints and purges follow bytes, of which openraft knows nothing, so `member::compaction` triggers them.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..Default::default()
    };
    settings.validate().map_err(|error| OpenError::Config(error.to_string()))
}
