//! A gRPC stream straight on `h2`: its headers and trailers, and flow control, so that a client can neither hog its
//! thread nor make the server buffer.

use std::task::{Context, Poll};

use bytes::Bytes;
use h2::server::SendResponse;
use h2::{RecvStream, SendStream};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tonic::{Code, Status};

use crate::admission::Refusal;
use crate::stream::StreamError;

/// After this many bytes, a stream is sent nothing more until `h2` confirms that the client is reading.
const UNCONFIRMED_BYTES: usize = 32 << 10;
/// How much of one client's input is read before other connections get a turn.
const CHUNKS_PER_POLL: usize = 64;

/// Starts the response. Returns `None` if the client is gone.
pub fn accept(respond: &mut SendResponse<Bytes>) -> Option<SendStream<Bytes>> {
    respond.send_response(grpc_response(HeaderMap::new()), false).ok()
}

pub fn refuse(respond: &mut SendResponse<Bytes>, refusal: Refusal) {
    let code =
        if refusal == Refusal::Stopping { Code::Unavailable } else { Code::ResourceExhausted };
    let status = Status::new(code, refusal.to_string());
    let _ = respond.send_response(grpc_response(trailers(&status)), true);
}

fn grpc_response(mut headers: HeaderMap) -> Response<()> {
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let mut response = Response::new(());
    *response.headers_mut() = headers;
    response
}

/// Escapes as little as possible, because Envoy logs the message undecoded. tonic would escape spaces too.
pub fn trailers(status: &Status) -> HeaderMap {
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
            StreamError::Denied => Code::PermissionDenied,
            _ => Code::InvalidArgument,
        };
        Status::new(code, error.to_string())
    }
}

/// How a stream ends: with a status to send, or with `None` if the client is gone.
pub type Exit = Option<Status>;

/// Passes each chunk that has arrived to `each`, and returns whether the client has finished sending.
pub fn read(
    body: &mut RecvStream,
    task: &mut Context<'_>,
    mut each: impl FnMut(&[u8]) -> Result<(), Status>,
) -> Result<bool, Exit> {
    for _ in 0..CHUNKS_PER_POLL {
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

/// Applies backpressure, since `h2` would buffer without limit. It grants capacity only once nearly all earlier data
/// has left.
pub fn can_send(
    send: &mut SendStream<Bytes>,
    unconfirmed: &mut usize,
    task: &mut Context<'_>,
) -> Result<bool, Exit> {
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
