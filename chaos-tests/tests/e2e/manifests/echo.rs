//! A backend that says what it was sent.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use chancery_chaos_tests::free_addr;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::{HeaderMap, Request, Response, Version};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use rustls::ServerConfig;
use rustls::server::WebPkiClientVerifier;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::client::{Io, joined};
use super::pki::{Authority, Identity, provider};

/// Speaks HTTP/1.1 and HTTP/2, and stops when dropped. Its name is the body and `x-backend`, and `x-seen` holds a
/// [`Seen`]. A gRPC call ends with status 0, and after a WebSocket upgrade it echoes bytes.
///
/// | In the request | Effect |
/// |---|---|
/// | `?delay=1s`, `?delay=200ms` | It waits before it answers |
/// | `?responseCode=503` | It answers with that status |
/// | `?succeedAfter=2` | Only the first two requests with this path and query get those effects |
/// | `x-echo-set-header: a:1,b:2` | It sets those headers in the response |
pub struct Echo {
    pub name: String,
    pub addr: SocketAddr,
    log: Log,
    server: JoinHandle<()>,
}

type Log = Arc<Mutex<Vec<Seen>>>;

/// One request, as the backend got it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Seen {
    pub backend: String,
    pub method: String,
    pub host: String,
    /// The path includes the query.
    pub path: String,
    /// Names are in lower case, and repeated values have commas between them.
    pub headers: BTreeMap<String, String>,
    pub http2: bool,
    pub server_name: Option<String>,
}

impl Echo {
    pub async fn start(name: &str) -> Echo {
        Echo::listen(name, None).await
    }

    /// With `clients`, it demands a certificate that they issued.
    pub async fn tls(name: &str, identity: &Identity, clients: Option<&Authority>) -> Echo {
        let verifier = match clients {
            Some(authority) => {
                WebPkiClientVerifier::builder_with_provider(authority.roots(), provider())
                    .build()
                    .unwrap()
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let (chain, key) = identity.der();
        let config = ServerConfig::builder_with_provider(provider());
        let config = config
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        let mut config = config.with_single_cert(chain, key).unwrap();
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Echo::listen(name, Some(Arc::new(config).into())).await
    }

    /// The requests so far whose path and query contain `part`.
    pub fn seen(&self, part: &str) -> Vec<Seen> {
        self.log.lock().iter().filter(|seen| seen.path.contains(part)).cloned().collect()
    }

    async fn listen(name: &str, tls: Option<TlsAcceptor>) -> Echo {
        let (addr, log) = (free_addr(), Log::default());
        let listener = TcpListener::bind(addr).await.expect("a reserved port is free");
        let (blank, shared) = (Seen { backend: name.to_owned(), ..Seen::default() }, log.clone());
        let server = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            loop {
                let (socket, _) = listener.accept().await.expect("a backend can accept");
                connections.spawn(serve(socket, tls.clone(), blank.clone(), shared.clone()));
                while connections.try_join_next().is_some() {}
            }
        });
        Echo { name: name.to_owned(), addr, log, server }
    }
}

impl Drop for Echo {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn serve(
    socket: TcpStream,
    tls: Option<TlsAcceptor>,
    mut blank: Seen,
    log: Log,
) -> Option<()> {
    socket.set_nodelay(true).ok()?;
    let stream: Box<dyn Io> = match tls {
        None => Box::new(socket),
        Some(acceptor) => {
            let stream = acceptor.accept(socket).await.ok()?;
            blank.server_name = stream.get_ref().1.server_name().map(str::to_owned);
            Box::new(stream)
        }
    };
    let service =
        hyper::service::service_fn(move |request| answer(request, blank.clone(), log.clone()));
    let builder = auto::Builder::new(TokioExecutor::new());
    builder.serve_connection_with_upgrades(TokioIo::new(stream), service).await.ok()
}

async fn answer(
    mut request: Request<Incoming>,
    blank: Seen,
    log: Log,
) -> hyper::http::Result<Response<BoxBody<Bytes, Infallible>>> {
    let (uri, headers) = (request.uri().clone(), joined(request.headers()));
    let seen = Seen {
        method: request.method().to_string(),
        host: (uri.authority().map(ToString::to_string))
            .or_else(|| headers.get("host").cloned())
            .unwrap_or_default(),
        path: uri.path_and_query().map(ToString::to_string).unwrap_or_default(),
        http2: request.version() == Version::HTTP_2,
        headers,
        ..blank
    };
    let header = |name| seen.headers.get(name).map_or("", String::as_str);
    let parameter = |name: &str| {
        uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
    };
    let earlier = || log.lock().iter().filter(|other| other.path == seen.path).count();
    let misbehaves =
        parameter("succeedAfter").is_none_or(|limit| earlier() < limit.parse().unwrap());
    log.lock().push(seen.clone());

    let mut response = Response::builder()
        .header("x-backend", &seen.backend)
        .header("x-seen", serde_json::to_string(&seen).unwrap());
    for (name, value) in
        header("x-echo-set-header").split(',').filter_map(|pair| pair.split_once(':'))
    {
        response = response.header(name, value);
    }
    if header("upgrade") == "websocket" {
        let upgrade = hyper::upgrade::on(&mut request);
        tokio::spawn(async move {
            let (mut from, mut to) = tokio::io::split(TokioIo::new(upgrade.await.ok()?));
            tokio::io::copy(&mut from, &mut to).await.ok()
        });
        let response = response.status(101).header("connection", "upgrade");
        return response.header("upgrade", "websocket").body(BoxBody::default());
    }
    // Answering before the request has ended would reset the stream.
    let _ = request.into_body().collect().await;
    if let Some(delay) = parameter("delay").filter(|_| misbehaves) {
        tokio::time::sleep(match delay.strip_suffix("ms") {
            Some(millis) => Duration::from_millis(millis.parse().unwrap()),
            None => Duration::from_secs(delay.trim_end_matches('s').parse().unwrap()),
        })
        .await;
    }
    if let Some(status) = parameter("responseCode").filter(|_| misbehaves) {
        response = response.status(status);
    }
    if header("content-type") != "application/grpc" {
        return response.body(Full::from(seen.backend.clone()).boxed());
    }
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", 0.into());
    let empty_message = Full::from(vec![0; 5]).with_trailers(async { Some(Ok(trailers)) });
    response.header("content-type", "application/grpc").body(empty_message.boxed())
}
