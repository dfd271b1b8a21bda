//! What the streams of one connection share: which process it stands for, and whether that still answers.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use futures_util::task::AtomicWaker;

use crate::time::Micros;

pub struct Line {
    pub mark: u64,
    /// Wakes the connection to send a ping.
    pub waker: AtomicWaker,
    /// An aggregated stream goes by `mark`. A second one is another process, behind a proxy that pools connections.
    pub is_taken: AtomicBool,
    /// It was given up for not answering.
    pub is_dead: AtomicBool,
    answered: AtomicU64,
    /// Zero while no ping is due or unanswered.
    asked: AtomicU64,
}

impl Line {
    pub fn new(now: Micros) -> Line {
        let (waker, is_taken, is_dead, asked) = Default::default();
        Line { mark: fastrand::u64(..), waker, is_taken, is_dead, answered: now.into(), asked }
    }

    /// Has a ping sent unless one is under way, and says since when that is.
    pub fn ask(&self, now: Micros) -> Micros {
        self.asked.compare_exchange(0, now, Relaxed, Relaxed).err().unwrap_or_else(|| {
            self.waker.wake();
            now
        })
    }

    pub fn is_asked(&self) -> bool {
        self.asked.load(Relaxed) != 0
    }

    pub fn note_answer(&self, now: Micros) {
        self.answered.store(now, Relaxed);
        self.asked.store(0, Relaxed);
    }

    /// When it last answered a ping, or else when it connected.
    pub fn answered(&self) -> Micros {
        self.answered.load(Relaxed)
    }
}
