//! One client connection and all its streams, in one task.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use bytes::Bytes;
use chancery_net::{Identity, Socket, starts_http2};
use futures_util::future::{BoxFuture, FutureExt};
use futures_util::stream::{FuturesUnordered, StreamExt};
use socket2::{SockRef, TcpKeepalive};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use super::axum_bridge::route;
use super::coalesce::Coalescing;
use super::context::Server;
use super::discovery::{self, AfterStream};
use super::keepalive::{self, Pinger};
use super::lifetime::Lifetime;
use super::lrs;
use crate::hub::Connection;
use crate::wire::methods::{LRS_PATH, Method};

const MAX_STREAMS: u32 = 4096;
/// The flow-control windows. They bound what a client can send while its streams wait for admission.
const STREAM_WINDOW: u32 = 256 << 10;
const CONNECTION_WINDOW: u32 = 1 << 20;
const SEND_BUFFER: usize = 64 << 10;

type Http2 = h2::server::Connection<Coalescing<Socket>, Bytes>;

pub async fn serve(server: Arc<Server>, socket: std::net::TcpStream, address: SocketAddr) {
    // The handshake is boxed, because a task is as large as its largest state and this state is brief.
    let Some((mut connection, socket, identity)) = Box::pin(open(&server, socket, address)).await
    else {
        return;
    };
    let mut lifetime = Lifetime::of(identity.as_deref());
    let Some(pings) = connection.ping_pong() else { return };
    let mut pinger = Pinger::new(pings, keepalive::INTERVAL, keepalive::TIMEOUT);
    let clock = server.hub.clock;
    let client = Arc::new(Connection::new(address, identity, clock.now()));
    let mut calls = FuturesUnordered::<BoxFuture<'_, Option<AfterStream>>>::new();
    let mut streams = 0_usize;
    poll_fn(|task| {
        // The first pass reads and runs the streams. The second writes what they produced.
        for run_streams in [true, false] {
            while let Poll::Ready(accepted) = connection.poll_accept(task) {
                let Some(Ok((request, respond))) = accepted else { return Poll::Ready(()) };
                lifetime.idle = None;
                calls.push(match Method::from_path(request.uri().path()) {
                    Some(method) => {
                        streams += 1;
                        let call = discovery::serve(&server, method, &client, request, respond);
                        call.map(Some).boxed()
                    }
                    None if request.uri().path() == LRS_PATH => {
                        streams += 1;
                        let call = lrs::serve(&server, &client, request.into_body(), respond);
                        call.map(|()| Some(AfterStream::KeepConnection)).boxed()
                    }
                    None => route(server.router.clone(), &client, request, respond)
                        .map(|()| None)
                        .boxed(),
                });
                if !run_streams {
                    task.waker().wake_by_ref();
                }
            }
            while run_streams && let Poll::Ready(Some(after)) = calls.poll_next_unpin(task) {
                streams -= usize::from(after.is_some());
                if after == Some(AfterStream::CloseConnection) {
                    connection.graceful_shutdown();
                }
            }
        }
        if let Poll::Ready(Err(_)) = socket.poll_send(task) {
            return Poll::Ready(());
        }
        if pinger.poll_end(&client, clock, task).is_ready() {
            return Poll::Ready(());
        }
        lifetime.poll_end(&server.port, streams > 0, task)
    })
    .await
}

/// Does the TLS and HTTP/2 handshakes. Returns `None` if they failed, or if the client spoke HTTP/1 and has been
/// served.
async fn open(
    server: &Server,
    socket: std::net::TcpStream,
    address: SocketAddr,
) -> Option<(Http2, Coalescing<Socket>, Option<Arc<Identity>>)> {
    let socket = TcpStream::from_std(socket).ok()?;
    // A host that vanishes must not count as a pending proxy for long.
    let keepalive = TcpKeepalive::new()
        .with_time(Duration::from_secs(15))
        .with_interval(Duration::from_secs(5));
    SockRef::from(&socket).set_tcp_keepalive(&keepalive).ok()?;
    #[cfg(target_os = "linux")]
    SockRef::from(&socket).set_tcp_user_timeout(Some(Duration::from_secs(45))).ok()?;

    let port = &server.port;
    let (mut socket, identity) = port.secure(socket, address).await?;
    if !port.in_time(async { starts_http2(&mut socket).await.ok() }).await? {
        Box::pin(server.http1.serve(socket, identity, &CancellationToken::new())).await;
        return None;
    }
    let mut http2 = h2::server::Builder::new();
    http2
        .max_concurrent_streams(MAX_STREAMS)
        .max_header_list_size(64 << 10)
        .max_send_buffer_size(SEND_BUFFER);
    http2.initial_window_size(STREAM_WINDOW).initial_connection_window_size(CONNECTION_WINDOW);
    let socket = Coalescing::new(socket);
    let connection = port.in_time(async { http2.handshake(socket.clone()).await.ok() }).await?;
    Some((connection, socket, identity))
}
