//! The state that the streams of one connection share: its client, the process that it identifies, and its pings.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::UNIX_EPOCH;

use chancery_net::Identity;
use futures_util::task::AtomicWaker;

use crate::time::Micros;

pub struct Connection {
    pub address: SocketAddr,
    /// Set whenever the port has TLS.
    pub identity: Option<Arc<Identity>>,
    pub random_id: u64,
    /// Wakes the connection to send a ping.
    pub waker: AtomicWaker,
    /// An ADS stream has `random_id` in its process key. A second ADS stream is another process, behind a proxy that
    /// pools connections.
    pub is_taken: AtomicBool,
    /// The connection was dropped because it did not answer a ping.
    pub is_dead: AtomicBool,
    last_pong: AtomicU64,
    /// Zero while no ping is due or unanswered.
    ping_requested_at: AtomicU64,
}

impl Connection {
    pub fn new(address: SocketAddr, identity: Option<Arc<Identity>>, now: Micros) -> Connection {
        Connection {
            address,
            identity,
            random_id: fastrand::u64(..),
            waker: AtomicWaker::new(),
            is_taken: false.into(),
            is_dead: false.into(),
            last_pong: now.into(),
            ping_requested_at: 0.into(),
        }
    }

    /// When the client's certificate expires, in Unix milliseconds.
    pub fn certificate_expires_ms(&self) -> Option<u64> {
        Some(self.identity.as_ref()?.expires.duration_since(UNIX_EPOCH).ok()?.as_millis() as u64)
    }

    /// Requests a ping unless one is outstanding. Returns the time of the request that is now outstanding.
    pub fn request_ping(&self, now: Micros) -> Micros {
        let swapped = self.ping_requested_at.compare_exchange(0, now, Relaxed, Relaxed);
        swapped.inspect(|_| self.waker.wake()).err().unwrap_or(now)
    }

    pub fn is_ping_requested(&self) -> bool {
        self.ping_requested_at.load(Relaxed) != 0
    }

    pub fn note_pong(&self, now: Micros) {
        self.last_pong.store(now, Relaxed);
        self.ping_requested_at.store(0, Relaxed);
    }

    /// When the client last answered a ping, or else when it connected.
    pub fn last_pong(&self) -> Micros {
        self.last_pong.load(Relaxed)
    }
}
