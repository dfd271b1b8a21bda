//! The inputs and outputs of a stream: requests, targets and turns go in, and responses come out in a safe order.

use std::sync::Arc;

use chancery_proto::Kind;

use super::error::{MAX_NAME_BYTES, MAX_NAMES, MAX_UNKNOWN_TYPES, StreamError};
use super::freshness::read_initial_versions;
use super::state::{ResendTimer, Stream};
use super::{fallback, goal, resend, retire};
use crate::admission::Lane;
use crate::model::{Phase, Target, phase};
use crate::names::{NameSet, fingerprint};
use crate::time::Micros;
use crate::watch::resume::emptied_revision;
use crate::watch::{Context, PushCause, Response, Sender, Watch, deadlines, subscribe};
use crate::wire::{Mode, Node, Request};

/// What a request meant, for metrics and logs.
pub enum RequestOutcome {
    Other,
    Ack(Kind, Option<PushCause>),
    Nack(Kind, String),
    UnknownType(String),
}

impl Stream {
    /// Sets what the proxy should hold. With `None`, the proxy keeps its last target.
    pub fn retarget(&mut self, target: Option<Target>) {
        if target.is_some() {
            self.latest = target;
            self.retargeted = true;
        }
    }

    /// Gives the stream its turn in `lane`, for a commit made at `at`. Call it after `retarget`.
    pub fn admit(&mut self, lane: Lane, at: Micros) {
        if lane == Lane::Full {
            self.full_turn.get_or_insert(at);
            return;
        }
        for watch in &mut self.watches {
            if phase(watch.kind) == Phase::Dependencies {
                watch.cause.get_or_insert(PushCause { lane, at });
            }
        }
    }

    /// Applies one request. Pass in all the requests that have arrived before calling `poll`.
    pub fn receive(
        &mut self,
        message: &[u8],
        cx: &Context<'_>,
    ) -> Result<RequestOutcome, StreamError> {
        let request = Request::parse(self.mode, message)?;
        if self.node.is_none() {
            self.node = Some(Arc::new(parse_node(request.node)?));
        }
        let kind = match (self.only_kind, Kind::from_type_url(request.type_url)) {
            (Some(only), None) if request.type_url.is_empty() => only,
            (Some(only), named) if named != Some(only) => return Err(StreamError::WrongType(only)),
            (_, Some(kind)) => kind,
            (_, None) => return self.unknown_type(request.type_url),
        };
        let name_count = request.names.count.max(request.unsubscribe.count);
        if name_count.max(request.initial_versions.count) > MAX_NAMES {
            return Err(StreamError::TooManyNames);
        }

        let index = match self.watches.binary_search_by_key(&kind, |watch| watch.kind) {
            Ok(index) => index,
            Err(index) => {
                let watch = self.open_watch(kind, &request, cx)?;
                self.watches.reserve_exact(1);
                self.watches.insert(index, watch);
                index
            }
        };
        let watch = &mut self.watches[index];
        let answer = watch.apply_answer(&request, cx.now.at);
        if subscribe(watch, self.mode, &request, cx.caches)? {
            self.check_limits()?;
            self.schedule_sweep(cx.now.at);
        }

        let Some(answer) = answer else { return Ok(RequestOutcome::Other) };
        if phase(kind) != Phase::Dependencies {
            self.routes_blocked = None;
            self.schedule_sweep(cx.now.at);
        }
        if phase(kind) == Phase::Routes && answer.changed_something {
            self.warm = true;
            self.last_route_activity = cx.now.at;
        }
        Ok(answer.error.map_or(RequestOutcome::Ack(kind, answer.cause), |error| {
            RequestOutcome::Nack(kind, error)
        }))
    }

    fn open_watch(
        &mut self,
        kind: Kind,
        request: &Request<'_>,
        cx: &Context<'_>,
    ) -> Result<Watch, StreamError> {
        let initial = read_initial_versions(self.mode, request, self.freshness)?;
        self.resumed |= initial.is_some();
        if phase(kind) == Phase::Routes {
            self.last_route_activity = cx.now.at;
        }
        if matches!(kind, Kind::Secret | Kind::Extension) && self.lacks_clusters() {
            self.resend_timer = Some(ResendTimer::first(cx.now.at));
        }
        Ok(Watch::new(kind, initial))
    }

