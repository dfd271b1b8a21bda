//! One client connection and all its streams, in one task.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use axum::body::Body;
use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{FuturesUnordered, StreamExt};
use h2::RecvStream;
use h2::server::{Connection, SendResponse};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tower::ServiceExt;

use super::Server;
use super::call::{self, Afterwards};
use super::methods::Method;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_STREAMS: u32 = 4096;
/// What a client may send before it is read: for a stream that waits for admission, and for a whole connection.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;
const SEND_BUFFER: usize = 64 << 10;

pub async fn serve(server: Arc<Server>, socket: std::net::TcpStream, address: SocketAddr) {
    // Boxed, because a task is as large as its largest state and this one is over in a moment.
    let Some(mut connection) = Box::pin(open(&server, socket)).await else { return };
    let mut calls = FuturesUnordered::<BoxFuture<'_, Afterwards>>::new();
    poll_fn(|task| {
        // Read, run the streams, then write what they produced.
        for run_streams in [true, false] {
            while let Poll::Ready(accepted) = connection.poll_accept(task) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                calls.push(match Method::from_path(request.uri().path()) {
                    Some(method) => Box::pin(call::serve(
                        &server.gate,
                        method,
                        address,
                        request.into_body(),
                        respond,
                    )),
                    None => Box::pin(route(server.router.clone(), request, respond)),
                });
                if !run_streams {
                    task.waker().wake_by_ref();
                }
            }
            while run_streams && let Poll::Ready(Some(afterwards)) = calls.poll_next_unpin(task) {
                if afterwards == Afterwards::CloseConnection {
                    connection.graceful_shutdown();
                }
            }
        }
        Poll::Pending
    })
    .await
}

/// `None` if the connection failed, or spoke HTTP/1 and has been served.
async fn open(
    server: &Server,
    socket: std::net::TcpStream,
) -> Option<Connection<TcpStream, Bytes>> {
    let socket = TcpStream::from_std(socket).ok()?;
    socket.set_nodelay(true).ok()?;
    // A host that vanishes must not count as a pending proxy for long.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive).ok()?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(45))).ok()?;

    let mut start = [0; 2];
    let peeked =
        tokio::time::timeout(HANDSHAKE_TIMEOUT, socket.peek(&mut start)).await.ok()?.ok()?;
    if !b"PR".starts_with(&start[..peeked]) {
        let mut http1 = hyper::server::conn::http1::Builder::new();
        http1.timer(TokioTimer::new()).header_read_timeout(Duration::from_secs(300));
        let service = TowerToHyperService::new(server.router.clone());
        let _ = Box::pin(http1.serve_connection(TokioIo::new(socket), service)).await;
        return None;
    }
    let mut http2 = h2::server::Builder::new();
    http2
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(64 << 10)
        .max_send_buffer_size(SEND_BUFFER);
    http2.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    tokio::time::timeout(HANDSHAKE_TIMEOUT, http2.handshake(socket)).await.ok()?.ok()
}

/// Serves a request that is no discovery stream.
async fn route(
    router: axum::Router,
    request: Request<RecvStream>,
    mut respond: SendResponse<Bytes>,
) -> Afterwards {
    let request = request.map(|mut body| {
        Body::from_stream(futures_util::stream::poll_fn(move |task| {
            let chunk = std::task::ready!(body.poll_data(task));
            Poll::Ready(chunk.map(|chunk| {
                chunk.and_then(|it| body.flow_control().release_capacity(it.len()).map(|()| it))
            }))
        }))
    });
    tokio::select! {
        Ok(response) = router.oneshot(request) => drop(relay(response, respond).await),
        _ = poll_fn(|task| respond.poll_reset(task)) => {}
    }
    Afterwards::KeepConnection
}

async fn relay(response: Response<Body>, mut respond: SendResponse<Bytes>) -> Option<()> {
    let (head, mut body) = response.into_parts();
    let is_empty = http_body::Body::is_end_stream(&body);
    let mut send = respond
        .send_response(Response::from_parts(head, ()), is_empty)
        .ok()
        .filter(|_| !is_empty)?;
    loop {
        let frame = tokio::select! {
            frame = body.frame() => frame,
            _ = poll_fn(|task| send.poll_reset(task)) => return None,
        };
        let Some(frame) = frame else { return send.send_data(Bytes::new(), true).ok() };
        match frame.ok()?.into_data() {
            Ok(data) => {
                send.reserve_capacity(1);
                while send.capacity() == 0 {
                    poll_fn(|task| send.poll_capacity(task)).await?.ok()?;
                }
                send.send_data(data, false).ok()?;
            }
            Err(frame) => return send.send_trailers(frame.into_trailers().ok()?).ok(),
        }
    }
}
