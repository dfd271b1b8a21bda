//! The streams of the load reporting service (LRS), and their recent reports.
//!
//! Envoy puts its whole node, some 70 KB, into every report. So a proxy is asked to report only while a rollout of its
//! snapshot is being watched, and less often the more proxies report.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use super::node_index::NodeIndex;
use crate::model::World;
use crate::names::Name;
use crate::time::{Micros, SECOND, age_ms};
use crate::wire::Node;
use crate::wire::load::Traffic;

/// How long proxies go on reporting after the last survey. It outlasts a change of leader.
const LEASE: Micros = 20 * SECOND;
/// The most reports that one replica asks for, from all its proxies together.
const REPORTS_PER_SECOND: usize = 256;
const MAX_KEPT: usize = 16 * REPORTS_PER_SECOND;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LoadReport {
    pub id: String,
    /// The `process` of its [`Source`].
    #[serde(default)]
    pub process: u64,
    /// How long ago the report arrived.
    pub age_ms: u64,
    pub traffic: Traffic,
}

/// The sender of load reports, as the [keys](crate::process) that its discovery streams would have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub process: u64,
    pub host: u64,
}

/// One LRS stream.
#[derive(Default)]
pub struct Reporter {
    pub node: Node,
    pub source: Source,
    pub opened: Micros,
    pub changed: Notify,
    pub dismissed: AtomicBool,
    schedule: Mutex<Schedule>,
}

#[derive(Clone, Copy, Default)]
pub struct Schedule {
    pub every_seconds: u64,
    pub until: Micros,
}

impl Reporter {
    pub fn new(node: Node, source: Source, opened: Micros) -> Reporter {
        Reporter { node, source, opened, ..Reporter::default() }
    }

    pub fn schedule(&self, now: Micros) -> Option<Schedule> {
        Some(*self.schedule.lock()).filter(|schedule| schedule.until > now)
    }
}

#[derive(Default)]
pub struct LoadReports {
    next_id: u64,
    reporters: NodeIndex<Reporter>,
    /// For each watched snapshot, how many proxies report and until when.
    leases: HashMap<Name, (usize, Micros)>,
    /// Each report with its time and snapshot, oldest first. No two have the same time.
    kept: VecDeque<(Micros, Name, LoadReport)>,
}

impl LoadReports {
    pub fn add(&mut self, reporter: &Arc<Reporter>) -> u64 {
        self.next_id += 1;
        self.reporters.insert(self.next_id, &reporter.node, reporter);
        self.next_id
    }

    pub fn remove(&mut self, id: u64, node: &Node) {
        self.reporters.remove(id, node);
    }

    pub fn record(&mut self, snapshot: Name, report: LoadReport, now: Micros) {
        if self.kept.len() == MAX_KEPT {
            self.kept.pop_front();
        }
        let at = self.kept.back().map_or(now, |(last, ..)| now.max(last + 1));
        self.kept.push_back((at, snapshot, report));
    }

    /// Tells a rollout's Envoys to report for the length of a lease. Returns them, and the seconds between reports.
    pub fn schedule(
        &mut self,
        rollout: &Name,
        snapshots: &BTreeSet<Name>,
        world: &World,
        now: Micros,
    ) -> (Vec<(String, Source)>, u64) {
        // gRPC clients are left out: they send no report without traffic, so their silence could not be told from a
        // hang.
        let is_served = |reporter: &Arc<Reporter>, snapshot: &Name| {
            let served = world.snapshot_for(&reporter.node.id, &reporter.node.cluster);
            reporter.node.is_envoy() && served.is_some_and(|served| served.name == *snapshot)
        };
        let of = |snapshot| {
            self.reporters.named(snapshot).filter(move |reporter| is_served(reporter, snapshot))
        };
        let reporters: Vec<_> = snapshots.iter().flat_map(of).collect();
        self.leases.retain(|_, (_, until)| *until > now);
        self.leases.insert(rollout.clone(), (reporters.len(), now + LEASE));
        let in_all: usize = self.leases.values().map(|(count, _)| count).sum();
        // A new interval restarts Envoy's timer, so it must not change with every proxy that comes or goes.
        let every_seconds = in_all.div_ceil(REPORTS_PER_SECOND).next_power_of_two() as u64;
        for reporter in &reporters {
            let schedule = Schedule { every_seconds, until: now + LEASE };
            let old = std::mem::replace(&mut *reporter.schedule.lock(), schedule);
            if old.every_seconds != every_seconds || old.until <= now {
                reporter.changed.notify_one();
            }
        }
        let sources = reporters.iter().map(|reporter| (reporter.node.id.clone(), reporter.source));
        (sources.collect(), every_seconds)
    }