    /// Ignores a type that is not served, so that it does not end the proxy's whole ADS stream.
    fn unknown_type(&mut self, type_url: &str) -> Result<RequestOutcome, StreamError> {
        if type_url.is_empty() {
            return Err(StreamError::NoType);
        }
        let id = fingerprint(type_url.as_bytes());
        if self.unknown_types.contains(&id) {
            return Ok(RequestOutcome::Other);
        }
        if self.unknown_types.len() == MAX_UNKNOWN_TYPES {
            return Err(StreamError::UnknownTypes);
        }
        self.unknown_types.push(id);
        Ok(RequestOutcome::UnknownType(type_url[..type_url.floor_char_boundary(256)].to_owned()))
    }

    fn check_limits(&self) -> Result<(), StreamError> {
        let exceeds = |names: fn(&Watch) -> &NameSet| {
            let sets = || self.watches.iter().map(names);
            sets().map(NameSet::len).sum::<usize>() > MAX_NAMES
                || sets().map(NameSet::bytes).sum::<usize>() > MAX_NAME_BYTES
        };
        if exceeds(|watch| &watch.subscription.names) || exceeds(|watch| &watch.pending.names) {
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
        retire::keep_unknown_clusters(self, cx);
        let swept = retire::sweep(self, cx).is_some();
        self.advance(cx, out);
        // Sending the routes, or finding nothing to send, may have unblocked the next goal or a removal.
        let moved = goal::follow(self, cx);
        if swept {
            self.schedule_sweep(cx.now.at);
        }
        if retire::sweep(self, cx) == Some(true) || moved {
            self.advance(cx, out);
        }
        fallback::note_accepted_version(self);
    }

    /// When to call `poll` again, even if nothing else happens.
    pub fn deadline(&self, now: Micros) -> Option<Micros> {
        self.goal.as_ref()?;
        let timers = [
            self.sweep_at,
            self.awaits_clusters(now).then(|| self.startup_deadline()),
            retire::assignments_deadline(self),
            self.resend_timer.map(|timer| timer.at),
        ];
        self.watches.iter().flat_map(deadlines).chain(timers).flatten().min()
    }

    /// Lets each watch send, in delivery order.
    fn advance(&mut self, cx: &Context<'_>, out: &mut Vec<Response>) {
        // Only a watch of endpoints can hold unknown hosts.
        if self.gave_up_on_clusters(cx.now.at) {
            self.watches.iter_mut().for_each(Watch::answer_unknown_names);
        }
        resend::resend_if_due(self, cx.now.at);
        // Routes never overtake the listeners that refer to them, because their version says that they came after.
        let (mut routes_held, mut second_pass) = (false, Vec::new());
        for index in 0..self.watches.len() {
            let kind = self.watches[index].kind;
            retire::restore_dependencies(self, index, cx);
            let may_send = phase(kind) != Phase::Routes
                || self.watches[index].is_idle()
                || (!routes_held && self.may_send_routes(cx.now.at));
            if !may_send && kind == Kind::Extension {
                resend::send_filters_of_clusters(self, index, cx, out);
            }
            let Some(goal) = &self.goal else { return };
            let watch = &mut self.watches[index];
            let mut sender = Sender { mode: self.mode, goal, cx, out };
            let replaces = !watch.accepted.is_empty();
            let sent = if may_send { sender.advance(watch) } else { None };
            sender.send_heartbeat(watch);
            routes_held |= phase(kind) == Phase::Routes && !watch.is_idle();

            let Some(sent) = sent else { continue };
            if self.mode == Mode::Delta && phase(kind) == Phase::Routes && watch.base.is_empty() {
                let first = &mut self.watches[0];
                let stamped = first.kind == Kind::Cluster
                    && first.is_idle()
                    && first.mark_for_restamp(emptied_revision(&goal.snapshot));
                second_pass.extend(stamped.then_some(0));
            }
            second_pass.extend(resend::resend_references(self, index, &sent.references, cx.now.at));
            if kind == Kind::Listener && replaces {
                self.listeners_replaced_at = Some(cx.now.at);
            }
        }
        // These watches resend only unchanged resources, so what those refer to need not be resent in turn.
        let Some(goal) = &self.goal else { return };
        let mut sender = Sender { mode: self.mode, goal, cx, out };
        for index in second_pass {
            sender.advance(&mut self.watches[index]);
        }
    }

    fn may_send_routes(&mut self, now: Micros) -> bool {
        if !self.warm && !self.resumed {
            return true;
        }
        let Some(clusters) = self.watch(Kind::Cluster) else { return !self.awaits_clusters(now) };
        clusters.is_idle() && !clusters.is_in_flight() && !self.routes_need_rejected_clusters()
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
