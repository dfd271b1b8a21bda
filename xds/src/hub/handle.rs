//! The part of an open stream that the rest of the server can reach.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::connection::Connection;
use crate::admission::{Dismissal, Turns};
use crate::model::{Target, World};
use crate::status::ProxyStatus;
use crate::stream::{Stream, report};
use crate::time::{Micros, unix_ms};
use crate::wire::Node;

pub struct StreamHandle {
    pub stream: Mutex<Stream>,
    pub turns: Turns,
    pub connection: Arc<Connection>,
    /// Identifies the stream among those of all replicas.
    pub random_id: u64,
    /// The [process key](crate::process), set by the first request.
    pub process: AtomicU64,
    /// The revision of the wave whose version the proxy reconnected with, or 0.
    pub resumed_wave: AtomicU64,
    /// The stream's index in the roster, or 0.
    pub roster_index: AtomicU64,
    pub opened: Micros,
    /// `opened` in Unix milliseconds.
    pub connected_ms: u64,
    /// The region whose replicas the proxy prefers.
    pub home: Option<Box<str>>,
    dismissal: OnceLock<Dismissal>,
}

impl StreamHandle {
    pub fn new(stream: Stream, connection: Arc<Connection>, home: Option<Box<str>>) -> Self {
        StreamHandle {
            opened: stream.opened,
            stream: Mutex::new(stream),
            turns: Turns::default(),
            connection,
            random_id: fastrand::u64(..),
            process: 0.into(),
            resumed_wave: 0.into(),
            roster_index: 0.into(),
            connected_ms: unix_ms(),
            home,
            dismissal: OnceLock::new(),
        }
    }

    pub fn process(&self) -> u64 {
        self.process.load(Relaxed)
    }

    /// What the stream's process should hold.
    pub fn target(&self, world: &World, node: &Node) -> Option<Target> {
        world.target_of(node, self.process(), self.resumed_wave.load(Relaxed))
    }

    /// `stream` is this handle's, which the caller has locked.
    pub fn status(
        &self,
        stream: &Stream,
        node: &Node,
        target: Option<&Target>,
        now: Micros,
    ) -> ProxyStatus {
        ProxyStatus {
            process: self.process(),
            address: self.connection.address.to_string(),
            connected_ms: self.connected_ms,
            certificate_expires_ms: self.connection.certificate_expires_ms(),
            ..report::status(stream, node, target, now)
        }
    }

    pub fn dismiss(&self, why: Dismissal) {
        self.dismissal.get_or_init(|| why);
        self.turns.waker.wake();
    }

    pub fn dismissal(&self) -> Option<Dismissal> {
        self.dismissal.get().copied()
    }
}
