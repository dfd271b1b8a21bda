//! gRPC calls whose messages are plain bytes, so that a test can send anything.

use std::net::SocketAddr;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::stream;
use prost::Message;
use tokio::sync::mpsc;
use tonic::Status;
use tonic::codec::{Codec, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::transport::{Channel, Endpoint};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};

use crate::DEADLINE;

/// One HTTP/2 connection; clones share it.
pub async fn connect(addr: SocketAddr) -> Channel {
    let endpoint = Endpoint::from_shared(format!("http://{addr}")).expect("an address makes a URL");
    endpoint.connect().await.unwrap_or_else(|error| panic!("cannot connect to {addr}: {error:?}"))
}

/// A stream in both directions, cancelled when dropped.
pub struct Call {
    requests: mpsc::UnboundedSender<Bytes>,
    responses: mpsc::UnboundedReceiver<Result<Bytes, Status>>,
    task: tokio::task::JoinHandle<()>,
}

impl Call {
    /// Does not wait for the response headers: a server may hold them until it has something to say.
    pub fn open(channel: &Channel, path: &'static str) -> Call {
        let (requests, mut outgoing) = mpsc::unbounded_channel();
        let (incoming, responses) = mpsc::unbounded_channel();
        let mut grpc = client(channel);
        let task = tokio::spawn(async move {
            let run = async {
                grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
                let request = tonic::Request::new(stream::poll_fn(move |context| {
                    outgoing.poll_recv(context)
                }));
                let mut stream = grpc.streaming(request, method(path), Raw).await?.into_inner();
                while let Some(message) = stream.message().await? {
                    let _ = incoming.send(Ok(message));
                }
                Ok(Status::ok("the server ended the stream"))
            };
            let (Ok(status) | Err(status)) = run.await;
            let _ = incoming.send(Err(status));
        });
        Call { requests, responses, task }
    }

    /// If the stream has ended, `receive` tells why.
    pub fn send(&self, message: impl Into<Bytes>) {
        let _ = self.requests.send(message.into());
    }

    /// Cancels the stream.
    pub fn hang_up(&self) {
        self.task.abort();
    }

    /// The next message, or the status that ended the stream; `None` if neither comes in time.
    pub async fn receive(&mut self, within: Duration) -> Option<Result<Bytes, Status>> {
        let next = tokio::time::timeout(within, self.responses.recv()).await.ok()?;
        Some(next.expect("the stream's end has been read already"))
    }

    /// Skips messages until the stream ends.
    pub async fn status(&mut self) -> Status {
        loop {
            if let Err(status) = self.receive(DEADLINE).await.expect("the stream should have ended")
            {
                return status;
            }
        }
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.hang_up();
    }
}

pub async fn unary<R: Message + Default>(
    channel: &Channel,
    path: &'static str,
    request: &impl Message,
) -> Result<R, Status> {
    let mut grpc = client(channel);
    grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
    let call = grpc.unary(tonic::Request::new(request.encode_to_vec().into()), method(path), Raw);
    let reply = tokio::time::timeout(DEADLINE, call)
        .await
        .unwrap_or_else(|_| panic!("{path} does not answer"))?;
    Ok(R::decode(reply.into_inner()).expect("the reply is well formed"))
}

/// The gRPC health of a server as a whole.
pub async fn health(addr: SocketAddr) -> ServingStatus {
    let (channel, request) = (connect(addr).await, HealthCheckRequest::default());
    let reply: HealthCheckResponse =
        unary(&channel, "/grpc.health.v1.Health/Check", &request).await.expect("health");
    reply.status()
}

fn client(channel: &Channel) -> tonic::client::Grpc<Channel> {
    tonic::client::Grpc::new(channel.clone()).max_decoding_message_size(usize::MAX)
}

fn method(path: &'static str) -> hyper::http::uri::PathAndQuery {
    hyper::http::uri::PathAndQuery::from_static(path)
}

struct Raw;

impl Codec for Raw {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Raw;
    type Decoder = Raw;

    fn encoder(&mut self) -> Raw {
        Raw
    }

    fn decoder(&mut self) -> Raw {
        Raw
    }
}

impl Encoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put(message);
        Ok(())
    }
}

impl Decoder for Raw {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, buffer: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(buffer.copy_to_bytes(buffer.remaining())))
    }
}
