//! A TCP relay between a proxy and a replica, so that a test decides when and where the proxy is connected.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, watch};
use tokio::task::JoinHandle;

use crate::free_addr;

pub struct Relay {
    pub addr: SocketAddr,
    target: watch::Sender<Option<SocketAddr>>,
    connections: Arc<AtomicU64>,
    abandoned: Arc<Notify>,
    server: JoinHandle<()>,
}

impl Relay {
    pub async fn to(target: SocketAddr) -> Relay {
        let addr = free_addr();
        let listener = TcpListener::bind(addr).await.expect("a reserved port is free");
        let (target, watched) = watch::channel(Some(target));
        let connections = Arc::<AtomicU64>::default();
        let abandoned = Arc::<Notify>::default();
        let (counter, signal) = (connections.clone(), abandoned.clone());
        let server = tokio::spawn(async move {
            loop {
                let (client, _) = listener.accept().await.expect("the relay can accept");
                tokio::spawn(carry(client, watched.clone(), counter.clone(), signal.clone()));
            }
        });
        Relay { addr, target, connections, abandoned, server }
    }

    /// Closes every connection. New ones hear nothing until `redirect`, which spares the proxy a growing back-off.
    pub fn cut(&self) {
        self.target.send_replace(None);
    }

    /// Closes every connection that was being relayed, and takes new and waiting ones to `target`.
    pub fn redirect(&self, target: SocketAddr) {
        self.target.send_replace(Some(target));
    }

    /// Takes later connections to `target`, and leaves open ones alone.
    pub fn redirect_new(&self, target: SocketAddr) {
        self.target.send_if_modified(|current| {
            *current = Some(target);
            false
        });
    }

    /// Closes the proxy's side of every connection, and leaves the replica's side open and silent.
    pub fn abandon(&self) {
        self.abandoned.notify_waiters();
    }

    /// How many connections have been relayed so far.
    pub fn connections(&self) -> u64 {
        self.connections.load(Ordering::Relaxed)
    }
}

impl Drop for Relay {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn carry(
    mut client: TcpStream,
    mut target: watch::Receiver<Option<SocketAddr>>,
    connections: Arc<AtomicU64>,
    abandoned: Arc<Notify>,
) -> Option<()> {
    let addr = (*target.wait_for(Option::is_some).await.ok()?)?;
    let mut server = TcpStream::connect(addr).await.ok()?;
    client.set_nodelay(true).and(server.set_nodelay(true)).ok()?;
    connections.fetch_add(1, Ordering::Relaxed);
    tokio::select! {
        // No byte may pass once `cut` has returned.
        biased;
        _ = target.changed() => return None,
        () = abandoned.notified() => drop(client),
        _ = tokio::io::copy_bidirectional(&mut client, &mut server) => return None,
    }
    target.changed().await.ok()
}
