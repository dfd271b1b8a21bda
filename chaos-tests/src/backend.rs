//! Upstream servers that answer with their name.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::{http1, http2};
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::free_addr;

/// Keeps a health-checked cluster warming for long enough that a route switched too early fails requests.
const HEALTH_DELAY: Duration = Duration::from_millis(25);

/// Answers with its name, as the body and in `x-backend`; a gRPC call gets the name as its message. `/healthz` is
/// 200 or 503. Each speaks one protocol only, and stops when dropped.
pub struct Backend {
    pub name: String,
    pub addr: SocketAddr,
    state: Arc<State>,
    server: JoinHandle<()>,
}

struct State {
    name: String,
    healthy: AtomicBool,
    health_checks: AtomicU64,
}

impl Backend {
    pub async fn http1(name: &str) -> Backend {
        Backend::start(name, false).await
    }

    pub async fn http2(name: &str) -> Backend {
        Backend::start(name, true).await
    }

    pub fn set_healthy(&self, healthy: bool) {
        self.state.healthy.store(healthy, Ordering::Relaxed);
    }

    pub fn health_checks(&self) -> u64 {
        self.state.health_checks.load(Ordering::Relaxed)
    }

    async fn start(name: &str, is_http2: bool) -> Backend {
        let addr = free_addr();
        let listener = TcpListener::bind(addr).await.expect("a reserved port is free");
        let state =
            Arc::new(State { name: name.into(), healthy: true.into(), health_checks: 0.into() });
        let shared = state.clone();
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.expect("a backend can accept");
                connections.spawn(serve(socket, is_http2, shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Backend { name: name.into(), addr, state, server }
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(socket: TcpStream, is_http2: bool, state: Arc<State>) -> hyper::Result<()> {
    let _ = socket.set_nodelay(true);
    let service = hyper::service::service_fn(move |request| answer(request, state.clone()));
    if is_http2 {
        http2::Builder::new(TokioExecutor::new())
            .serve_connection(TokioIo::new(socket), service)
            .await
    } else {
        http1::Builder::new().serve_connection(TokioIo::new(socket), service).await
    }
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<State>,
) -> hyper::http::Result<Response<BoxBody<Bytes, Infallible>>> {
    let mut response = Response::builder().header("x-backend", &state.name);
    let media_type = request.headers().get(CONTENT_TYPE);
    if media_type.is_some_and(|value| value.as_bytes().starts_with(b"application/grpc")) {
        // Answering before the request has ended would reset the stream.
        let _ = request.into_body().collect().await;
        return response.header(CONTENT_TYPE, "application/grpc").body(grpc_body(&state.name));
    }
    if request.uri().path() == "/healthz" {
        tokio::time::sleep(HEALTH_DELAY).await;
        state.health_checks.fetch_add(1, Ordering::Relaxed);
        response = response.status(if state.healthy.load(Ordering::Relaxed) { 200 } else { 503 });
    }
    response.body(Full::from(state.name.clone()).boxed())
}

fn grpc_body(message: &str) -> BoxBody<Bytes, Infallible> {
    let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message.as_bytes()].concat();
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static("0"));
    StreamBody::new(stream::iter([Ok(Frame::data(framed.into())), Ok(Frame::trailers(trailers))]))
        .boxed()
}
