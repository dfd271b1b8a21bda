//! One xDS stream as a state machine: requests, targets and time go in, responses come out.
//!
//! A change is made before anything is broken:
//!
//! 1. clusters go out, the removed ones still among them, with the endpoints and secrets that they warm on;
//! 2. once the clusters are accepted, listeners and routes follow;
//! 3. once those are accepted and nothing can use a removed resource, it goes (`retire`).
//!
//! Whatever a delivered resource names is sent again behind it (`resend`).
//!
//! The stream works toward one version at a time, its `goal`, and then skips to the latest.

mod fallback;
mod goal;
mod placeholder;
mod report;
mod resend;
mod resume;
mod retire;
mod subscribe;
#[cfg(test)]
mod tests;
mod watch;

use std::sync::Arc;

use bytes::Bytes;
use chancery_proto::Kind;

use self::fallback::Start;
pub use self::report::ResourceReport;
use self::resend::Reminder;
use self::resume::{Claim, emptied_at};
use self::watch::Channel;
use crate::admission::Lane;
use crate::cache::Shared;
use crate::model::{Position, Step, Target, step};
use crate::names::{Names, fingerprint};
use crate::time::{Micros, Now, SECOND};
use crate::version::Version;
use crate::wire::{Malformed, Mode, Node, Request};

const MAX_NAMES: usize = 200_000;
const MAX_NAME_BYTES: usize = 32 << 20;
const MAX_UNKNOWN_TYPES: usize = 16;

/// Why a stream is ended.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum StreamError {
    #[error(transparent)]
    Malformed(#[from] Malformed),
    #[error("the first request must carry a node with an id or a cluster")]
    NoNode,
    #[error("a request on the aggregated service must name its type_url")]
    NoType,
    #[error("this service delivers only {}", .0.type_url())]
    WrongType(Kind),
    #[error(
        "more than {MAX_UNKNOWN_TYPES} resource types were requested that this server does not deliver"
    )]
    UnknownTypes,
    #[error("a stream may subscribe to at most {MAX_NAMES} names of {} MiB in all", MAX_NAME_BYTES >> 20)]
    TooManyNames,
    #[error("this replica cannot reach a leader and is behind what the proxy holds; try another")]
    Behind,
}

/// How current the replica was when it took the stream.
#[derive(Clone, Copy, Debug)]
pub struct Standing {
    pub position: Position,
    /// A leader confirmed that nothing later had been committed.
    pub confirmed: bool,
}

impl Standing {
    /// Whether serving a proxy that holds `version` could take it backwards.
    pub fn is_behind(self, version: &Version) -> bool {
        version.position > self.position && !self.confirmed
    }
}

pub struct Context<'a> {
    pub shared: &'a Shared,
    pub now: Now,
    pub retire_after: Micros,
}

/// The oldest commit that a response delivers.
#[derive(Clone, Copy, Debug)]
pub struct Cause {
    pub lane: Lane,
    pub at: Micros,
}

pub struct Response {
    pub kind: Kind,
    pub frame: Bytes,
    pub cause: Option<Cause>,
}

/// What a request turned out to be, for metrics and logs.
pub enum Heard {
    Nothing,
    Accepted(Kind, Option<Cause>),
    Rejected(Kind, String),
    UnknownType(String),
}

pub struct Stream {
    mode: Mode,
    /// The one kind of a per-type service; `None` on ADS.
    only: Option<Kind>,
    standing: Standing,
    opened: Micros,
    node: Option<Arc<Node>>,
    /// In delivery order.
    channels: Vec<Channel>,
    unknown_types: Vec<u64>,

    latest: Option<Target>,
    /// `latest` has changed since the channels were last pointed at it.
    retargeted: bool,
    goal: Option<Target>,
    /// The full lane has let this stream move on, to deliver a commit of that time.
    granted: Option<Micros>,
    /// How many goals in a row were left before their routes went out.
    deferrals: u8,
    /// Caches `routes_need_rejected_clusters` for this goal and this answer from the proxy.
    blocked: Option<bool>,
    accepted_version: Option<u64>,
    start: Start,
    /// The revision of the last version whose rejection has been handed on.
    reported_revision: u64,

    /// The proxy has listeners or routes that carry traffic, so the order of delivery matters.
    warm: bool,
    /// It came with configuration from an earlier stream.
    resumed: bool,
    last_route_activity: Micros,
    listeners_replaced_at: Option<Micros>,
    /// When retiring resources should next be looked at.
    sweep_at: Option<Micros>,
    reminder: Option<Reminder>,
}

