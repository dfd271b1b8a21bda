//! A fleet of simulated proxies on one thread.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use chancery_net::Tls;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::checker::{Checker, Delays};
use super::config::FleetConfig;
use super::connection::{self, Shared};
use super::proxy::{Proxy, RequestTemplate};
use crate::mesh::Id;

const POLL: Duration = Duration::from_millis(10);
/// Open files to allow for, beside the proxies' connections.
const SPARE_FILES: u64 = 500;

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
    pub fn dial(config: FleetConfig, servers: Vec<SocketAddr>, tls: Option<Tls>) -> Result<Fleet> {
        let needed = config.proxies.div_ceil(config.streams_per_connection) as u64 + SPARE_FILES;
        let limit = rlimit::increase_nofile_limit(u64::MAX)?;
        ensure!(limit >= needed, "this needs {needed} open files and the hard limit is {limit}");

        let mut proxies = (0..config.proxies).map(|index| Proxy::new(&config, index)).peekable();
        let mut connections = Vec::new();
        while proxies.peek().is_some() {
            connections.push(proxies.by_ref().take(config.streams_per_connection).collect());
        }
        let shared = Arc::new(Shared {
            template: RequestTemplate::new(config),
            servers,
            tls,
            checker: Mutex::new(Checker::new(
                config.mesh,
                config.mode,
                config.proxies,
                Instant::now(),
            )),
            first_error: OnceLock::new(),
            responses: AtomicU64::new(0),
            retries: AtomicU64::new(0),
            last_retry: Mutex::new(None),
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        for (index, proxies) in connections.into_iter().enumerate() {
            runtime.spawn(connection::keep_connected(shared.clone(), index, proxies));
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
    pub fn record_write(&self, id: Id, due: Instant) -> u32 {
        self.shared.checker.lock().record_write(id, due)
    }

    /// Waits until every proxy has every write, and returns when that happened. `None` if it takes longer than
    /// `within`.
    pub async fn drain(&self, within: Duration) -> Result<Option<Instant>> {
        let deadline = Instant::now() + within;
        loop {
            let completed = self.shared.checker.lock().completed();
            if let Some(error) = self.shared.first_error.get() {
                bail!("a wrong response to {error}");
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
        self.shared.checker.lock().ensure_complete(within).with_context(|| {
            match &*self.shared.last_retry.lock() {
                Some(reason) => {
                    format!("not synced ({} retries, the last: {reason})", self.retries())
                }
                None => "not synced".to_owned(),
            }
        })?;
        Ok(Instant::now())
    }

    pub fn all_hold(&self, id: Id) -> bool {
        self.shared.checker.lock().all_hold(id)
    }

    pub fn take_delays(&self) -> Delays {
        self.shared.checker.lock().take_delays(Instant::now())
    }

    pub fn responses(&self) -> u64 {
        self.shared.responses.load(Relaxed)
    }

    /// How often a stream or a connection was refused or lost.
    pub fn retries(&self) -> u64 {
        self.shared.retries.load(Relaxed)
    }

    /// Stops the proxies from reading, and leaves them connected.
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
