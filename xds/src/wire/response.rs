//! Discovery responses, encoded as whole gRPC frames that any number of streams can send as they are.

use std::time::Duration;

use bytes::{BufMut, Bytes};
use chancery_proto::Kind;
use prost::Message;

use super::FRAME_HEADER;
use crate::model::Entry;

const RESOURCE_TYPE_URL: &str = "type.googleapis.com/envoy.service.discovery.v3.Resource";

#[derive(Clone, PartialEq, Message)]
pub struct Any {
    #[prost(string, tag = "1")]
    pub type_url: String,
    #[prost(bytes = "bytes", tag = "2")]
    pub value: Bytes,
}

impl Any {
    pub fn of(kind: Kind, entry: &Entry) -> Option<Any> {
        Some(Any { type_url: kind.type_url().to_owned(), value: entry.content.body.clone()? })
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Ttl {
    #[prost(uint64, tag = "1")]
    seconds: u64,
    #[prost(uint32, tag = "2")]
    nanos: u32,
}

impl From<Duration> for Ttl {
    fn from(ttl: Duration) -> Ttl {
        Ttl { seconds: ttl.as_secs(), nanos: ttl.subsec_nanos() }
    }
}

/// `envoy.service.discovery.v3.Resource`.
#[derive(Clone, PartialEq, Message)]
pub struct Resource {
    #[prost(string, tag = "1")]
    pub version: String,
    #[prost(message, optional, tag = "2")]
    pub resource: Option<Any>,
    #[prost(string, tag = "3")]
    pub name: String,
    #[prost(string, repeated, tag = "4")]
    pub aliases: Vec<String>,
    #[prost(message, optional, tag = "6")]
    pub ttl: Option<Ttl>,
}

impl Resource {
    /// Without a body it only renews the TTL.
    pub fn heartbeat(entry: &Entry, version: String) -> Resource {
        let ttl = entry.content.ttl.map(Ttl::from);
        Resource { version, name: entry.name().to_string(), ttl, ..Resource::default() }
    }

    pub fn whole(kind: Kind, entry: &Entry, version: String) -> Resource {
        let aliases = entry.content.aliases.to_vec();
        Resource { resource: Any::of(kind, entry), aliases, ..Resource::heartbeat(entry, version) }
    }

    /// How state of the world carries a TTL.
    pub fn wrapped(&self) -> Any {
        Any { type_url: RESOURCE_TYPE_URL.to_owned(), value: self.encode_to_vec().into() }
    }
}

#[derive(Clone, PartialEq, Message)]
pub struct Sotw {
    #[prost(string, tag = "1")]
    pub version_info: String,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Any>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
}

#[derive(Clone, PartialEq, Message)]
pub struct Delta {
    #[prost(string, tag = "1")]
    pub system_version_info: String,
    #[prost(message, repeated, tag = "2")]
    pub resources: Vec<Resource>,
    #[prost(string, tag = "4")]
    pub type_url: String,
    #[prost(string, tag = "5")]
    pub nonce: String,
    #[prost(string, repeated, tag = "6")]
    pub removed_resources: Vec<String>,
}

pub fn frame(message: &impl Message) -> Bytes {
    let length = message.encoded_len();
    let mut frame = Vec::with_capacity(FRAME_HEADER + length);
    frame.put_u8(0);
    frame.put_u32(length as u32);
    message.encode_raw(&mut frame);
    frame.into()
}
