//! A replica with one stream, on virtual time.

use chancery_proto::Kind;

use super::client::Received;
use super::history::{History, RETIRE_AFTER_MS};
use crate::admission::Lane;
use crate::model::World;
use crate::response::Caches;
use crate::status::Verdict;
use crate::stream::{Freshness, RequestOutcome, Stream, StreamError, report};
use crate::time::{MILLISECOND, Micros, Now};
use crate::watch::{Context, Response};
use crate::wire::{Mode, Node};

pub struct Replica {
    pub history: History,
    pub stream: Stream,
    pub now: Micros,
    caches: Caches,
    /// The revision at which a replica without a leader is stuck.
    stuck_at: Option<usize>,
}

impl Replica {
    pub fn new(mode: Mode) -> Replica {
        let history = History::new();
        let freshness = Freshness { position: history.latest().position(), confirmed: true };
        let stream = Stream::new(mode, None, freshness, 1);
        Replica { history, stream, now: 1, caches: Caches::default(), stuck_at: None }
    }

    pub fn world(&self) -> &World {
        self.stuck_at.map_or(self.history.latest(), |revision| &self.history.worlds[revision])
    }

    pub fn connect(&mut self, only: Option<Kind>, stuck_at: Option<usize>) {
        self.stuck_at = stuck_at;
        let freshness =
            Freshness { position: self.world().position(), confirmed: stuck_at.is_none() };
        self.stream = Stream::new(self.stream.mode, only, freshness, self.now);
        self.turn(None);
    }

    pub fn turn(&mut self, lane: Option<Lane>) {
        self.stream.retarget(self.world().target(&Node::named("n1", "web")));
        lane.into_iter().for_each(|lane| self.stream.admit(lane, self.now));
    }

    fn with_context<T>(&mut self, act: impl FnOnce(&mut Stream, &Context<'_>) -> T) -> T {
        let now = Now { at: self.now, steady_ms: self.now / MILLISECOND };
        let retire_after = RETIRE_AFTER_MS * MILLISECOND;
        act(&mut self.stream, &Context { caches: &self.caches, now, retire_after })
    }

    pub fn receive(&mut self, request: &[u8]) -> Result<RequestOutcome, StreamError> {
        self.with_context(|stream, cx| stream.receive(request, cx))
    }

    pub fn poll_frames(&mut self) -> Vec<Response> {
        let mut out = Vec::new();
        self.with_context(|stream, cx| stream.poll(cx, &mut out));
        let deadline = self.stream.deadline(self.now);
        assert!(deadline.is_none_or(|at| at > self.now), "the driver would spin");
        out
    }

    pub fn poll(&mut self) -> Vec<Received> {
        let mode = self.stream.mode;
        self.poll_frames().iter().map(|response| Received::decode(mode, &response.frame)).collect()
    }

    /// Polls only at the deadlines that the stream asks for, as the driver does.
    pub fn sleep(&mut self, duration: Micros) -> Vec<Received> {
        let (end, mut received) = (self.now + duration, Vec::new());
        while let Some(at) = self.stream.deadline(self.now).filter(|at| *at <= end) {
            self.now = at.max(self.now);
            received.extend(self.poll());
        }
        self.now = end;
        received
    }

    pub fn verdict(&self) -> Option<Verdict> {
        self.verdict_on(self.world().revision)
    }

    pub fn verdict_on(&self, revision: u64) -> Option<Verdict> {
        let target = self.world().target(&Node::named("n1", "web"))?;
        Some(report::verdict(&self.stream, &target, revision, self.now))
    }
}

/// How many seeds a randomised test runs.
pub fn seed_count(default: u64) -> u64 {
    std::env::var("CHANCERY_MODEL_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}
