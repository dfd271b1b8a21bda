//! Reads a discovery request in place.
//!
//! A state-of-the-world ACK repeats every subscribed name, and may carry a 61 KB `Node`. Decoding those is most of
//! what an ACK would cost, so names are only summed here, and the node is left as bytes until someone needs it.

use prost::Message;
use prost::encoding::{WireType, decode_key, decode_varint};

use super::Mode;
use crate::names::fingerprint;
use crate::subscription::WILDCARD;

const MAX_NAME_BYTES: usize = 4096;
const MAX_NODE_TEXT_BYTES: usize = 1024;
const MAX_ERROR_BYTES: usize = 4096;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("the request is not a valid discovery request: {0}")]
    Encoding(&'static str),
    #[error("a resource name is longer than {MAX_NAME_BYTES} bytes")]
    LongName,
    #[error("node.id or node.cluster is longer than {MAX_NODE_TEXT_BYTES} bytes")]
    LongNode,
}

#[derive(Debug, Default)]
pub struct Request<'a> {
    pub node: Option<&'a [u8]>,
    pub type_url: &'a str,
    pub nonce: &'a str,
    /// State of the world only.
    pub version: &'a str,
    /// Every name in state of the world, the added ones in delta.
    pub names: NameList<'a>,
    pub unsubscribe: NameList<'a>,
    claims: NameList<'a>,
    error: Option<&'a [u8]>,
}

/// The values of one repeated field, left where they are.
#[derive(Clone, Copy, Debug, Default)]
pub struct NameList<'a> {
    message: &'a [u8],
    tag: u32,
    pub count: usize,
    pub has_wildcard: bool,
    /// Equals `Names::id` of the names other than the wildcard, if they are canonical and distinct.
    pub sum: u64,
}

impl<'a> NameList<'a> {
    fn note(&mut self, message: &'a [u8], tag: u32) {
        (self.message, self.tag) = (message, tag);
        self.count += 1;
    }

    fn note_name(&mut self, message: &'a [u8], tag: u32, name: &[u8]) -> Result<(), Malformed> {
        if name.len() > MAX_NAME_BYTES {
            return Err(Malformed::LongName);
        }
        self.note(message, tag);
        if name == WILDCARD.as_bytes() {
            self.has_wildcard = true;
        } else {
            self.sum = self.sum.wrapping_add(fingerprint(name));
        }
        Ok(())
    }

    fn values(self) -> impl Iterator<Item = &'a [u8]> {
        Fields(self.message)
            .map_while(Result::ok)
            .filter(move |(tag, _)| *tag == self.tag)
            .map(|(_, value)| value)
    }

    pub fn iter(self) -> impl Iterator<Item = Result<&'a str, Malformed>> {
        self.values().map(text)
    }
}

impl<'a> Request<'a> {
    pub fn parse(mode: Mode, message: &'a [u8]) -> Result<Request<'a>, Malformed> {
        let mut request = Request::default();
        for field in Fields(message) {
            let (tag, value) = field?;
            match (mode, tag) {
                (_, 3) => request.names.note_name(message, tag, value)?,
                (Mode::Sotw, 1) => request.version = text(value)?,
                (Mode::Sotw, 2) | (Mode::Delta, 1) => request.node = Some(value),
                (Mode::Sotw, 4) | (Mode::Delta, 2) => request.type_url = text(value)?,
                (Mode::Sotw, 5) | (Mode::Delta, 6) => request.nonce = text(value)?,
                (Mode::Sotw, 6) | (Mode::Delta, 7) => request.error = Some(value),
                (Mode::Delta, 4) => request.unsubscribe.note_name(message, tag, value)?,
                (Mode::Delta, 5) => request.claims.note(message, tag),
                _ => {}
            }
        }
        Ok(request)
    }

    pub fn claim_count(&self) -> usize {
        self.claims.count
    }

    /// A delta client's `initial_resource_versions`, as name and version.
    pub fn claims(&self) -> impl Iterator<Item = Result<(&'a str, &'a str), Malformed>> + use<'a> {
        self.claims.values().map(|pair| Ok((text(field(pair, 1)?)?, text(field(pair, 2)?)?)))
    }

    /// The client's own words if this is a NACK, cut to a bounded length.
    pub fn error(&self) -> Option<String> {
        let message = field(self.error?, 2).unwrap_or_default();
        if message.is_empty() {
            return Some("rejected without a reason".to_owned());
        }
        Some(String::from_utf8_lossy(&message[..message.len().min(MAX_ERROR_BYTES)]).into_owned())
    }
}

