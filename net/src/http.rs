//! Serves HTTP/1 and HTTP/2, and closes connections that make no progress.
//!
//! Progress means that a request's headers have arrived in full, or that the client has read a chunk of a response.
//! Other bytes do not count, so neither trickled headers nor pings keep a connection open. The idle timer is paused
//! while a handler runs, so a handler that reads a body needs a timeout of its own.

use std::convert::Infallible;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body::{Frame, SizeHint};
use hyper::body::Incoming;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use tokio::io::AsyncBufReadExt;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use crate::{Identity, Port, Socket, Stage};

/// Further connections wait in the kernel's backlog.
const MAX_CONNECTIONS: u32 = 8192;
/// How much of a response a client must read in one idle period, beyond what buffers hold.
const CHUNK_BYTES: usize = 64 << 10;
const CLOSE_GRACE: Duration = Duration::from_secs(1);

/// Requests carry the client's `Arc<Identity>` as an extension, if it has one.
#[derive(Clone)]
pub struct Http {
    port: Port,
    router: Router,
    pub builder: auto::Builder<TokioExecutor>,
}

impl Http {
    pub fn new(port: Port, router: Router) -> Http {
        Http { port, router, builder: auto::Builder::new(TokioExecutor::new()) }
    }

    /// Accepts connections until `shutdown`, and returns once the requests in flight are answered.
    pub async fn listen(self, listener: TcpListener, shutdown: CancellationToken) {
        let (http, permits) = (Arc::new(self), Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)));
        let accept = async {
            while let Ok(permit) = permits.clone().acquire_owned().await {
                let (socket, address) = http.port.next(&listener).await;
                let (http, shutdown) = (http.clone(), shutdown.clone());
                tokio::spawn(async move {
                    let secured =
                        shutdown.run_until_cancelled(http.port.secure(socket, address)).await;
                    if let Some((socket, identity)) = secured.flatten() {
                        http.serve(socket, identity, &shutdown).await;
                    }
                    drop(permit);
                });
            }
        };
        shutdown.run_until_cancelled(accept).await;
        drop(listener);
        let _ = permits.acquire_many(MAX_CONNECTIONS).await;
    }

    /// Serves one connection, at most until the client's certificate expires.
    pub async fn serve(
        &self,
        socket: Socket,
        identity: Option<Arc<Identity>>,
        shutdown: &CancellationToken,
    ) {
        let activity = Arc::new(Activity(Mutex::new((0, Instant::now()))));
        let service = hyper::service::service_fn(|mut request: Request<Incoming>| {
            if let Some(identity) = &identity {
                request.extensions_mut().insert(identity.clone());
            }
            activity.note(1);
            let running = scopeguard::guard(activity.clone(), |activity| activity.note(-1));
            let (port, response) = (self.port.clone(), self.router.clone().oneshot(request));
            async move {
                let Ok(response) = response.await;
                if response.status() == StatusCode::REQUEST_TIMEOUT {
                    port.count_timeout(Stage::Request);
                }
                let (activity, rest) = (Arc::clone(&running), Bytes::new());
                Ok::<_, Infallible>(response.map(|body| TrackedBody { body, rest, activity }))
            }
        });
        let mut connection = pin!(self.builder.serve_connection(TokioIo::new(socket), service));
        let mut is_closing = false;
        loop {
            tokio::select! {
                _ = connection.as_mut() => return,
                () = shutdown.cancelled(), if !is_closing => {
                    is_closing = true;
                    connection.as_mut().graceful_shutdown();
                }
                () = activity.idle_for(self.port.idle()) => break self.port.count_timeout(Stage::Idle),
                () = expiry(identity.as_deref()) => break,
            }
        }
        connection.as_mut().graceful_shutdown();
        let _ = tokio::time::timeout(CLOSE_GRACE, connection).await;
    }
}

/// Waits for the first bytes, and leaves them unread. Not every client names its protocol in the handshake.
pub async fn starts_http2(socket: &mut Socket) -> std::io::Result<bool> {
    let mut peeked = [0; 2];
    let start = match socket {
        Socket::Left(plain) => plain.peek(&mut peeked).await.map(|count| &peeked[..count])?,
        Socket::Right(tls) => tls.fill_buf().await?,
    };
    Ok(b"PR".starts_with(&start[..start.len().min(2)]))
}

async fn expiry(identity: Option<&Identity>) {
    match identity {
        Some(identity) => tokio::time::sleep(identity.time_left()).await,
        None => std::future::pending().await,
    }
}

/// How many handlers are running, and when the connection last made progress.
struct Activity(Mutex<(usize, Instant)>);

impl Activity {
    fn note(&self, handlers: isize) {
        let mut state = self.0.lock();
        *state = (state.0.saturating_add_signed(handlers), Instant::now());
    }

    async fn idle_for(&self, idle: Duration) {
        loop {
            let (handlers, last) = *self.0.lock();
            let deadline = if handlers > 0 { Instant::now() } else { last } + idle;
            if deadline <= Instant::now() {
                return;
            }
            tokio::time::sleep_until(deadline).await;
        }
    }
}

/// A response body that records progress. hyper asks for the next chunk once the client has read enough.
struct TrackedBody {
    body: Body,
    rest: Bytes,
    activity: Arc<Activity>,
}

impl http_body::Body for TrackedBody {
    type Data = Bytes;
    type Error = axum::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, axum::Error>>> {
        if self.rest.is_empty() {
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
            match frame.map(|frame| frame.map(Frame::into_data)) {
                Some(Ok(Ok(data))) => self.rest = data,
                Some(Ok(Err(trailers))) => return Poll::Ready(Some(Ok(trailers))),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            }
        }
        self.activity.note(0);
        let length = self.rest.len().min(CHUNK_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact().map(|length| length + self.rest.len() as u64);
        exact.map(SizeHint::with_exact).unwrap_or_default()
    }
}
