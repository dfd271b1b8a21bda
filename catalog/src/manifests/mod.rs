//! Manifests: stored objects, and the status, snapshots and live endpoints that follow from them.
//!
//! A write has up to two halves, which commit as one transaction. `routing` compiles everything but workloads, and
//! `hosts` turns workloads into live endpoints. They read different records and queue apart, so a change of hosts
//! neither waits for a compilation nor makes one run again. Only the kinds that define services concern both.

mod demands;
mod edits;
mod findings;
mod hosts;
mod mirror;
mod reads;
mod report;
mod routing;
mod stored;
mod upgrade;
mod upkeep;
mod write;

use chancery_manifests::Kind;
use parking_lot::{Mutex, MutexGuard};
use prometheus::{Histogram, HistogramOpts};

pub use self::reads::{Manifest, Rejection, Selection};
pub use self::report::{Action, Applied, Counts, ObjectChange, SnapshotChange, Unaccepted};
pub(super) use self::stored::sources;
pub use self::write::{Change, SMALL_BODY_BYTES};
use self::{mirror::Follower, stored::Shelf};
use super::usage::Usage;
use super::{Caller, Error, Role};

pub(super) struct State {
    /// Keeps what it has encoded, so that a compilation costs little more than what changed.
    compiler: Mutex<routing::Cache>,
    routing: Follower,
    hosts: Follower,
    /// Not the index of endpoint writes: they wait for a worker while they hold its lock, and workers take this one.
    usage: Mutex<Usage>,
    compile_seconds: Histogram,
}

impl Default for State {
    fn default() -> State {
        let options =
            HistogramOpts::new("chancery_manifest_compile_seconds", "Time to compile manifests");
        let buckets = vec![0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1.0, 5.0, 30.0];
        State {
            compiler: Mutex::default(),
            usage: Mutex::default(),
            routing: Follower::new([Shelf::Routing, Shelf::Services]),
            hosts: Follower::new([Shelf::Workloads, Shelf::Services]),
            compile_seconds: Histogram::with_opts(options.buckets(buckets))
                .expect("the name and buckets are constants"),
        }
    }
}

impl super::Catalog {
    /// Which snapshots use which assignments now. Call it off the async threads.
    fn current_usage(&self) -> MutexGuard<'_, Usage> {
        let mut usage = self.manifests.usage.lock();
        usage.advance(&self.store.view());
        usage
    }

    /// For the owner of a registry to export.
    pub fn compile_seconds(&self) -> Histogram {
        self.manifests.compile_seconds.clone()
    }
}

impl Caller {
    /// Whether its limits let it see objects of a kind in a namespace, and change them if its role can write.
    fn reaches(&self, kind: Kind, namespace: &str) -> bool {
        (self.role() != Role::Endpoints || kind.is_workload())
            && (!self.scope().is_limited() || self.namespaces().iter().any(|it| it == namespace))
    }

    fn check_reach(&self, id: &chancery_manifests::ObjectId) -> Result<(), Error> {
        if self.reaches(id.kind, &id.namespace) {
            return Ok(());
        }
        let limit = match self.role() {
            Role::Endpoints if !id.kind.is_workload() => {
                "has the role endpoints, for EndpointSlices, Endpoints, Pods and WorkloadEntries"
                    .to_owned()
            }
            _ => self.limits(),
        };
        let name = self.name().unwrap_or_default();
        Err(Error::Forbidden(format!("the token {name:?} {limit}, which does not cover {id}")))
    }
}