    /// Returns the snapshots' reports after `cursor`, and the next cursor. Without a cursor, it starts from now.
    pub fn since(
        &self,
        snapshots: &BTreeSet<Name>,
        cursor: Option<u64>,
        now: Micros,
    ) -> (Vec<LoadReport>, u64) {
        let end = self.kept.back().map_or(0, |(at, ..)| *at);
        // A cursor beyond the end is from before this replica restarted.
        let cursor = cursor.map_or(end, |cursor| if cursor > end { 0 } else { cursor });
        let fresh = self.kept.range(self.kept.partition_point(|(at, ..)| *at <= cursor)..);
        let reports = fresh
            .filter(|(_, of, _)| snapshots.contains(of))
            .map(|(at, _, report)| LoadReport { age_ms: age_ms(*at, now), ..report.clone() });
        (reports.collect(), end)
    }

    /// Ends the snapshot's streams from `processes`, which must be sorted. Envoy reopens each at its next replica.
    pub fn dismiss_sources(&self, snapshot: &Name, processes: &[u64]) {
        for reporter in self.reporters.named(snapshot) {
            if processes.binary_search(&reporter.source.process).is_ok() {
                reporter.dismissed.store(true, Relaxed);
                reporter.changed.notify_one();
            }
        }
    }

    /// Ends at most `limit` of the streams that were open at `opened_by`.
    pub fn dismiss(&self, opened_by: Micros, limit: usize) {
        let is_due = |reporter: &&Arc<Reporter>| {
            reporter.opened <= opened_by && !reporter.dismissed.swap(true, Relaxed)
        };
        let due = self.reporters.values().filter(is_due);
        due.take(limit).for_each(|reporter| reporter.changed.notify_one());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Snapshot, Table};

    #[test]
    fn each_report_is_handed_over_once_and_few_are_kept() {
        let mut reports = LoadReports::default();
        let ids = |(found, _): (Vec<LoadReport>, u64)| -> Vec<String> {
            found.into_iter().map(|report| report.id).collect()
        };
        let report = |id: &str| LoadReport { id: id.into(), ..LoadReport::default() };
        reports.record("web".into(), report("old"), 5);
        let (found, cursor) = reports.since(&["web".into()].into(), None, 5);
        assert_eq!(found, []);
        for (snapshot, id) in [("web", "a"), ("other", "b"), ("web", "c")] {
            reports.record(snapshot.into(), report(id), 5);
        }
        assert_eq!(ids(reports.since(&["web".into()].into(), Some(cursor), 5)), ["a", "c"]);
        let (_, cursor) = reports.since(&["web".into()].into(), Some(cursor), 5);
        assert_eq!(reports.since(&["web".into()].into(), Some(cursor), 5).0, []);
        (0..2 * MAX_KEPT).for_each(|_| reports.record("web".into(), report("d"), 6));
        assert_eq!(reports.since(&["web".into()].into(), Some(u64::MAX), 6).0.len(), MAX_KEPT);
    }

    #[test]
    fn only_a_watched_snapshot_reports_and_a_large_fleet_seldom() {
        let (mut reports, mut world) = (LoadReports::default(), World::default());
        let mut fleet = |name: &str, size: usize| {
            let tables = std::array::from_fn(|_| Table::empty());
            let snapshot = Snapshot::new(name.into(), 1, 1, tables, &[], Default::default());
            world.snapshots.insert(name.into(), Arc::new(snapshot));
            let nodes = (0..size).map(|n| Node::named(&format!("{name}{n}"), name));
            let all: Vec<_> =
                nodes.map(|node| Arc::new(Reporter::new(node, Source::default(), 0))).collect();
            all.iter().for_each(|reporter| _ = reports.add(reporter));
            all[0].clone()
        };
        let (small, large) = (fleet("small", 3), fleet("large", 5000));
        assert_eq!(
            reports.schedule(&"small".into(), &["small".into()].into(), &world, SECOND).1,
            1
        );
        assert!(small.schedule(SECOND).is_some() && large.schedule(SECOND).is_none());
        assert!(small.schedule(SECOND + LEASE).is_none());
        let (ids, every_seconds) =
            reports.schedule(&"large".into(), &["large".into()].into(), &world, SECOND);
        assert_eq!((ids.len(), every_seconds), (5000, 32));
    }
}
