//! One connection and its proxies, in one task.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail};
use chancery_net::{Socket, Tls};
use futures_util::future::try_join_all;
use h2::client::SendRequest;
use parking_lot::Mutex;
use tokio::net::TcpSocket;

use super::checker::Checker;
use super::config::Mode;
use super::proxy::{Proxy, Request, RequestTemplate};
use super::wire::Deframer;

/// Envoy's defaults for retrying an xDS stream.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Looking for a free port gets slow long before an address runs out of them.
const CONNECTIONS_PER_SOURCE: usize = 1000;

/// What the connections of one fleet share.
pub struct Shared {
    pub template: RequestTemplate,
    pub servers: Vec<SocketAddr>,
    pub tls: Option<Tls>,
    pub checker: Mutex<Checker>,
    /// The first wrong response. It fails the run.
    pub first_error: OnceLock<String>,
    pub responses: AtomicU64,
    pub retries: AtomicU64,
    pub last_retry: Mutex<Option<anyhow::Error>>,
}

impl Shared {
    fn record_retry(&self, reason: anyhow::Error) {
        self.retries.fetch_add(1, Relaxed);
        *self.last_retry.lock() = Some(reason);
    }
}

/// A proxy and its delay before the next retry.
struct Client {
    proxy: Proxy,
    backoff: Duration,
}

impl Client {
    async fn back_off(&mut self) {
        tokio::time::sleep(self.backoff.mul_f64(fastrand::f64())).await;
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// Keeps `proxies` connected, trying the servers in turn, until the task is dropped.
pub async fn keep_connected(shared: Arc<Shared>, index: usize, proxies: Vec<Proxy>) {
    let mut clients: Vec<_> =
        proxies.into_iter().map(|proxy| Client { proxy, backoff: FIRST_BACKOFF }).collect();
    let source = Ipv4Addr::LOCALHOST.to_bits() + 1 + (index / CONNECTIONS_PER_SOURCE) as u32;
    for &server in shared.servers.iter().cycle().skip(index % shared.servers.len()) {
        let Err(error) = connect(&shared, source.into(), server, &mut clients).await;
        shared.record_retry(error);
        clients[0].back_off().await;
    }
}

async fn connect(
    shared: &Shared,
    source: Ipv4Addr,
    server: SocketAddr,
    clients: &mut [Client],
) -> Result<Infallible> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    let socket = socket.connect(server).await?;
    socket.set_nodelay(true)?;
    // A reset leaves no port in TIME_WAIT to slow the next run down.
    socket.set_zero_linger()?;
    let socket = match &shared.tls {
        Some(tls) => Box::pin(tls.connect(socket)).await?,
        None => Socket::Left(socket),
    };
    let mut http2 = h2::client::Builder::new();
    let window = shared.template.config.window;
    http2.initial_window_size(window).initial_connection_window_size(window);
    let (sender, mut connection) = Box::pin(http2.enable_push(false).handshake(socket)).await?;

    let streams = clients.iter_mut().map(|client| keep_streaming(shared, &sender, client));
    let mut streams = pin!(try_join_all(streams));
    poll_fn(|task| {
        // Read, answer, then write the answers without a trip through the run queue.
        for answer in [true, false] {
            if let Poll::Ready(closed) = Pin::new(&mut connection).poll(task) {
                return Poll::Ready(closed.map_err(Into::into));
            }
            if answer && let Poll::Ready(ended) = streams.as_mut().poll(task) {
                return Poll::Ready(ended.map(drop));
            }
        }
        Poll::Pending
    })
    .await?;
    bail!("the server closed the connection")
}

/// Keeps one proxy's stream open. It retries on the same connection if there is no other server.
async fn keep_streaming(
    shared: &Shared,
    sender: &SendRequest<Request>,
    client: &mut Client,
) -> Result<Infallible> {
    loop {
        let mut sender = sender.clone().ready().await?;
        let Err(error) = stream(shared, &mut sender, client).await;
        if shared.servers.len() > 1 {
            return Err(error);
        }
        shared.record_retry(error);
        client.back_off().await;
    }
}

async fn stream(
    shared: &Shared,
    sender: &mut SendRequest<Request>,
    Client { proxy, backoff }: &mut Client,
) -> Result<Infallible> {
    let template = &shared.template;
    let method = match template.config.mode {
        Mode::Sotw => "StreamAggregatedResources",
        Mode::Delta => "DeltaAggregatedResources",
    };
    let service = "envoy.service.discovery.v3.AggregatedDiscoveryService";
    let (response, mut requests) = sender.send_request(grpc_call(service, method)?, false)?;
    // A stream that cannot be written to fails on its reading side too, and with the reason.
    let mut send = |request| drop(requests.send_data(request, false));
    proxy.open(template, &shared.checker.lock(), &mut send);

    let (head, mut body) = response.await?.into_parts();
    let refusal = head.headers.get("grpc-message").cloned();
    drop(head);
    let mut deframer = Deframer::default();
    while let Some(chunk) = body.data().await {
        let chunk = chunk?;
        body.flow_control().release_capacity(chunk.len())?;
        *backoff = FIRST_BACKOFF;
        let checked = deframer.push(chunk, |response| {
            shared.responses.fetch_add(1, Relaxed);
            proxy.receive(template, &mut shared.checker.lock(), response, &mut send)
        });
        if let Err(error) = checked {
            shared.first_error.get_or_init(|| format!("{}: {error:#}", proxy.id));
            return Err(error);
        }
    }
    let trailers = body.trailers().await?.unwrap_or_default();
    bail!("the server ended the stream: {:?}", refusal.as_ref().or(trailers.get("grpc-message")))
}

pub fn grpc_call(service: &str, method: &str) -> Result<http::Request<()>> {
    let request = http::Request::post(format!("http://localhost/{service}/{method}"));
    Ok(request.header("content-type", "application/grpc").header("te", "trailers").body(())?)
}