impl Stream {
    pub fn new(mode: Mode, only: Option<Kind>, standing: Standing, opened: Micros) -> Stream {
        Stream {
            mode,
            only,
            standing,
            opened,
            node: None,
            channels: Vec::new(),
            unknown_types: Vec::new(),
            latest: None,
            retargeted: false,
            goal: None,
            granted: None,
            deferrals: 0,
            blocked: None,
            accepted_version: None,
            start: Start::default(),
            reported_revision: 0,
            warm: false,
            resumed: false,
            last_route_activity: opened,
            listeners_replaced_at: None,
            sweep_at: None,
            reminder: None,
        }
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    pub fn is_aggregated(&self) -> bool {
        self.only.is_none()
    }

    /// How many it has asked for.
    pub fn types(&self) -> usize {
        self.channels.len()
    }

    pub fn is_resumed(&self) -> bool {
        self.resumed
    }

    pub fn opened(&self) -> Micros {
        self.opened
    }

    pub fn node(&self) -> Option<&Arc<Node>> {
        self.node.as_ref()
    }

    pub fn goal(&self) -> Option<&Target> {
        self.goal.as_ref()
    }

    /// Takes one request. The caller should hand over all that have arrived before it polls.
    pub fn receive(&mut self, message: &[u8], cx: &Context<'_>) -> Result<Heard, StreamError> {
        let request = Request::parse(self.mode, message)?;
        if self.node.is_none() {
            let node = Node::parse(request.node.ok_or(StreamError::NoNode)?)?;
            if node.id.is_empty() && node.cluster.is_empty() {
                return Err(StreamError::NoNode);
            }
            self.node = Some(Arc::new(node));
        }
        let kind = match (self.only, Kind::from_type_url(request.type_url)) {
            (Some(only), named) if named == Some(only) || request.type_url.is_empty() => only,
            (Some(only), _) => return Err(StreamError::WrongType(only)),
            (None, Some(kind)) => kind,
            (None, None) => return self.unknown_type(request.type_url),
        };
        if request.names.count.max(request.unsubscribe.count).max(request.claim_count()) > MAX_NAMES
        {
            return Err(StreamError::TooManyNames);
        }

        let index = match self.channels.binary_search_by_key(&kind, |channel| channel.kind) {
            Ok(index) => index,
            Err(index) => {
                let channel = self.open_channel(kind, &request, cx)?;
                self.channels.reserve_exact(1);
                self.channels.insert(index, channel);
                index
            }
        };
        let channel = &mut self.channels[index];
        let reply = channel.settle(&request);
        if channel.subscribe(self.mode, &request, cx.shared)? {
            self.check_limits()?;
            self.look_at_retiring(cx.now.at);
        }

        let Some(reply) = reply else { return Ok(Heard::Nothing) };
        if step(kind) != Step::Leaves {
            self.blocked = None;
            self.look_at_retiring(cx.now.at);
        }
        if step(kind) == Step::Routes && reply.changed_something {
            self.warm = true;
            self.last_route_activity = cx.now.at;
        }
        Ok(reply
            .error
            .map_or(Heard::Accepted(kind, reply.cause), |error| Heard::Rejected(kind, error)))
    }

    fn open_channel(
        &mut self,
        kind: Kind,
        request: &Request<'_>,
        cx: &Context<'_>,
    ) -> Result<Channel, StreamError> {
        let claim = Claim::read(self.mode, request, self.standing)?;
        self.resumed |= claim.is_some();
        if step(kind) == Step::Routes {
            self.last_route_activity = cx.now.at;
        }
        if matches!(kind, Kind::Secret | Kind::Extension) && self.lacks_clusters() {
            self.reminder = Some(Reminder::first(cx.now.at));
        }
        Ok(Channel::new(kind, claim))
    }

    /// One type that we do not serve must not cost a proxy its whole aggregated stream.
    fn unknown_type(&mut self, type_url: &str) -> Result<Heard, StreamError> {
        if type_url.is_empty() {
            return Err(StreamError::NoType);
        }
        let id = fingerprint(type_url.as_bytes());
        if self.unknown_types.contains(&id) {
            return Ok(Heard::Nothing);
        }
        if self.unknown_types.len() == MAX_UNKNOWN_TYPES {
            return Err(StreamError::UnknownTypes);
        }
        self.unknown_types.push(id);
        Ok(Heard::UnknownType(type_url[..type_url.floor_char_boundary(256)].to_owned()))
    }

    fn check_limits(&self) -> Result<(), StreamError> {
        let exceeds = |names: fn(&Channel) -> &Names| {
            let sets = || self.channels.iter().map(names);
            sets().map(Names::len).sum::<usize>() > MAX_NAMES
                || sets().map(Names::bytes).sum::<usize>() > MAX_NAME_BYTES
        };
        if exceeds(|channel| &channel.subscription.names) || exceeds(|channel| &channel.owed.names)
        {
            return Err(StreamError::TooManyNames);
        }
        Ok(())
    }

    /// Appends whatever may be sent now. Call it only when the transport can take more.
    pub fn poll(&mut self, cx: &Context<'_>, out: &mut Vec<Response>) {
        self.fall_back(cx.now.at);
        self.follow(cx);
        if self.goal.is_none() {
            return;
        }
        self.keep_unknown_clusters(cx);
        let swept = self.sweep(cx).is_some();
        self.advance(cx, out);
        // Having sent the routes, or found nothing to send, may be what the next step was waiting for.
        if self.follow(cx) | self.sweep_again(cx, swept) {
            self.advance(cx, out);
        }
        self.note_accepted_version();
    }

    /// Whether an endpoint change could not be sent now, because the last one is unanswered.
    pub fn awaits_endpoints_answer(&self) -> bool {
        self.channel(Kind::Endpoints).is_some_and(Channel::is_in_flight)
    }

    /// When to poll again even if nothing happens.
    pub fn deadline(&self, now: Micros) -> Option<Micros> {
        self.goal.as_ref()?;
        let patience = self.awaits_clusters(now).then(|| self.patience_ends());
        self.channels
            .iter()
            .flat_map(Channel::deadlines)
            .chain([
                self.sweep_at,
                patience,
                self.awaits_assignments(),
                self.reminder.map(|reminder| reminder.at),
            ])
            .flatten()
            .min()
    }

    fn advance(&mut self, cx: &Context<'_>, out: &mut Vec<Response>) {
        if self.gave_up_on_clusters(cx.now.at)
            && let Some(endpoints) = self.channel_mut(Kind::Endpoints)
        {
            endpoints.answer_unknown_names();
        }
        self.remind(cx.now.at);
        // Routes never overtake the listeners that name them, or their version would say that they came after.
        let (mut held_up, mut passed) = (false, Vec::new());
        for index in 0..self.channels.len() {
            let kind = self.channels[index].kind;
            self.recall_for_retiring_clusters(index, cx);
            let open = step(kind) != Step::Routes
                || self.channels[index].is_idle()
                || (!held_up && self.routes_may_go(cx.now.at));
            if !open && kind == Kind::Extension {
                self.send_filters_of_clusters(index, cx, out);
            }
            let Some(goal) = &self.goal else { return };
            let channel = &mut self.channels[index];
            let replaces = !channel.accepted.is_empty();
            let sent = if open { channel.advance(self.mode, goal, cx, out) } else { None };
            channel.beat(self.mode, goal, cx, out);
            held_up |= step(kind) == Step::Routes && !channel.is_idle();

            let Some(sent) = sent else { continue };
            if self.mode == Mode::Delta && step(kind) == Step::Routes && channel.base.is_empty() {
                let first = &mut self.channels[0];
                let stamped = first.kind == Kind::Cluster
                    && first.is_idle()
                    && first.owe_stamp(emptied_at(&goal.snapshot));
                passed.extend(stamped.then_some(0));
            }
            passed.extend(self.owe_named(index, &sent.named, cx.now.at));
            if kind == Kind::Listener && replaces {
                self.listeners_replaced_at = Some(cx.now.at);
            }
        }
        // These are unchanged since their turn, so what they name in turn has its subscriptions already.
        let Some(goal) = &self.goal else { return };
        for index in passed {
            self.channels[index].advance(self.mode, goal, cx, out);
        }
    }

    fn routes_may_go(&mut self, now: Micros) -> bool {
        if !self.warm && !self.resumed {
            return true;
        }
        match self.channel(Kind::Cluster) {
            None => !self.awaits_clusters(now),
            Some(clusters) => {
                clusters.is_idle()
                    && !clusters.is_in_flight()
                    && !self.routes_need_rejected_clusters()
            }
        }
    }

    /// Routes to a cluster that the proxy refused would fail every request. Other routes may pass.
    fn routes_need_rejected_clusters(&mut self) -> bool {
        let (Some(clusters), Some(goal)) = (self.channel(Kind::Cluster), &self.goal) else {
            return false;
        };
        // A proxy that has never accepted a cluster has no traffic to protect, and should start with what it can.
        if clusters.rejection.is_none() || clusters.accepted.is_empty() {
            return false;
        }
        let blocked = self.blocked.unwrap_or_else(|| {
            let kinds = Kind::ALL.into_iter().filter(|kind| step(*kind) == Step::Routes);
            kinds
                .flat_map(|kind| goal.snapshot.table(kind).entries())
                .flat_map(|entry| entry.content.references_to(Kind::Cluster))
                .any(|name| clusters.base.contains(name) && !clusters.accepted.contains(name))
        });
        *self.blocked.insert(blocked)
    }

    /// An Envoy that reconnects while a cluster warms asks for clusters last. Other clients may never ask.
    fn awaits_clusters(&self, now: Micros) -> bool {
        self.lacks_clusters() && now < self.patience_ends()
    }

    fn gave_up_on_clusters(&self, now: Micros) -> bool {
        self.lacks_clusters() && self.is_envoy() && now >= self.patience_ends()
    }

    fn lacks_clusters(&self) -> bool {
        self.resumed && self.only.is_none() && self.channel(Kind::Cluster).is_none()
    }

    fn patience_ends(&self) -> Micros {
        self.opened + if self.is_envoy() { 15 * SECOND } else { SECOND }
    }

    fn is_envoy(&self) -> bool {
        self.node.as_ref().is_some_and(|node| node.is_envoy())
    }

    fn channel(&self, kind: Kind) -> Option<&Channel> {
        self.channels.iter().find(|channel| channel.kind == kind)
    }

    fn channel_mut(&mut self, kind: Kind) -> Option<&mut Channel> {
        self.channels.iter_mut().find(|channel| channel.kind == kind)
    }
}
