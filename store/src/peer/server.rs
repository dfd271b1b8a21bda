//! Taking calls from other members.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures_util::{FutureExt, future::BoxFuture, stream};
use tokio::net::TcpListener;
use tonic::{
    Status,
    body::Body,
    codegen::http,
    server::Grpc,
    transport::{Error, Server},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES};
use crate::format::{self as pb, CALL_PATH};

/// Above all the writes that one member may have in flight, so that they cannot crowd out its heartbeats.
const MAX_CALLS_PER_CONNECTION: u32 = 8192;

pub type Callee = Arc<dyn Fn(pb::Request) -> BoxFuture<'static, pb::Response> + Send + Sync>;

/// Runs until it is dropped.
pub async fn serve(listener: TcpListener, callee: Callee) -> Result<(), Error> {
    let connections = stream::unfold(listener, |listener| async {
        loop {
            match listener
                .accept()
                .await
                .and_then(|(socket, _)| socket.set_nodelay(true).map(|()| socket))
            {
                Ok(socket) => return Some((Ok::<_, Infallible>(socket), listener)),
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a member's connection");
                    tokio::time::sleep(Duration::from_millis(100)).await;
                }
            }
        }
    });
    Server::builder()
        .initial_stream_window_size(WINDOW_BYTES)
        .initial_connection_window_size(2 * WINDOW_BYTES)
        .max_frame_size(256 << 10)
        .max_concurrent_streams(MAX_CALLS_PER_CONNECTION)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .serve_with_incoming(
            service_fn(move |request| respond(callee.clone(), request)),
            connections,
        )
        .await
}

fn respond(
    callee: Callee,
    request: http::Request<Body>,
) -> BoxFuture<'static, Result<http::Response<Body>, Infallible>> {
    Box::pin(async move {
        if request.uri().path() != CALL_PATH {
            return Ok(Status::unimplemented("this port is for the members of a Chancery cluster")
                .into_http());
        }
        let method = service_fn(move |request: tonic::Request<pb::Request>| {
            callee(request.into_inner()).map(|response| Ok(tonic::Response::new(response)))
        });
        Ok(Grpc::new(ProstCodec::default())
            .max_decoding_message_size(MAX_MESSAGE_BYTES)
            .unary(method, request)
            .await)
    })
}
