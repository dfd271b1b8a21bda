//! Drives one discovery stream: bytes and turns in, frames out.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use chancery_net::Stage;
use futures_util::future::{Either, select};
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::time::Sleep;
use tonic::{Code, Status};

use super::framing::Framer;
use super::{Client, HOME_HEADER, MAX_HOME_BYTES, Server, identify};
use crate::access;
use crate::admission::Lane;
use crate::gate::Refusal;
use crate::hub::{Dismissal, Hub, Link, Seat};
use crate::stream::{self, Heard, Stream, StreamError};
use crate::time::{Micros, micros};
use crate::wire::methods::Method;

/// After this much a stream is sent nothing more until `h2` confirms that the client is reading.
const UNCONFIRMED_BYTES: usize = 32 << 10;
/// How much of one client's input is read before other connections get a turn.
const CHUNKS_A_POLL: usize = 64;

/// Whether the client should be made to reconnect. Behind one load-balancer address, Envoy would otherwise retry
/// on the same connection, and so on the same replica.
#[derive(PartialEq)]
pub enum Afterwards {
    KeepConnection,
    CloseConnection,
}

/// Not `async`, or the request's headers would be part of the stream's state for all its life.
pub fn serve<'a>(
    server: &'a Server,
    method: Method,
    client: &'a Client,
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> impl Future<Output = Afterwards> + 'a {
    let home = request.headers().get(HOME_HEADER).filter(|home| home.len() <= MAX_HOME_BYTES);
    let home = home.and_then(|home| str::from_utf8(home.as_bytes()).ok()).map(Box::from);
    run(server, method, client, home, request.into_body(), respond)
}

async fn run(
    server: &Server,
    method: Method,
    client: &Client,
    home: Option<Box<str>>,
    body: RecvStream,
    mut respond: SendResponse<Bytes>,
) -> Afterwards {
    let admitted = match select(server.gate.admit(), poll_fn(|cx| respond.poll_reset(cx))).await {
        Either::Left((admitted, _)) => admitted,
        Either::Right(_) => return Afterwards::KeepConnection,
    };
    let mut call = match admitted {
        Ok((seat, standing)) => {
            let Ok(send) = respond.send_response(grpc_response(HeaderMap::new()), false) else {
                return Afterwards::KeepConnection;
            };
            let now = seat.hub().clock.at();
            let link = Link::new(
                Stream::new(method.mode, method.only, standing, now),
                client.address,
                client.line.clone(),
                home,
                now,
                client.identity.as_ref().map(|it| it.expires),
            );
            Call::new(seat, link, body, send)
        }
        Err(refusal) => {
            let code = if refusal == Refusal::Stopping {
                Code::Unavailable
            } else {
                Code::ResourceExhausted
            };
            let _ = respond.send_response(
                grpc_response(trailers(&Status::new(code, refusal.to_string()))),
                true,
            );
            return Afterwards::CloseConnection;
        }
    };
    let Some(status) = poll_fn(|cx| call.poll(server, client, cx)).await else {
        return Afterwards::KeepConnection;
    };
    let _ = call.send.send_trailers(trailers(&status));
    if status.code() == Code::Unavailable {
        return Afterwards::CloseConnection;
    }
    let hub = call.seat.hub();
    if status.code() != Code::Ok && hub.may_log(hub.clock.at()) {
        tracing::warn!(address = %client.address, reason = status.message(), "ended an xDS stream");
    }
    Afterwards::KeepConnection
}

pub(super) fn grpc_response(mut headers: HeaderMap) -> Response<()> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let mut response = Response::new(());
    *response.headers_mut() = headers;
    response
}

/// Envoy logs the message as it is sent, so only what must be is escaped. tonic would escape spaces too.
pub(super) fn trailers(status: &Status) -> HeaderMap {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let mut trailers = HeaderMap::new();
    trailers.insert(Status::GRPC_STATUS, i32::from(status.code()).into());
    let message = utf8_percent_encode(status.message().trim(), ESCAPED).to_string();
    trailers.extend(message.try_into().ok().map(|message| (Status::GRPC_MESSAGE, message)));
    trailers
}

