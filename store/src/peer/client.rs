//! Calling another member.

use std::{
    collections::{HashMap, HashSet},
    error::Error,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicU32, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use chancery_net::Port;
use futures_util::{TryFutureExt, future::join_all};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tonic::{
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;
use tower::service_fn;

use super::{
    address_book::AddressBook,
    contact::LeaderContact,
    dial::dial,
    limits::{MAX_MESSAGE_BYTES, PING_INTERVAL, PING_TIMEOUT, WINDOW_BYTES},
};
use crate::{
    Clock, Config,
    format::{self as pb, CALL_PATH, Call, NEWEST_VERSION, Reason, Reply, WIRE_FORMAT},
};

/// Short, since a dead connection hides a member that has restarted or moved. No large message delays a ping on
/// this lane.
const CONTROL_PING_TIMEOUT: Duration = Duration::from_secs(3);
const PROBE_DEADLINE: Duration = Duration::from_secs(1);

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

impl From<pb::Refusal> for CallError {
    fn from(refusal: pb::Refusal) -> CallError {
        CallError::Refused(refusal.reason(), refusal.detail)
    }
}

pub struct Peers {
    /// Set once the data folder is bound to a cluster.
    pub cluster: OnceLock<pb::ClusterIdentity>,
    pub contact: LeaderContact,
    pub book: Mutex<AddressBook>,
    /// The cluster's version, which decides the format of calls.
    pub version: AtomicU32,
    /// This member's id and address.
    from: (u64, String),
    /// The id and the start of this process.
    process: (u64, Instant),
    keys: pb::KeyList,
    clock: Arc<Clock>,
    port: Port,
    /// A channel resolves its name afresh whenever it reconnects.
    channels: Mutex<HashMap<(String, Lane), Channel>>,
}

impl Peers {
    pub fn new(
        config: &Config,
        id: u64,
        cluster: Option<pb::ClusterIdentity>,
        clock: Arc<Clock>,
    ) -> Peers {
        Peers {
            cluster: cluster.map_or_else(OnceLock::new, OnceLock::from),
            contact: LeaderContact::new(config.election_timeout * 2),
            book: Mutex::new(AddressBook::new(config.founders())),
            version: 1.into(),
            from: (id, config.advertise.clone()),
            process: (fastrand::u64(..), Instant::now()),
            keys: config.keys.clone().unwrap_or_default().list(),
            clock,
            port: config.port.clone(),
            channels: Mutex::default(),
        }
    }

    /// Empty until this member belongs to a cluster.
    pub fn cluster_id(&self) -> &str {
        self.cluster.get().map_or("", |cluster| &cluster.id)
    }

    pub fn process(&self) -> pb::Process {
        pb::Process { id: self.process.0, uptime_ms: self.process.1.elapsed().as_millis() as u64 }
    }

    /// Takes the log's members, and drops the connections to all others.
    pub fn update(&self, members: &[pb::MemberInfo]) {
        let mut book = self.book.lock();
        book.update(members);
        let used: HashSet<&str> = members.iter().map(|member| book.address(member)).collect();
        self.channels.lock().retain(|(addr, _), _| used.contains(addr.as_str()));
    }

    pub async fn call(
        &self,
        to: &pb::MemberInfo,
        lane: Lane,
        call: Call,
        within: Duration,
    ) -> Result<Reply, CallError> {
        let addr = self.book.lock().address(to).to_owned();
        let reply = self.call_at(&addr, to, lane, call, within).await;
        match &reply {
            Err(CallError::Refused(reason @ (Reason::OtherMember | Reason::OtherCluster), _)) => {
                // A name that led to someone else may lead to the right member next time.
                self.disconnect(to, lane);
                if *reason == Reason::OtherMember {
                    self.book.lock().try_next_address(to, &addr);
                }
            }
            Err(CallError::NotSent(_)) => self.book.lock().try_next_address(to, &addr),
            Err(CallError::Lost(_)) if lane == Lane::Control => {
                self.book.lock().try_next_address(to, &addr)
            }
            _ => {}
        }
        reply
    }

    /// Asks a member for its status, and notes what its clock shows.
    pub async fn probe(&self, member: &pb::MemberInfo) -> Result<pb::Status, CallError> {
        let (sent, call) = (Instant::now(), Call::Status(()));
        let Reply::Status(status) = self.call(member, Lane::Control, call, PROBE_DEADLINE).await?
        else {
            return Err(CallError::unexpected());
        };
        if let Some(time_ms) = status.time_ms {
            self.clock.note(member.id, time_ms, sent + sent.elapsed() / 2);
        }
        Ok(status)
    }

    pub async fn probe_all(
        &self,
        members: &[pb::MemberInfo],
    ) -> Vec<Result<pb::Status, CallError>> {
        join_all(members.iter().map(|member| self.probe(member))).await
    }

    async fn call_at(
        &self,
        addr: &str,
        to: &pb::MemberInfo,
        lane: Lane,
        call: Call,
        within: Duration,
    ) -> Result<Reply, CallError> {
        let about = |cause: &str| match to.name.as_str() {
            "" => format!("the member at {addr}: {cause}"),
            name => format!("member {name:?} at {addr}: {cause}"),
        };
        let not_sent =
            |error: tonic::transport::Error| CallError::NotSent(about(&root_cause(&error)));
        let channel = self.channel(addr, lane).map_err(not_sent)?;
        let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let entries = match &call {
            Call::Append(append) => &append.entries[..],
            _ => &[],
        };
        let version =
            entries.iter().map(|entry| entry.format).fold(self.version.load(Relaxed), u32::max);
        let request = pb::Request {
            format: pb::wire_format(version),
            newest_version: NEWEST_VERSION,
            cluster: self.cluster_id().into(),
            to: to.id,
            from: self.from.0,
            from_addr: self.from.1.clone(),
            steady_ms: self.clock.running_ms(),
            process: Some(self.process()),
            keys: matches!(call, Call::Hello(_) | Call::Join(_)).then(|| self.keys.clone()),
            call: Some(call),
        };
        let exchange = async {
            grpc.ready().await.map_err(not_sent)?;
            let path = PathAndQuery::from_static(CALL_PATH);
            grpc.unary(tonic::Request::new(request), path, ProstCodec::default()).await.map_err(
                |status| match causes(&status).any(|cause| cause.is::<tonic::ConnectError>()) {
                    true => CallError::NotSent(about(&root_cause(&status))),
                    false => CallError::Lost(about(&root_cause(&status))),
                },
            )
        };
        let response = tokio::time::timeout(within, exchange).await;
        let late = |_| CallError::Lost(about(&format!("no answer within {within:.1?}")));
        let pb::Response { format, reply, disk_full, newest_version, steady_ms } =
            response.map_err(late)??.into_inner();
        self.book.lock().note_disk(to.id, disk_full);
        if format > WIRE_FORMAT {
            let why = format!("it speaks format {format}, and this release up to {WIRE_FORMAT}");
            return Err(CallError::Lost(about(&why)));
        }
        match reply {
            Some(Reply::Refused(refusal)) => {
                return Err(match refusal.reason() {
                    // These details are written for the operator.
                    Reason::Denied | Reason::DiskFull | Reason::LogFull => refusal.into(),
                    reason => CallError::Refused(reason, about(&refusal.detail)),
                });
            }
            // The reply to a hello or a join may come from another cluster.
            Some(Reply::Hello(_)) => {}
            _ => self.clock.advance(steady_ms),
        }
        self.book.lock().note_version(to.id, newest_version);
        reply.ok_or_else(CallError::unexpected)
    }

    /// Makes the next call connect afresh. Calls under way go on.
    pub fn disconnect(&self, to: &pb::MemberInfo, lane: Lane) {
        let addr = self.book.lock().address(to).to_owned();
        self.channels.lock().remove(&(addr, lane));
    }

    fn channel(&self, addr: &str, lane: Lane) -> Result<Channel, tonic::transport::Error> {
        let mut channels = self.channels.lock();
        let key = (addr.to_owned(), lane);
        if let Some(channel) = channels.get(&key) {
            return Ok(channel.clone());
        }
        let (target, port) = (addr.to_owned(), self.port.clone());
        let connector =
            service_fn(move |_| dial(target.clone(), port.clone()).map_ok(TokioIo::new));
        let ping_timeout = if lane == Lane::Control { CONTROL_PING_TIMEOUT } else { PING_TIMEOUT };
        let channel = Endpoint::from_shared(format!("http://{addr}"))?
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(ping_timeout)
            .keep_alive_while_idle(true)
            .connect_with_connector_lazy(connector);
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
