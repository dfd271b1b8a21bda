//! Who may connect to each port, and how long they may take.

use std::fmt::Display;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use prometheus::Registry;
use tokio::io::AsyncWriteExt;
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::metrics::Metrics;
use crate::{Identity, MEMBER_NAME, Socket, Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Failed handshakes are logged at most this often, since anyone who reaches a port can cause them.
const LOG_INTERVAL: Duration = Duration::from_secs(1);
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
const PLAIN_HTTP_REPLY: &[u8] =
    b"HTTP/1.1 400 Bad Request\r\nconnection: close\r\ncontent-length: 35\r\n\r\nThis port speaks TLS: use https://\n";

pub struct Ports {
    pub admin: Port,
    pub xds: Port,
    pub peer: Port,
}

/// The variants name the values of a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
enum PortKind {
    /// Accepts any client: tokens identify it.
    Admin,
    /// Accepts any certificate of the CA.
    Xds,
    /// Accepts only replicas' certificates.
    Peer,
}

/// What a client was too slow at. The variants name the values of a metric's label.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Stage {
    /// Finishing TLS, or sending its first bytes.
    Handshake,
    /// Finishing a request that it had begun.
    Request,
    /// Sending the next request, or reading the last answer.
    Idle,
}

#[derive(Clone, derive_more::Debug)]
pub struct Port {
    kind: PortKind,
    tls: Option<Tls>,
    idle: Duration,
    #[debug(skip)]
    metrics: Metrics,
    last_logged: Arc<Mutex<Option<Instant>>>,
}

impl Ports {
    pub const DEFAULT_IDLE: Duration = Duration::from_secs(120);

    /// Also starts reloading the certificates whenever their files change.
    pub fn new(tls: Option<Tls>, idle: Duration, registry: &Registry) -> io::Result<Ports> {
        let metrics = Metrics::new(registry).map_err(io::Error::other)?;
        if let Some(tls) = &tls {
            tls.watch(metrics.clone())?;
        }
        let port = |kind: PortKind| {
            metrics.refused.with_label_values(&[kind.to_string()]);
            for stage in [Stage::Handshake, Stage::Request, Stage::Idle] {
                metrics.timed_out.with_label_values(&[kind.to_string(), stage.to_string()]);
            }
            let (tls, metrics) = (tls.clone(), metrics.clone());
            Port { kind, tls, idle, metrics, last_logged: Arc::default() }
        };
        let [admin, xds, peer] = [PortKind::Admin, PortKind::Xds, PortKind::Peer].map(port);
        Ok(Ports { admin, xds, peer })
    }
}

/// Without TLS, and with metrics that nobody reads.
impl Default for Ports {
    fn default() -> Ports {
        Ports::new(None, Ports::DEFAULT_IDLE, &Registry::new())
            .expect("the registry is new, and no thread starts")
    }
}

impl Port {
    pub fn tls(&self) -> Option<&Tls> {
        self.tls.as_ref()
    }

    /// How long a connection may do nothing useful.
    pub fn idle(&self) -> Duration {
        self.idle
    }

    pub fn count_timeout(&self, stage: Stage) {
        self.metrics.timed_out.with_label_values(&[self.kind.to_string(), stage.to_string()]).inc();
    }

    /// Accepts the next connection. Errors are logged, and accepting is retried.
    pub async fn next(&self, listener: &TcpListener) -> (TcpStream, SocketAddr) {
        loop {
            match listener.accept().await {
                Ok(accepted) => return accepted,
                Err(error) => {
                    // Usually no file descriptors are left. Open connections carry on, and retrying at once would spin.
                    tracing::warn!(%error, port = self.kind.to_string(), "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(250)).await;
                }
            }
        }
    }

    /// Runs a handshake step, and gives up after the handshake timeout.
    pub async fn in_time<T>(&self, step: impl Future<Output = Option<T>>) -> Option<T> {
        let outcome = tokio::time::timeout(HANDSHAKE_TIMEOUT.min(self.idle), step).await;
        outcome.inspect_err(|_| self.count_timeout(Stage::Handshake)).ok()?
    }

    /// Runs the TLS handshake, if the port has TLS.
    ///
    /// `None` if the client is gone, refused or too slow. The identity is there if the port asks for certificates.
    pub async fn secure(
        &self,
        mut socket: TcpStream,
        address: SocketAddr,
    ) -> Option<(Socket, Option<Arc<Identity>>)> {
        socket.set_nodelay(true).ok()?;
        let Some(tls) = &self.tls else { return Some((Socket::Left(socket), None)) };
        self.in_time(async {
            // A load balancer's check connects and says nothing. That is no failure.
            let mut first = [0];
            socket.peek(&mut first).await.ok().filter(|count| *count > 0)?;
            if first != [TLS_HANDSHAKE_RECORD] {
                self.note_refusal(address, "the client does not speak TLS");
                let _ = socket.write_all(PLAIN_HTTP_REPLY).await;
                // Closing with its request unread would reset the connection, and lose the reply.
                let _ = socket.try_read(&mut vec![0; 16 << 10]);
                return None;
            }
            let secured = self.handshake(tls, socket).await;
            secured.inspect_err(|error| self.note_refusal(address, error)).ok()
        })
        .await
    }

    async fn handshake(
        &self,
        tls: &Tls,
        socket: TcpStream,
    ) -> io::Result<(Socket, Option<Arc<Identity>>)> {
        let loaded = tls.current();
        let config =
            if self.kind == PortKind::Admin { &loaded.server_only } else { &loaded.mutual };
        let stream = TlsAcceptor::from(config.clone()).accept(socket).await?;
        let chain = stream.get_ref().1.peer_certificates().filter(|chain| !chain.is_empty());
        let identity =
            chain.map(|chain| Identity::of(chain, &[])).transpose().map_err(io::Error::other)?;
        if self.kind == PortKind::Peer && !identity.as_ref().is_some_and(Identity::is_member) {
            return Err(io::Error::other(format!("its certificate lacks the name {MEMBER_NAME}")));
        }
        Ok((Socket::Right(Box::new(stream.into())), identity.map(Arc::new)))
    }

    fn note_refusal(&self, address: SocketAddr, error: impl Display) {
        self.metrics.refused.with_label_values(&[self.kind.to_string()]).inc();
        let mut last_logged = self.last_logged.lock();
        if last_logged.is_none_or(|at| at.elapsed() >= LOG_INTERVAL) {
            *last_logged = Some(Instant::now());
            tracing::warn!(port = self.kind.to_string(), %address, %error, "a TLS handshake failed");
        }
    }
}