impl From<StreamError> for Status {
    fn from(error: StreamError) -> Status {
        let code = match error {
            StreamError::Behind => Code::Unavailable,
            StreamError::TooManyNames => Code::ResourceExhausted,
            _ => Code::InvalidArgument,
        };
        Status::new(code, error.to_string())
    }
}

struct Call {
    seat: Seat,
    link: Arc<Link>,
    id: u64,
    named: bool,
    /// Its connection stands for its process.
    has_line: bool,
    body: RecvStream,
    send: SendStream<Bytes>,
    framer: Framer,
    unconfirmed: usize,
    /// Since when a request is awaited: the first, or the rest of a later one.
    awaited: Option<Micros>,
    timer: Option<(Micros, Pin<Box<Sleep>>)>,
}

/// How a stream ends: with a status to send, or with `None` if the client is gone.
type End = Option<Status>;

impl Call {
    fn new(seat: Seat, link: Link, body: RecvStream, send: SendStream<Bytes>) -> Call {
        let link = Arc::new(link);
        let id = seat.hub().add(&link);
        if seat.hub().stopping.is_cancelled() {
            link.dismiss(Dismissal::Stopping);
        }
        Call {
            seat,
            link,
            id,
            named: false,
            has_line: false,
            body,
            send,
            framer: Framer::default(),
            unconfirmed: 0,
            awaited: None,
            timer: None,
        }
    }

    fn poll(&mut self, server: &Server, client: &Client, task: &mut Context<'_>) -> Poll<End> {
        self.link.waker.register(task.waker());
        if let Some(why) = self.link.dismissal() {
            self.seat.hub().metrics.dismissed.with_label_values(&[why.label()]).inc();
            return Poll::Ready(Some(Status::unavailable(why.to_string())));
        }
        match self.step(server, client, task) {
            Ok(deadline) => {
                self.wake_at(deadline, task);
                Poll::Pending
            }
            Err(end) => Poll::Ready(end),
        }
    }

    /// Returns when to come back.
    fn step(
        &mut self,
        server: &Server,
        client: &Client,
        task: &mut Context<'_>,
    ) -> Result<Option<Micros>, End> {
        let Call { seat, link, body, send, framer, unconfirmed, awaited, has_line, .. } = self;
        let hub = seat.hub();
        let cx = hub.context();
        let mut stream = link.stream.lock();

        let (was_resumed, mut is_in_wave) = (stream.is_resumed(), false);
        let finished = read(body, task, |chunk| {
            framer.feed(chunk, &hub.buffered, |message| {
                let (is_first, types) = (stream.node().is_none(), stream.types());
                let heard = stream.receive(message, &cx)?;
                if let Some(node) = stream.node().filter(|_| is_first) {
                    *has_line = identify::assign(link, &stream, node);
                }
                // Only the first request of a type says what the proxy came with.
                is_in_wave |=
                    stream.types() > types && identify::shows_wave(hub, link, &stream, message);
                record(heard, &stream, hub, cx.now.at);
                *awaited = None;
                Ok(())
            })
        })?;
        let overdue = (stream.node().is_none() || !framer.is_between_messages())
            .then(|| *awaited.get_or_insert(cx.now.at) + micros(server.port.idle()));
        if overdue.is_some_and(|at| at <= cx.now.at) {
            server.port.count_timeout(Stage::Request);
            return Err(Some(Status::deadline_exceeded("a whole request did not arrive in time")));
        }

        // Turns are taken even by a stream that cannot send, so that a slow client holds up no lane.
        let turns = link.take_turns(hub);
        let is_news = !self.named || is_in_wave || stream.is_resumed() != was_resumed;
        if let Some(node) = stream.node().filter(|_| is_news || turns != [None; 2]) {
            if !std::mem::replace(&mut self.named, true) {
                hub.name(self.id, link, node);
            }
            let target = link.target(&hub.world(), node);
            if let Err(denied) = access::check(client.identity.as_deref(), node, target.as_ref()) {
                hub.metrics.denied.inc();
                return Err(Some(Status::permission_denied(denied.to_string())));
            }
            if is_news {
                hub.enrol(link, &stream);
            }
            stream.retarget(target);
            if is_in_wave {
                stream.admit(Lane::Full, cx.now.at);
            }
            for (lane, committed) in Lane::ALL.into_iter().zip(turns) {
                committed.into_iter().for_each(|at| stream.admit(lane, at));
            }
        }

        let mut deadline = None;
        if can_send(send, unconfirmed, task)? {
            let mut responses = Vec::new();
            stream.poll(&cx, &mut responses);
            for stream::Response { kind, frame, cause } in responses {
                hub.metrics.sent(kind, frame.len(), cause, cx.now.at);
                *unconfirmed += frame.len();
                send.send_data(frame, false).map_err(|_| None)?;
            }
            if let Some(rejected) = stream.take_rejection() {
                hub.queue_rejection(rejected);
            }
            deadline = stream.deadline(cx.now.at);
        }
        link.rest(stream.awaits_endpoints_answer());
        match finished {
            false => Ok(deadline.into_iter().chain(overdue).min()),
            true if framer.is_between_messages() => Err(Some(Status::ok(""))),
            true => Err(Some(Status::invalid_argument(
                "the request body ended in the middle of a message",
            ))),
        }
    }

