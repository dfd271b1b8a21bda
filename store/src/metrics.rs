//! The store's Prometheus metrics.

use prometheus::{
    Gauge, Histogram, HistogramOpts, IntCounter, IntGauge, IntGaugeVec, Opts, Registry,
    exponential_buckets,
};

/// Declares each metric once: its field, how it is made, and its registration.
macro_rules! metrics {
    ($($field:ident: $kind:ty = $new:expr;)*) => {
        #[derive(Clone)]
        pub struct Metrics {
            $(pub $field: $kind,)*
        }

        impl Metrics {
            pub fn new() -> prometheus::Result<Metrics> {
                Ok(Metrics { $($field: $new?,)* })
            }

            pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
                $(registry.register(Box::new(self.$field.clone()))?;)*
                Ok(())
            }
        }
    };
}

metrics! {
    is_leader: IntGauge = IntGauge::new("chancery_raft_is_leader", "1 if this member leads a quorum");
    has_leader: IntGauge = IntGauge::new("chancery_raft_has_leader", "1 if a leader with a quorum was heard lately");
    term: IntGauge = IntGauge::new("chancery_raft_term", "The current Raft term");
    leader_changes: IntCounter = IntCounter::new("chancery_raft_leader_changes_total", "Elected leaders seen");
    pre_votes: IntCounter = IntCounter::new("chancery_raft_pre_votes_total", "Pre-vote requests sent");
    commit_index: IntGauge = IntGauge::new("chancery_raft_commit_index", "The last log index known to be committed");
    applied_index: IntGauge = IntGauge::new("chancery_raft_applied_index", "The last log index applied");
    purged_index: IntGauge = IntGauge::new("chancery_raft_purged_index", "The last log index compacted away");
    replication_lag: IntGaugeVec =
        by_member("chancery_raft_replication_lag_entries", "Entries that a member lacks, on the leader");
    fsync_seconds: Histogram = seconds("chancery_raft_fsync_seconds", "Time to write and sync one batch of the log");
    checkpoints_taken: IntCounter = IntCounter::new("chancery_raft_checkpoints_taken_total", "Checkpoints written");
    checkpoints_installed: IntCounter =
        IntCounter::new("chancery_raft_checkpoints_installed_total", "Checkpoints received from a leader");
    write_seconds: Histogram = seconds("chancery_store_write_seconds", "Time from taking a write to its outcome");
    used_bytes: IntGauge = IntGauge::new("chancery_store_used_bytes", "Bytes that count against the quota");
    current_bytes: IntGauge = IntGauge::new("chancery_store_current_bytes", "Used bytes without history");
    quota_bytes: IntGauge = IntGauge::new("chancery_store_quota_bytes", "The quota in force");
    memory_bytes: IntGauge = IntGauge::new("chancery_store_memory_bytes", "Bytes that count against the memory quota");
    memory_quota_bytes: IntGauge = IntGauge::new("chancery_store_memory_quota_bytes", "The memory quota in force");
    clock_skew: Gauge =
        Gauge::new("chancery_clock_skew_seconds", "How far this member's clock is ahead of the cluster's");
    revision: IntGauge = IntGauge::new("chancery_store_revision", "The revision that this member serves");
    disk_full: IntGauge =
        IntGauge::new("chancery_store_disk_full", "1 while this member refuses writes for lack of disk space");
}

fn seconds(name: &str, help: &str) -> prometheus::Result<Histogram> {
    let buckets = exponential_buckets(0.000_25, 2.0, 17)?;
    Histogram::with_opts(HistogramOpts::new(name, help).buckets(buckets))
}

fn by_member(name: &str, help: &str) -> prometheus::Result<IntGaugeVec> {
    IntGaugeVec::new(Opts::new(name, help), &["member"])
}

pub fn set(gauge: &IntGauge, value: u64) {
    gauge.set(i64::try_from(value).unwrap_or(i64::MAX));
}
