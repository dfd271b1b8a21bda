//! The store's Prometheus metrics.

use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntGauge, IntGaugeVec, Opts, Registry,
    core::Collector, exponential_buckets,
};

#[derive(Clone)]
pub struct Metrics {
    pub is_leader: IntGauge,
    pub has_leader: IntGauge,
    pub term: IntGauge,
    pub leader_changes: IntCounter,
    pub pre_votes: IntCounter,
    pub commit_index: IntGauge,
    pub applied_index: IntGauge,
    pub purged_index: IntGauge,
    pub replication_lag: IntGaugeVec,
    pub fsync_seconds: Histogram,
    pub checkpoints_taken: IntCounter,
    pub checkpoints_installed: IntCounter,
    pub write_seconds: Histogram,
    pub used_bytes: IntGauge,
    pub current_bytes: IntGauge,
    pub quota_bytes: IntGauge,
    pub memory_bytes: IntGauge,
    pub memory_quota_bytes: IntGauge,
    pub clock_skew: Gauge,
    pub revision: IntGauge,
    pub disk_full: IntGauge,
}

impl Metrics {
    pub fn new() -> prometheus::Result<Metrics> {
        let seconds = |name: &str, help: &str| {
            Histogram::with_opts(
                HistogramOpts::new(name, help).buckets(exponential_buckets(0.000_25, 2.0, 17)?),
            )
        };
        let lag = Opts::new(
            "chancery_raft_replication_lag_entries",
            "Entries that a member lacks, on the leader",
        );
        Ok(Metrics {
            is_leader: IntGauge::new("chancery_raft_is_leader", "1 if this member leads a quorum")?,
            has_leader: IntGauge::new(
                "chancery_raft_has_leader",
                "1 if a leader with a quorum was heard lately",
            )?,
            term: IntGauge::new("chancery_raft_term", "The current Raft term")?,
            leader_changes: IntCounter::new(
                "chancery_raft_leader_changes_total",
                "Elected leaders seen",
            )?,
            pre_votes: IntCounter::new("chancery_raft_pre_votes_total", "Pre-vote requests sent")?,
            commit_index: IntGauge::new(
                "chancery_raft_commit_index",
                "The last log index known to be committed",
            )?,
            applied_index: IntGauge::new(
                "chancery_raft_applied_index",
                "The last log index applied",
            )?,
            purged_index: IntGauge::new(
                "chancery_raft_purged_index",
                "The last log index compacted away",
            )?,
            replication_lag: IntGaugeVec::new(lag, &["member"])?,
            fsync_seconds: seconds(
                "chancery_raft_fsync_seconds",
                "Time to write and sync one batch of the log",
            )?,
            checkpoints_taken: IntCounter::new(
                "chancery_raft_checkpoints_taken_total",
                "Checkpoints written",
            )?,
            checkpoints_installed: IntCounter::new(
                "chancery_raft_checkpoints_installed_total",
                "Checkpoints received from a leader",
            )?,
            write_seconds: seconds(
                "chancery_store_write_seconds",
                "Time from taking a write to its outcome",
            )?,
            used_bytes: IntGauge::new(
                "chancery_store_used_bytes",
                "Bytes that count against the quota",
            )?,
            quota_bytes: IntGauge::new("chancery_store_quota_bytes", "The quota in force")?,
            current_bytes: IntGauge::new(
                "chancery_store_current_bytes",
                "Used bytes without history",
            )?,
            memory_bytes: IntGauge::new(
                "chancery_store_memory_bytes",
                "Bytes that count against the memory quota",
            )?,
            memory_quota_bytes: IntGauge::new(
                "chancery_store_memory_quota_bytes",
                "The memory quota in force",
            )?,
            clock_skew: Gauge::new(
                "chancery_clock_skew_seconds",
                "How far this member's clock is ahead of the cluster's",
            )?,
            disk_full: IntGauge::new(
                "chancery_store_disk_full",
                "1 while this member refuses writes for lack of disk space",
            )?,
            revision: IntGauge::new(
                "chancery_store_revision",
                "The revision that this member serves",
            )?,
        })
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        let all = self.clone();
        let collectors: [Box<dyn Collector>; _] = [
            Box::new(all.is_leader),
            Box::new(all.has_leader),
            Box::new(all.term),
            Box::new(all.leader_changes),
            Box::new(all.pre_votes),
            Box::new(all.commit_index),
            Box::new(all.applied_index),
            Box::new(all.purged_index),
            Box::new(all.replication_lag),
            Box::new(all.fsync_seconds),
            Box::new(all.checkpoints_taken),
            Box::new(all.checkpoints_installed),
            Box::new(all.write_seconds),
            Box::new(all.used_bytes),
            Box::new(all.quota_bytes),
            Box::new(all.current_bytes),
            Box::new(all.memory_bytes),
            Box::new(all.memory_quota_bytes),
            Box::new(all.clock_skew),
            Box::new(all.revision),
            Box::new(all.disk_full),
        ];
        collectors.into_iter().try_for_each(|collector| registry.register(collector))
    }
}

pub fn set(gauge: &IntGauge, value: u64) {
    gauge.set(i64::try_from(value).unwrap_or(i64::MAX));
}
