//! The state that the streams of one connection share: the process that it identifies, and its pings.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_util::task::AtomicWaker;

use crate::time::Micros;

pub struct ConnectionState {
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

impl ConnectionState {
    pub fn new(now: Micros) -> ConnectionState {
        let (waker, is_taken, is_dead, ping_requested_at) = Default::default();
        ConnectionState {
            random_id: fastrand::u64(..),
            waker,
            is_taken,
            is_dead,
            last_pong: now.into(),
            ping_requested_at,
        }
    }

    /// Requests a ping unless one is outstanding. Returns the time of the request that is now outstanding.
    pub fn request_ping(&self, now: Micros) -> Micros {
        self.ping_requested_at.compare_exchange(0, now, Relaxed, Relaxed).err().unwrap_or_else(
            || {
                self.waker.wake();
                now
            },
        )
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
