//! The part of an open stream that the rest of the server can reach.

use std::net::SocketAddr;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::{Hub, Line};
use crate::admission::Lane;
use crate::model::{Target, World};
use crate::stream::Stream;
use crate::time::Micros;
use crate::wire::Node;

const NO_TURN: u64 = 0;
const CLOSED: u64 = u64::MAX;
/// Marks a turn for which the stream was not woken.
const DEFERRED: u64 = 1 << 62;

pub struct Link {
    pub stream: Mutex<Stream>,
    pub waker: AtomicWaker,
    pub address: SocketAddr,
    pub line: Arc<Line>,
    /// Drawn at random.
    pub mark: u64,
    /// Its [key](crate::process), once it has said who it is.
    pub process: AtomicU64,
    /// The revision of the wave whose version it came with, or 0.
    pub claimed: AtomicU64,
    /// Where it is on the roster, or 0.
    pub place: AtomicU64,
    pub opened: Micros,
    /// The same in Unix time.
    pub connected_ms: u64,
    /// When the client's certificate expires, in Unix milliseconds.
    pub certificate_expires_ms: Option<u64>,
    /// The region whose replicas the proxy prefers.
    pub home: Option<Box<str>>,
    /// For each lane, the time of the oldest commit that the stream has not looked at. This is its whole queue.
    turns: [AtomicU64; 2],
    /// The stream waits for an ACK, and will look for its turn when that comes. Waking it sooner would be for nothing.
    awaits_answer: AtomicBool,
    dismissal: OnceLock<Dismissal>,
}

/// Why a healthy stream is sent to look for another replica.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Dismissal {
    #[error("this replica is shutting down")]
    Stopping,
    #[error("this replica is out of touch with the leader; another may be more current")]
    OutOfTouch,
    #[error("this replica has more than its share of proxies")]
    Rebalancing,
    #[error("this proxy has connected again, and no longer answers here")]
    Superseded,
}

impl Dismissal {
    pub const ALL: [Dismissal; 4] =
        [Dismissal::Stopping, Dismissal::OutOfTouch, Dismissal::Rebalancing, Dismissal::Superseded];

    pub fn label(self) -> &'static str {
        match self {
            Dismissal::Stopping => "stopping",
            Dismissal::OutOfTouch => "out_of_touch",
            Dismissal::Rebalancing => "rebalancing",
            Dismissal::Superseded => "superseded",
        }
    }
}

impl Link {
    pub fn new(
        stream: Stream,
        address: SocketAddr,
        line: Arc<Line>,
        home: Option<Box<str>>,
        opened: Micros,
        certificate_expires: Option<SystemTime>,
    ) -> Link {
        let since_epoch =
            certificate_expires.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        let (waker, turns, awaits_answer, dismissal, process, claimed, place) = Default::default();
        Link {
            stream: Mutex::new(stream),
            waker,
            address,
            line,
            mark: fastrand::u64(..),
            process,
            claimed,
            place,
            opened,
            connected_ms: crate::time::unix_ms(),
            certificate_expires_ms: since_epoch.map(|it| it.as_millis() as u64),
            home,
            turns,
            awaits_answer,
            dismissal,
        }
    }

    pub fn process(&self) -> u64 {
        self.process.load(Relaxed)
    }

    /// What its process is to hold.
    pub fn target(&self, world: &World, node: &Node) -> Option<Target> {
        world.target_of(node, self.process(), self.claimed.load(Relaxed))
    }

    pub fn give_turn(&self, lane: Lane, committed: Micros, hub: &Hub) {
        let slot = &self.turns[lane as usize];
        if slot.load(SeqCst) != NO_TURN {
            return;
        }
        let defer = lane == Lane::Partial && self.awaits_answer.load(SeqCst);
        let turn = if defer { committed | DEFERRED } else { committed };
        // Counted first, so that the count never falls below zero.
        counter(lane, turn, hub).fetch_add(1, SeqCst);
        if slot.compare_exchange(NO_TURN, turn, SeqCst, SeqCst).is_err() {
            uncount(lane, turn, hub);
        } else if !defer || !self.awaits_answer.load(SeqCst) {
            self.waker.wake();
        }
    }

    /// Takes the turn in each lane. The stream must call `rest` before it next waits.
    pub fn take_turns(&self, hub: &Hub) -> [Option<Micros>; 2] {
        self.awaits_answer.store(false, SeqCst);
        Lane::ALL.map(|lane| {
            let slot = &self.turns[lane as usize];
            let turn = (slot.load(SeqCst) != NO_TURN).then(|| slot.swap(NO_TURN, SeqCst))?;
            uncount(lane, turn, hub);
            Some(turn & !DEFERRED)
        })
    }

    pub fn rest(&self, awaits_answer: bool) {
        self.awaits_answer.store(awaits_answer, SeqCst);
    }

    /// For an answer that may never come.
    pub fn wake_if_deferred(&self) {
        if self.turns[Lane::Partial as usize].load(SeqCst) & DEFERRED != 0 {
            self.waker.wake();
        }
    }

    /// A round may still hold the link, and must not wait for it to take a turn.
    pub fn close(&self, hub: &Hub) {
        for lane in Lane::ALL {
            match self.turns[lane as usize].swap(CLOSED, SeqCst) {
                NO_TURN => {}
                turn => uncount(lane, turn, hub),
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

fn counter(lane: Lane, turn: u64, hub: &Hub) -> &AtomicUsize {
    if turn & DEFERRED == 0 { &hub.backlog[lane as usize] } else { &hub.deferred }
}

fn uncount(lane: Lane, turn: u64, hub: &Hub) {
    if counter(lane, turn, hub).fetch_sub(1, SeqCst) == 1 {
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
