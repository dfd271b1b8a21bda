//! The write path, and reads that match it: snapshots, live endpoints, descriptor sets and tokens. Nothing here
//! knows HTTP.
//!
//! A write parses its input once, off the async threads. It then plans a transaction as a pure function of a view,
//! the request and the time (`plan`), with a condition on everything that decided its outcome, and plans again when
//! one of those fails (`transact`). Warnings decide nothing, so what they read carries no condition.

pub mod audit;
pub mod deleted;
mod descriptors;
mod endpoints;
mod error;
pub mod freeze;
mod identity;
mod in_place;
pub mod layout;
mod lifted;
pub mod manifests;
mod memory;
mod names;
pub mod past;
mod plan;
pub mod quota;
mod reads;
pub mod rejections;
mod request;
pub mod rollouts;
mod schemas;
mod secrets;
mod snapshots;
mod staging;
mod steering;
#[cfg(test)]
mod tests;
pub mod tokens;
mod transact;
mod turns;
mod usage;
pub mod version;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use chancery_proto::Schema;
use chancery_store::{Store, View};

pub use self::descriptors::DescriptorSet;
pub use self::endpoints::{Service, ServiceSummary};
pub use self::error::{Error, Subject};
pub use self::freeze::Freeze;
pub use self::identity::{Caller, Role, Scope, is_protected};
pub use self::names::check_name;
pub use self::reads::{Comparison, Consistency, Page, Snapshot};
pub use self::request::{Conditions, Intent, Outcome, Tags, WriteOptions};
pub use self::steering::Command;
use self::workers::Lane;

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    /// How many versions of a snapshot are kept.
    pub history_limit: u32,
    /// How long a removed cluster may stay for proxies that could still use it.
    pub retire_after: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Settings { history_limit: 100, retire_after: Duration::from_secs(600) }
    }
}

/// One for each [`Store`]; cheap to clone.
#[derive(Clone)]
pub struct Catalog {
    store: Store,
    settings: Settings,
    manifests: Arc<manifests::State>,
    memory: Arc<memory::Memory>,
    schemas: Arc<schemas::Schemas>,
    secrets: Arc<secrets::Recent>,
    turns: Arc<turns::Turns>,
    usage: Arc<tokio::sync::Mutex<usage::Usage>>,
    workers: Arc<workers::Workers>,
}

impl Catalog {
    pub fn new(store: Store, settings: Settings) -> Catalog {
        let turns = turns::Turns::register(&store);
        Catalog {
            memory: Arc::new(memory::Memory::new(store.memory_bytes())),
            store,
            settings,
            turns,
            manifests: Arc::default(),
            schemas: Arc::default(),
            secrets: Arc::default(),
            usage: Arc::default(),
            workers: Arc::default(),
        }
    }

    /// The cluster's Unix time, for dates.
    pub fn now_ms(&self) -> u64 {
        self.store.clock().now_ms()
    }

    /// The cluster's steady clock, for deadlines and ages.
    pub fn steady_ms(&self) -> u64 {
        self.store.clock().steady_ms()
    }

    /// Envoy's schema with the descriptor sets of that view. The first call after they change builds it, and blocks.
    pub fn schema(&self, view: &View) -> Schema {
        self.schemas.get(view)
    }

    /// Runs the CPU-heavy part of a read off the async threads, a bounded number at a time.
    pub async fn render<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, Error> {
        self.workers.run(Lane::Reads, work).await
    }
}