    fn wake_at(&mut self, deadline: Option<Micros>, task: &mut Context<'_>) {
        let Some(at) = deadline else {
            self.timer = None;
            return;
        };
        if self.timer.as_ref().is_none_or(|(set, _)| *set != at) {
            self.timer =
                Some((at, Box::pin(tokio::time::sleep_until(self.seat.hub().clock.instant(at)))));
        }
        if self.timer.take_if(|(_, sleep)| sleep.as_mut().poll(task).is_ready()).is_some() {
            task.waker().wake_by_ref();
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let hub = self.seat.hub();
        let stream = self.link.stream.lock();
        if self.link.dismissal().is_none() {
            hub.note_departure(&self.link, &stream);
        }
        hub.strike_off(&self.link, &stream);
        if self.has_line {
            self.link.line.is_taken.store(false, Relaxed);
        }
        let node = stream.node().cloned();
        drop(stream);
        hub.remove(self.id, node.as_deref());
        self.link.close(hub);
        self.framer.release(&hub.buffered);
    }
}

/// Hands over what has arrived, and says whether the client has finished sending.
fn read(
    body: &mut RecvStream,
    task: &mut Context<'_>,
    mut each: impl FnMut(&[u8]) -> Result<(), Status>,
) -> Result<bool, End> {
    for _ in 0..CHUNKS_A_POLL {
        let chunk = match body.poll_data(task) {
            Poll::Pending => return Ok(false),
            Poll::Ready(None) => return Ok(true),
            Poll::Ready(Some(chunk)) => chunk.map_err(|_| None)?,
        };
        body.flow_control().release_capacity(chunk.len()).map_err(|_| None)?;
        each(&chunk)?;
    }
    task.waker().wake_by_ref();
    Ok(false)
}

/// `h2` would buffer without limit. It grants capacity only once what was sent before has nearly all left.
fn can_send(
    send: &mut SendStream<Bytes>,
    unconfirmed: &mut usize,
    task: &mut Context<'_>,
) -> Result<bool, End> {
    if *unconfirmed < UNCONFIRMED_BYTES {
        return Ok(true);
    }
    send.reserve_capacity(1);
    while send.capacity() == 0 {
        match send.poll_capacity(task) {
            Poll::Pending => return Ok(false),
            Poll::Ready(Some(Ok(_))) => {}
            Poll::Ready(_) => return Err(None),
        }
    }
    send.reserve_capacity(0);
    *unconfirmed = 0;
    Ok(true)
}

fn record(heard: Heard, stream: &Stream, hub: &Hub, now: Micros) {
    let proxy = || stream.node().map_or("", |node| node.id.as_str());
    match heard {
        Heard::Nothing => {}
        Heard::Accepted(kind, cause) => hub.metrics.accepted(kind, cause, now),
        Heard::Rejected(kind, error) => {
            hub.metrics.rejected(kind);
            if hub.may_log(now) {
                tracing::warn!(
                    proxy = proxy(),
                    r#type = kind.label(),
                    error = &*chancery_proto::scrub(&error),
                    "a proxy rejected its configuration"
                );
            }
        }
        Heard::UnknownType(type_url) => {
            if hub.may_log(now) {
                tracing::warn!(
                    proxy = proxy(),
                    type_url,
                    "a proxy asked for a type that is not served"
                );
            }
        }
    }
}
