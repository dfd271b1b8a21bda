//! The load generator: a fleet of simulated proxies on one thread. It does not know which server it talks to.

mod connection;
mod ledger;
mod proxy;
#[cfg(test)]
mod tests;
pub mod wire;

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use chancery_net::Tls;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::sync::oneshot;

pub use self::connection::grpc_call;
pub use self::ledger::Delays;
use self::ledger::Ledger;
use self::proxy::{Proxy, Script};
use crate::mesh::{Id, Mesh};

const POLL: Duration = Duration::from_millis(10);
/// Files that are no proxy's connection.
const SPARE_FILES: u64 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Sotw,
    Delta,
}

impl Mode {
    pub fn label(self) -> &'static str {
        match self {
            Mode::Sotw => "sotw",
            Mode::Delta => "delta",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Plan {
    /// What the proxies' ids start with.
    pub name: &'static str,
    pub mesh: Mesh,
    pub mode: Mode,
    pub proxies: usize,
    pub streams_per_connection: usize,
    /// The HTTP/2 receive window. By default it is so large, as in Envoy, that it never holds a server back.
    pub window: u32,
    /// Whether every request carries a `Node` as large as Envoy's.
    pub full_node: bool,
    /// Whether each proxy expects a snapshot named by its id.
    pub own_snapshots: bool,
}

impl Plan {
    pub fn new(mode: Mode, proxies: usize) -> Plan {
        Plan {
            name: "proxy",
            mesh: Mesh::STANDARD,
            mode,
            proxies,
            streams_per_connection: 1,
            window: 16 << 20,
            full_node: false,
            own_snapshots: false,
        }
    }
}

pub fn proxy_id(fleet: &str, index: usize) -> String {
    format!("{fleet}-{index:06}")
}

struct Shared {
    script: Script,
    servers: Vec<SocketAddr>,
    tls: Option<Tls>,
    ledger: Mutex<Ledger>,
    /// The first wrong response. It fails the run.
    fault: OnceLock<String>,
    responses: AtomicU64,
    retries: AtomicU64,
    last_retry: Mutex<Option<anyhow::Error>>,
}

impl Shared {
    fn note_retry(&self, reason: anyhow::Error) {
        self.retries.fetch_add(1, Relaxed);
        *self.last_retry.lock() = Some(reason);
    }
}

/// Dropping a fleet closes its connections.
pub struct Fleet {
    shared: Arc<Shared>,
    /// Dropping this stops the thread's runtime, which leaves the sockets open and unread.
    reading: Option<oneshot::Sender<()>>,
    /// Dropping this as well ends the thread.
    connected: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Fleet {
    /// All proxies dial at once, spread evenly over `servers`.
    pub fn dial(plan: Plan, servers: Vec<SocketAddr>, tls: Option<Tls>) -> Result<Fleet> {
        let needed = plan.proxies.div_ceil(plan.streams_per_connection) as u64 + SPARE_FILES;
        let limit = rlimit::increase_nofile_limit(u64::MAX)?;
        ensure!(limit >= needed, "this needs {needed} open files and the hard limit is {limit}");

        let mut proxies = (0..plan.proxies).map(|index| Proxy::new(&plan, index)).peekable();
        let mut connections = Vec::new();
        while proxies.peek().is_some() {
            connections.push(proxies.by_ref().take(plan.streams_per_connection).collect());
        }
        let shared = Arc::new(Shared {
            script: Script::new(plan),
            servers,
            tls,
            ledger: Mutex::new(Ledger::new(plan.mesh, plan.mode, plan.proxies, Instant::now())),
            fault: OnceLock::new(),
            responses: AtomicU64::new(0),
            retries: AtomicU64::new(0),
            last_retry: Mutex::new(None),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (index, proxies) in connections.into_iter().enumerate() {
            runtime.spawn(connection::keep_up(shared.clone(), index, proxies));
        }
        let ((reading, stall), (connected, hang_up)) = (oneshot::channel(), mpsc::channel());
        let thread = std::thread::Builder::new().name("proxies".into()).spawn(move || {
            let _ = runtime.block_on(stall);
            let _ = hang_up.recv();
        })?;
        Ok(Fleet {
            shared,
            reading: Some(reading),
            connected: Some(connected),
            thread: Some(thread),
        })
    }

    /// Tells the checker of a write, and returns the generation to write.
    pub fn book(&self, id: Id, due: Instant) -> u32 {
        self.shared.ledger.lock().book(id, due)
    }

    /// When the last proxy got the last write, or `None` if that has not happened `within` the time.
    pub async fn drain(&self, within: Duration) -> Result<Option<Instant>> {
        let deadline = Instant::now() + within;
        loop {
            let completed = self.shared.ledger.lock().completed();
            if let Some(fault) = self.shared.fault.get() {
                bail!("a wrong response to {fault}");
            }
            if completed.is_some() || Instant::now() >= deadline {
                return Ok(completed);
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Like [`Fleet::drain`], but a write that is missing in the end is an error.
    pub async fn synced(&self, within: Duration) -> Result<Instant> {
        if let Some(completed) = self.drain(within).await? {
            return Ok(completed);
        }
        self.shared.ledger.lock().ensure_complete(within).with_context(|| {
            match &*self.shared.last_retry.lock() {
                Some(reason) => {
                    format!("not synced ({} retries, the last: {reason})", self.retries())
                }
                None => "not synced".to_owned(),
            }
        })?;
        Ok(Instant::now())
    }

    pub fn take_delays(&self) -> Delays {
        self.shared.ledger.lock().take_delays(Instant::now())
    }

    pub fn responses(&self) -> u64 {
        self.shared.responses.load(Relaxed)
    }

    /// How often a stream or a connection was refused or lost.
    pub fn retries(&self) -> u64 {
        self.shared.retries.load(Relaxed)
    }

    /// The proxies stay connected and never read again.
    pub fn stall(&mut self) {
        self.reading = None;
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        (self.reading, self.connected) = (None, None);
        if let Some(thread) = self.thread.take() {
            let _ = thread.join();
        }
    }
}
