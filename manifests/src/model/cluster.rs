//! Where requests go, and how they get there.

use std::sync::Arc;

use super::{AltName, Secret};
use crate::ObjectId;

/// Within one proxy, equal names must mean equal clusters: a variant needs a name of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cluster {
    pub name: String,
    pub hosts: Hosts,
    pub protocol: Protocol,
    pub tls: Option<ClientTls>,
    /// What picks the host, if the cluster balances by hash. Routes to it compute the hash.
    pub hash_key: Option<HashKey>,
    /// The objects that shaped it.
    pub sources: Vec<ObjectId>,
}

impl Cluster {
    pub fn new(name: String, hosts: Hosts) -> Cluster {
        let protocol = Protocol::Http1;
        Cluster { name, hosts, protocol, tls: None, hash_key: None, sources: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Hosts {
    /// The shared live endpoints of this name.
    Live(Arc<str>),
    /// Wherever the connection was going before it was redirected.
    OriginalDestination,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Protocol {
    /// Also for connections that are passed on whole.
    Http1,
    Http2,
    /// Whichever the client used.
    Client,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HashKey {
    Header(String),
    Cookie { name: String, path: String, ttl: Option<std::time::Duration> },
    QueryParameter(String),
    SourceAddress,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClientTls {
    pub server_name: Option<String>,
    /// Without it the server's certificate is not checked.
    pub trust: Option<Arc<Secret>>,
    /// If there are any, the server's certificate must have one of them.
    pub names: Vec<AltName>,
    pub certificate: Option<Arc<Secret>>,
}
