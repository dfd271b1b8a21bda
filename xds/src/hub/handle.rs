//! The part of an open stream that the rest of the server can reach.

use std::net::SocketAddr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use parking_lot::Mutex;

use super::connection::Line;
use crate::admission::{Dismissal, Turns};
use crate::model::{Target, World};
use crate::stream::Stream;
use crate::time::{Micros, unix_ms};
use crate::wire::Node;

pub struct Link {
    pub stream: Mutex<Stream>,
    pub turns: Turns,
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
    dismissal: OnceLock<Dismissal>,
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
        let (turns, dismissal, process, claimed, place) = Default::default();
        Link {
            stream: Mutex::new(stream),
            turns,
            address,
            line,
            mark: fastrand::u64(..),
            process,
            claimed,
            place,
            opened,
            connected_ms: unix_ms(),
            certificate_expires_ms: since_epoch.map(|it| it.as_millis() as u64),
            home,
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

    pub fn dismiss(&self, why: Dismissal) {
        self.dismissal.get_or_init(|| why);
        self.turns.waker.wake();
    }

    pub fn dismissal(&self) -> Option<Dismissal> {
        self.dismissal.get().copied()
    }
}
