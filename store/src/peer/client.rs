//! Calling another member.

use std::{collections::HashMap, error::Error, sync::OnceLock, time::Duration};

use parking_lot::Mutex;
use tonic::{
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::{Contact, MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES};
use crate::{
    Config,
    format::{self as pb, CALL_PATH, Call, FORMAT, Reason, Reply},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

/// Each lane is a connection of its own, so that a heartbeat never queues behind a large entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Lane {
    Control,
    Bulk,
}

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error("{0}")]
    NotSent(String),
    /// The call may have arrived.
    #[error("{0}")]
    Lost(String),
    #[error("{1}")]
    Refused(Reason, String),
}

impl CallError {
    pub fn unexpected() -> CallError {
        CallError::Lost("the reply does not fit the call".into())
    }

    pub fn may_have_had_effect(&self) -> bool {
        matches!(self, CallError::Lost(_) | CallError::Refused(Reason::Failed, _))
    }
}

pub struct Peers {
    /// Set once the data folder is bound to a cluster.
    pub charter: OnceLock<pb::Charter>,
    pub contact: Contact,
    /// Addresses from this member's own settings, which go before those in the log.
    addresses: HashMap<String, String>,
    /// A channel resolves its name afresh whenever it reconnects.
    channels: Mutex<HashMap<(String, Lane), Channel>>,
}

impl Peers {
    pub fn new(config: &Config, charter: Option<pb::Charter>) -> Peers {
        Peers {
            charter: charter.map_or_else(OnceLock::new, OnceLock::from),
            contact: Contact::new(config.election_timeout * 2),
            addresses: config.seats().into_iter().map(|seat| (seat.name, seat.addr)).collect(),
            channels: Mutex::default(),
        }
    }

    pub fn cluster(&self) -> &str {
        self.charter.get().map_or("", |charter| &charter.cluster)
    }

    pub fn address<'a>(&'a self, seat: &'a pb::Seat) -> &'a str {
        self.addresses.get(&seat.name).unwrap_or(&seat.addr)
    }

    pub async fn call(
        &self,
        to: &pb::Seat,
        lane: Lane,
        call: Call,
        within: Duration,
    ) -> Result<Reply, CallError> {
        let addr = self.address(to);
        let about = |cause: &str| format!("member {:?} at {addr}: {cause}", to.name);
        let channel = self
            .channel(addr, lane)
            .map_err(|error| CallError::NotSent(about(&root_cause(&error))))?;
        let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let request = pb::Request {
            format: FORMAT,
            cluster: self.cluster().into(),
            to: to.id,
            call: Some(call),
        };
        let exchange = async {
            grpc.ready().await.map_err(|error| CallError::NotSent(about(&root_cause(&error))))?;
            let path = PathAndQuery::from_static(CALL_PATH);
            grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await.map_err(
                |status| match causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
                    true => CallError::NotSent(about(&root_cause(&status))),
                    false => CallError::Lost(about(&root_cause(&status))),
                },
            )
        };
        let response = tokio::time::timeout(within, exchange).await;
        let response: tonic::Response<pb::Response> = response
            .map_err(|_| CallError::Lost(about(&format!("no answer within {within:.1?}"))))??;
        match response.into_inner() {
            pb::Response { format, .. } if format > FORMAT => Err(CallError::Lost(about(
                &format!("it speaks format {format}, and this release up to {FORMAT}"),
            ))),
            pb::Response { reply: Some(Reply::Refused(it)), .. } => {
                Err(CallError::Refused(it.reason(), about(&it.detail)))
            }
            pb::Response { reply, .. } => reply.ok_or_else(CallError::unexpected),
        }
    }

    fn channel(&self, addr: &str, lane: Lane) -> Result<Channel, tonic::transport::Error> {
        let mut channels = self.channels.lock();
        let key = (addr.to_owned(), lane);
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        let channel = Endpoint::from_shared(format!("http://{addr}"))?
            .connect_timeout(CONNECT_TIMEOUT)
            .tcp_nodelay(true)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .keep_alive_while_idle(true)
            .connect_lazy();
        channels.insert(key, channel.clone());
        Ok(channel)
    }
}

fn causes<'a>(error: &'a (dyn Error + 'static)) -> impl Iterator<Item = &'a (dyn Error + 'static)> {
    std::iter::successors(Some(error), |&error| error.source())
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    causes(error).last().unwrap_or(error).to_string()
}
