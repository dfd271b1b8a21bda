//! The part of an open stream that the rest of the server can reach.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::{Arc, OnceLock};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::Hub;
use crate::admission::Lane;
use crate::stream::Stream;
use crate::time::Micros;

const NO_TURN: u64 = 0;
const CLOSED: u64 = u64::MAX;

pub struct Link {
    pub stream: Mutex<Stream>,
    pub waker: AtomicWaker,
    pub address: SocketAddr,
    pub connected_ms: u64,
    /// For each lane, the time of the oldest commit that the stream has not looked at. This is its whole queue.
    turns: [AtomicU64; 2],
    dismissal: OnceLock<Dismissal>,
}

/// Why a healthy stream is sent to look for another replica.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Dismissal {
    #[error("this replica is shutting down")]
    Stopping,
    #[error("this replica is out of touch with the leader; another may be more current")]
    OutOfTouch,
}

impl Link {
    pub fn new(stream: Stream, address: SocketAddr, connected_ms: u64) -> Link {
        let (waker, turns, dismissal) = Default::default();
        Link { stream: Mutex::new(stream), waker, address, connected_ms, turns, dismissal }
    }

    pub fn give_turn(&self, lane: Lane, committed: Micros, hub: &Hub) {
        // Counted first, so that the count never falls below zero.
        hub.backlog[lane as usize].fetch_add(1, SeqCst);
        match self.turns[lane as usize].compare_exchange(NO_TURN, committed, SeqCst, SeqCst) {
            Ok(_) => self.waker.wake(),
            Err(_) => uncount(lane, hub),
        }
    }

    pub fn take_turn(&self, lane: Lane, hub: &Hub) -> Option<Micros> {
        let turn = &self.turns[lane as usize];
        (turn.load(SeqCst) != NO_TURN)
            .then(|| turn.swap(NO_TURN, SeqCst))
            .inspect(|_| uncount(lane, hub))
    }

    /// A round may still hold the link, and must not wait for it to take a turn.
    pub fn close(&self, hub: &Hub) {
        for lane in Lane::ALL {
            if self.turns[lane as usize].swap(CLOSED, SeqCst) != NO_TURN {
                uncount(lane, hub);
            }
        }
    }

    pub fn dismiss(&self, why: Dismissal) {
        self.dismissal.get_or_init(|| why);
        self.waker.wake();
    }

    pub fn dismissal(&self) -> Option<Dismissal> {
        self.dismissal.get().copied()
    }
}

fn uncount(lane: Lane, hub: &Hub) {
    if hub.backlog[lane as usize].fetch_sub(1, SeqCst) == 1 {
        hub.work.notify_one();
    }
}

/// A place among the streams that a replica may hold.
pub struct Seat(Arc<Hub>);

impl Seat {
    pub fn take(hub: &Arc<Hub>) -> Option<Seat> {
        let taken = hub
            .seats
            .fetch_update(Relaxed, Relaxed, |n| (n < hub.options.max_streams).then_some(n + 1));
        taken.ok().map(|_| Seat(hub.clone()))
    }

    pub fn hub(&self) -> &Arc<Hub> {
        &self.0
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.seats.fetch_sub(1, Relaxed);
    }
}