fn text(bytes: &[u8]) -> Result<&str, Malformed> {
    std::str::from_utf8(bytes).map_err(|_| Malformed::Encoding("a string is not UTF-8"))
}

fn field(message: &[u8], wanted: u32) -> Result<&[u8], Malformed> {
    Fields(message).try_fold(&[][..], |last, field| {
        field.map(|(tag, value)| if tag == wanted { value } else { last })
    })
}

/// The length-delimited fields of a message. Others are skipped: no field that we read is one.
pub(super) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    fn take(&mut self, length: u64) -> Option<&'a [u8]> {
        let (value, rest) = self.0.split_at_checked(length.try_into().ok()?)?;
        self.0 = rest;
        Some(value)
    }

    fn step(&mut self) -> Option<Option<(u32, &'a [u8])>> {
        let (tag, wire_type) = decode_key(&mut self.0).ok()?;
        match wire_type {
            WireType::LengthDelimited => {
                let length = decode_varint(&mut self.0).ok()?;
                Some(Some((tag, self.take(length)?)))
            }
            WireType::Varint => decode_varint(&mut self.0).ok().map(|_| None),
            WireType::SixtyFourBit => self.take(8).map(|_| None),
            WireType::ThirtyTwoBit => self.take(4).map(|_| None),
            WireType::StartGroup | WireType::EndGroup => None,
        }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, &'a [u8]), Malformed>;

    fn next(&mut self) -> Option<Self::Item> {
        while !self.0.is_empty() {
            match self.step() {
                Some(Some(field)) => return Some(Ok(field)),
                Some(None) => {}
                None => {
                    self.0 = &[];
                    return Some(Err(Malformed::Encoding("its protobuf encoding is broken")));
                }
            }
        }
        None
    }
}

/// The little of `envoy.config.core.v3.Node` that is kept.
#[derive(Clone, PartialEq, Message)]
pub struct Node {
    #[prost(string, tag = "1")]
    pub id: String,
    #[prost(string, tag = "2")]
    pub cluster: String,
    #[prost(message, optional, tag = "4")]
    locality: Option<Locality>,
    #[prost(string, tag = "6")]
    pub user_agent_name: String,
    #[prost(string, tag = "7")]
    user_agent_version: String,
    #[prost(message, optional, tag = "8")]
    user_agent_build_version: Option<BuildVersion>,
}

#[derive(Clone, PartialEq, Message)]
struct Locality {
    #[prost(string, tag = "1")]
    region: String,
}

#[derive(Clone, PartialEq, Message)]
struct BuildVersion {
    #[prost(message, optional, tag = "1")]
    version: Option<SemanticVersion>,
}

#[derive(Clone, PartialEq, Message)]
struct SemanticVersion {
    #[prost(uint32, tag = "1")]
    major: u32,
    #[prost(uint32, tag = "2")]
    minor: u32,
    #[prost(uint32, tag = "3")]
    patch: u32,
}

impl Node {
    pub fn parse(bytes: &[u8]) -> Result<Node, Malformed> {
        let mut node =
            Node::decode(bytes).map_err(|_| Malformed::Encoding("its node is broken"))?;
        if node.id.len().max(node.cluster.len()) > MAX_NODE_TEXT_BYTES {
            return Err(Malformed::LongNode);
        }
        let region = node.locality.as_mut().map(|locality| &mut locality.region);
        for text in
            [&mut node.user_agent_name, &mut node.user_agent_version].into_iter().chain(region)
        {
            text.truncate(text.floor_char_boundary(MAX_NODE_TEXT_BYTES));
            text.shrink_to_fit();
        }
        Ok(node)
    }

    #[cfg(test)]
    pub fn named(id: &str, cluster: &str) -> Node {
        let (id, cluster, user_agent_name) = (id.into(), cluster.into(), "envoy".into());
        Node { id, cluster, user_agent_name, ..Node::default() }
    }

    pub fn is_envoy(&self) -> bool {
        self.user_agent_name == "envoy"
    }

    pub fn region(&self) -> &str {
        self.locality.as_ref().map_or("", |locality| &locality.region)
    }

    pub fn version(&self) -> String {
        match self.user_agent_build_version.as_ref().and_then(|build| build.version.as_ref()) {
            Some(version) => format!("{}.{}.{}", version.major, version.minor, version.patch),
            None => self.user_agent_version.clone(),
        }
    }
}
