//! Continuous keep-alive traffic that counts every failure.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use tokio::task::JoinSet;

use crate::{Connection, eventually};

const CONNECTIONS: u64 = 4;
/// Leaves a small machine enough time for the processes under test.
const PAUSE: Duration = Duration::from_millis(5);

/// Nothing is retried. A connection that ends is a failure, unless its last response said `connection: close`.
pub struct Load {
    shared: Arc<Shared>,
    workers: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    stats: Mutex<LoadStats>,
    stop: AtomicBool,
}

#[derive(Clone, Debug, Default)]
pub struct LoadStats {
    pub sent: u64,
    pub connections: u64,
    /// Good answers, by backend.
    pub answers: BTreeMap<String, u64>,
    /// Failures, by cause.
    pub failures: BTreeMap<String, u64>,
}

impl Load {
    pub fn start(port: u16) -> Load {
        Load::spawn(port, true, PAUSE)
    }

    /// For tests that load several proxies at once. Its rate also depends less on how busy the machine is.
    pub fn light(port: u16) -> Load {
        Load::spawn(port, true, 10 * PAUSE)
    }

    /// Opens a connection for each request, and so always meets the newest listener.
    pub fn without_keep_alive(port: u16) -> Load {
        Load::spawn(port, false, PAUSE)
    }

    fn spawn(port: u16, keep_alive: bool, pause: Duration) -> Load {
        let shared = Arc::<Shared>::default();
        let workers =
            (0..CONNECTIONS).map(|_| work(port, keep_alive, pause, shared.clone())).collect();
        Load { shared, workers }
    }

    pub fn stats(&self) -> LoadStats {
        self.shared.stats().clone()
    }

    /// Waits until this backend has answered more requests than can have been in flight at the call.
    pub async fn wait_for_backend(&self, name: &str) {
        let count = |stats: &LoadStats| stats.answers.get(name).copied().unwrap_or(0);
        let enough = count(&self.stats()) + 2 * CONNECTIONS;
        eventually(&format!("the load reaches {name}"), async || {
            let stats = self.stats();
            if count(&stats) >= enough { Ok(()) } else { Err(stats) }
        })
        .await;
    }

    /// Lets the requests under way finish.
    pub async fn stop(self) -> LoadStats {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.workers.join_all().await;
        self.shared.stats().clone()
    }
}

impl Shared {
    fn stats(&self) -> MutexGuard<'_, LoadStats> {
        self.stats.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl LoadStats {
    pub fn failed(&self) -> u64 {
        self.failures.values().sum()
    }

    /// No request failed, and exactly these backends answered. Prints the figures, for `--show-output`.
    #[track_caller]
    pub fn assert_no_failures(&self, backends: &[&str]) {
        println!(
            "load: {} sent, {} failed, {} connections",
            self.sent,
            self.failed(),
            self.connections
        );
        assert_eq!(self.failed(), 0, "{self:#?}");
        assert!(self.sent > 0, "no request was sent");
        let mut expected = backends.to_vec();
        expected.sort_unstable();
        assert_eq!(self.answers.keys().collect::<Vec<_>>(), expected, "{self:#?}");
    }
}

async fn work(port: u16, keep_alive: bool, pause: Duration, shared: Arc<Shared>) {
    let mut kept = None;
    while !shared.stop.load(Ordering::Relaxed) {
        kept = kept.filter(|_| keep_alive);
        let connects = kept.is_none();
        let outcome = request(port, &mut kept).await;
        {
            let mut stats = shared.stats();
            stats.sent += 1;
            stats.connections += u64::from(connects);
            match outcome {
                Ok(backend) => *stats.answers.entry(backend).or_default() += 1,
                Err(error) => *stats.failures.entry(format!("{error:#}")).or_default() += 1,
            }
        }
        tokio::time::sleep(pause).await;
    }
}

async fn request(port: u16, kept: &mut Option<Connection>) -> Result<String> {
    let mut connection = match kept.take() {
        Some(connection) => connection,
        None => Connection::open(port).await?,
    };
    let answer = connection.get("/", &[]).await?;
    if !answer.header("connection").is_some_and(|value| value.eq_ignore_ascii_case("close")) {
        *kept = Some(connection);
    }
    answer.backend().map(str::to_owned)
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
    use tokio::net::TcpListener;

    use super::*;
    use crate::{Backend, free_addr};

    /// Runs the load against a server that sends `response` once on each connection, and closes it.
    async fn against_one_shot(response: &'static str) -> LoadStats {
        let addr = free_addr();
        let listener = TcpListener::bind(addr).await.unwrap();
        tokio::spawn(async move {
            loop {
                let mut lines = BufReader::new(listener.accept().await.unwrap().0).lines();
                while lines.next_line().await.unwrap().is_some_and(|line| !line.is_empty()) {}
                lines.get_mut().write_all(response.as_bytes()).await.unwrap();
            }
        });
        let load = Load::start(addr.port());
        eventually("requests are sent", async || load.stats().sent > 5 * CONNECTIONS).await;
        load.stop().await
    }

    #[tokio::test]
    async fn connections_are_kept_alive() {
        let backend = Backend::http1("a").await;
        let load = Load::start(backend.addr.port());
        load.wait_for_backend("a").await;
        let stats = load.stop().await;
        stats.assert_no_failures(&["a"]);
        assert_eq!(stats.connections, CONNECTIONS);
    }

    #[tokio::test]
    async fn an_announced_close_is_no_failure() {
        let response =
            "HTTP/1.1 200 OK\r\nx-backend: a\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
        against_one_shot(response).await.assert_no_failures(&["a"]);
    }

    #[tokio::test]
    async fn an_unannounced_close_is_a_failure() {
        let stats =
            against_one_shot("HTTP/1.1 200 OK\r\nx-backend: a\r\ncontent-length: 0\r\n\r\n").await;
        assert!(stats.failed() > 0, "{stats:?}");
    }

    #[tokio::test]
    async fn an_error_status_is_a_failure() {
        let response =
            "HTTP/1.1 503 No\r\nx-backend: a\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";
        let stats = against_one_shot(response).await;
        assert_eq!(stats.failures["503"], stats.sent);
    }
}
