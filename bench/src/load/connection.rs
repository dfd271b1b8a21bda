//! One connection and its proxies, in one task.

use std::convert::Infallible;
use std::future::poll_fn;
use std::net::{Ipv4Addr, SocketAddr};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use anyhow::{Result, bail};
use chancery_net::Socket;
use futures_util::future::try_join_all;
use h2::client::SendRequest;
use tokio::net::TcpSocket;

use super::proxy::{Proxy, Request};
use super::wire::Deframer;
use super::{Mode, Shared};

/// Envoy's defaults for retrying an xDS stream.
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
/// Looking for a free port gets slow long before an address runs out of them.
const CONNECTIONS_PER_SOURCE: usize = 1000;

struct Member {
    proxy: Proxy,
    backoff: Duration,
}

impl Member {
    async fn back_off(&mut self) {
        tokio::time::sleep(self.backoff.mul_f64(fastrand::f64())).await;
        self.backoff = (self.backoff * 2).min(LONGEST_BACKOFF);
    }
}

/// Keeps `proxies` connected, trying the servers in turn, until the task is dropped.
pub async fn keep_up(shared: Arc<Shared>, index: usize, proxies: Vec<Proxy>) {
    let mut members: Vec<_> =
        proxies.into_iter().map(|proxy| Member { proxy, backoff: FIRST_BACKOFF }).collect();
    let source = Ipv4Addr::LOCALHOST.to_bits() + 1 + (index / CONNECTIONS_PER_SOURCE) as u32;
    for &server in shared.servers.iter().cycle().skip(index % shared.servers.len()) {
        let Err(error) = connect(&shared, source.into(), server, &mut members).await;
        shared.note_retry(error);
        members[0].back_off().await;
    }
}

async fn connect(
    shared: &Shared,
    source: Ipv4Addr,
    server: SocketAddr,
    members: &mut [Member],
) -> Result<Infallible> {
    let socket = TcpSocket::new_v4()?;
    socket.bind((source, 0).into())?;
    let socket = socket.connect(server).await?;
    socket.set_nodelay(true)?;
    // A reset leaves no port in TIME_WAIT to slow the next run down.
    socket.set_zero_linger()?;
    let socket = match &shared.tls {
        Some(tls) => Box::pin(tls.connect(socket)).await?,
        None => Socket::Plain(socket),
    };
    let mut http2 = h2::client::Builder::new();
    let window = shared.script.plan.window;
    http2.initial_window_size(window).initial_connection_window_size(window);
    let (client, mut connection) = Box::pin(http2.enable_push(false).handshake(socket)).await?;

    let streams = members.iter_mut().map(|member| keep_streaming(shared, &client, member));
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

/// Retries on the same connection when there is no other server to turn to.
async fn keep_streaming(
    shared: &Shared,
    client: &SendRequest<Request>,
    member: &mut Member,
) -> Result<Infallible> {
    loop {
        let mut client = client.clone().ready().await?;
        let Err(error) = stream(shared, &mut client, member).await;
        if shared.servers.len() > 1 {
            return Err(error);
        }
        shared.note_retry(error);
        member.back_off().await;
    }
}

async fn stream(
    shared: &Shared,
    client: &mut SendRequest<Request>,
    Member { proxy, backoff }: &mut Member,
) -> Result<Infallible> {
    let script = &shared.script;
    let method = match script.plan.mode {
        Mode::Sotw => "StreamAggregatedResources",
        Mode::Delta => "DeltaAggregatedResources",
    };
    let service = "envoy.service.discovery.v3.AggregatedDiscoveryService";
    let (response, mut requests) = client.send_request(grpc_call(service, method)?, false)?;
    // A stream that cannot be written to fails on its reading side too, and with the reason.
    let mut send = |request| drop(requests.send_data(request, false));
    proxy.open(script, &shared.ledger.lock(), &mut send);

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
            proxy.receive(script, &mut shared.ledger.lock(), response, &mut send)
        });
        if let Err(error) = checked {
            shared.fault.get_or_init(|| format!("{}: {error:#}", proxy.id));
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
