//! The inputs and outputs of a stream: requests, targets and turns go in, and responses come out in a safe order.

use std::sync::Arc;

use chancery_proto::Kind;

use super::error::{MAX_NAME_BYTES, MAX_NAMES, MAX_UNKNOWN_TYPES, StreamError};
use super::freshness::read_claim;
use super::state::{Reminder, Stream};
use super::{fallback, goal, resend, retire, unknown_clusters};
use crate::admission::Lane;
use crate::model::{Step, Target, step};
use crate::names::{Names, fingerprint};
use crate::time::Micros;
use crate::watch::{Cause, Channel, Context, Response, emptied_at, send, subscribe};
use crate::wire::methods::Mode;
use crate::wire::{Node, Request};

/// What a request turned out to be, for metrics and logs.
pub enum Heard {
    Nothing,
    Accepted(Kind, Option<Cause>),
    Rejected(Kind, String),
    UnknownType(String),
}

impl Stream {
    /// Says what the proxy should hold now. With no snapshot for it, it keeps what it was last given.
    pub fn retarget(&mut self, target: Option<Target>) {
        if target.is_some() {
            self.latest = target;
            self.retargeted = true;
        }
    }

    /// Tells the stream that its turn has come in `lane`, for a commit made at `at`. Call it after `retarget`.
    pub fn admit(&mut self, lane: Lane, at: Micros) {
        match lane {
            Lane::Full => _ = self.granted.get_or_insert(at),
            Lane::Partial => {
                for channel in
                    self.channels.iter_mut().filter(|channel| step(channel.kind) == Step::Leaves)
                {
                    channel.cause.get_or_insert(Cause { lane, at });
                }
            }
        }
    }

    /// Takes one request. The caller should hand over all that have arrived before it polls.
    pub fn receive(&mut self, message: &[u8], cx: &Context<'_>) -> Result<Heard, StreamError> {
        let request = Request::parse(self.mode, message)?;
        if self.node.is_none() {
            self.node = Some(Arc::new(parse_node(request.node)?));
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
        if subscribe(channel, self.mode, &request, cx.shared)? {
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
        let claim = read_claim(self.mode, request, self.standing)?;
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
        fallback::fall_back(self, cx.now.at);
        goal::follow(self, cx);
        if self.goal.is_none() {
            return;
        }
        unknown_clusters::keep_unknown_clusters(self, cx);
        let swept = retire::sweep(self, cx).is_some();
        self.advance(cx, out);
        // Having sent the routes, or found nothing to send, may be what the next step was waiting for.
        if goal::follow(self, cx) | retire::sweep_again(self, cx, swept) {
            self.advance(cx, out);
        }
        fallback::note_accepted_version(self);
    }

    /// When to poll again even if nothing happens.
    pub fn deadline(&self, now: Micros) -> Option<Micros> {
        self.goal.as_ref()?;
        let patience = self.awaits_clusters(now).then(|| self.patience_ends());
        self.channels
            .iter()
            .flat_map(send::deadlines)
            .chain([
                self.sweep_at,
                patience,
                unknown_clusters::awaits_assignments(self),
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
        resend::remind(self, cx.now.at);
        // Routes never overtake the listeners that name them, or their version would say that they came after.
        let (mut held_up, mut passed) = (false, Vec::new());
        for index in 0..self.channels.len() {
            let kind = self.channels[index].kind;
            retire::recall_for_retiring_clusters(self, index, cx);
            let open = step(kind) != Step::Routes
                || self.channels[index].is_idle()
                || (!held_up && self.routes_may_go(cx.now.at));
            if !open && kind == Kind::Extension {
                resend::send_filters_of_clusters(self, index, cx, out);
            }
            let Some(goal) = &self.goal else { return };
            let channel = &mut self.channels[index];
            let replaces = !channel.accepted.is_empty();
            let sent = if open { send::advance(channel, self.mode, goal, cx, out) } else { None };
            send::beat(channel, self.mode, goal, cx, out);
            held_up |= step(kind) == Step::Routes && !channel.is_idle();

            let Some(sent) = sent else { continue };
            if self.mode == Mode::Delta && step(kind) == Step::Routes && channel.base.is_empty() {
                let first = &mut self.channels[0];
                let stamped = first.kind == Kind::Cluster
                    && first.is_idle()
                    && first.owe_stamp(emptied_at(&goal.snapshot));
                passed.extend(stamped.then_some(0));
            }
            passed.extend(resend::owe_named(self, index, &sent.named, cx.now.at));
            if kind == Kind::Listener && replaces {
                self.listeners_replaced_at = Some(cx.now.at);
            }
        }
        // These are unchanged since their turn, so what they name in turn has its subscriptions already.
        let Some(goal) = &self.goal else { return };
        for index in passed {
            send::advance(&mut self.channels[index], self.mode, goal, cx, out);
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
}

/// Reads the node of a stream's first request.
pub fn parse_node(bytes: Option<&[u8]>) -> Result<Node, StreamError> {
    let node = Node::parse(bytes.ok_or(StreamError::NoNode)?)?;
    if node.id.is_empty() && node.cluster.is_empty() {
        return Err(StreamError::NoNode);
    }
    Ok(node)
}
