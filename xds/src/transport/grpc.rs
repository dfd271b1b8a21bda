//! gRPC's response headers and trailers, for streams that are served straight on `h2`.

use bytes::Bytes;
use h2::SendStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Response};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tonic::{Code, Status};

use crate::admission::Refusal;
use crate::stream::StreamError;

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
