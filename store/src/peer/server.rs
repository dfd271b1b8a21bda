//! Taking calls from other members. The port decides who may connect, and for how long.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use chancery_net::{Http, Port};
use futures_util::{FutureExt, TryStreamExt, future::BoxFuture};
use hyper_util::rt::TokioTimer;
use tokio::{net::TcpListener, time::Instant};
use tokio_util::sync::CancellationToken;
use tonic::{Status, server::Grpc};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::limits::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES, transfer_time};
use crate::format::{self as pb, CALL_PATH};

/// More than the writes that one member may have in flight, so that they cannot crowd out its heartbeats.
const MAX_CALLS_PER_CONNECTION: u32 = 8192;

pub type CallHandler = Arc<dyn Fn(pb::Request) -> BoxFuture<'static, pb::Response> + Send + Sync>;

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, port: Port, handler: CallHandler) {
    let idle = port.idle();
    let router = Router::new().fallback(move |request| respond(handler.clone(), idle, request));
    let mut http = Http::new(port, router);
    http.builder
        .http2()
        .timer(TokioTimer::new())
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(256 << 10)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .keep_alive_interval(PING_INTERVAL)
        .keep_alive_timeout(PING_TIMEOUT);
    http.listen(listener, CancellationToken::new()).await;
}

/// A request must arrive within `idle`, plus the transfer time of the bytes received. After that only the caller has a
/// deadline.
fn respond(handler: CallHandler, idle: Duration, request: Request) -> BoxFuture<'static, Response> {
    Box::pin(async move {
        if request.uri().path() != CALL_PATH {
            let status =
                Status::unimplemented("this port is for the members of a Chancery cluster");
            return status.into_http::<Body>();
        }
        let (started, received, complete) =
            (Instant::now(), Arc::new(AtomicU64::new(0)), CancellationToken::new());
        let (counter, arrived) = (received.clone(), complete.clone());
        let count = move |chunk: &bytes::Bytes| _ = counter.fetch_add(chunk.len() as u64, Relaxed);
        let request =
            request.map(|body| Body::from_stream(body.into_data_stream().inspect_ok(count)));
        let method = service_fn(move |request: tonic::Request<pb::Request>| {
            arrived.cancel();
            handler(request.into_inner()).map(|response| Ok(tonic::Response::new(response)))
        });
        let overdue = complete.run_until_cancelled(async {
            let deadline = || started + idle + transfer_time(received.load(Relaxed));
            while Instant::now() < deadline() {
                tokio::time::sleep_until(deadline()).await;
            }
        });
        let mut grpc =
            Grpc::new(ProstCodec::default()).max_decoding_message_size(MAX_MESSAGE_BYTES);
        tokio::select! {
            biased;
            response = grpc.unary(method, request) => response.into_response(),
            Some(()) = overdue => StatusCode::REQUEST_TIMEOUT.into_response(),
        }
    })
}
