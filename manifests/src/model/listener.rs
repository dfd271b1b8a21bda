//! Ports, and what becomes of a connection to them.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use super::route::{Backend, Origin};
use super::secret::{AltName, Secret};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Listener {
    pub address: SocketAddr,
    /// Connections are redirected to it, and chains match on where they were going.
    pub intercepts: bool,
    /// No two may match the same port, address and server name. Without any the port stays closed.
    pub chains: Vec<FilterChain>,
}

/// Envoy narrows chains down by port, then address, then server name, keeping the most specific at each step, and
/// never goes back. The chain that sets none of the three takes whatever is left without one.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FilterChain {
    /// What asked for it: for a connection that is passed on whole, the route. `None` if Chancery did.
    pub origin: Option<Origin>,
    pub port: Option<u16>,
    /// Addresses with their prefix lengths.
    pub addresses: Vec<(IpAddr, u8)>,
    /// In lower case: exact, or `*suffix`. On a listener that intercepts, a suffix starts with a dot.
    pub server_names: Vec<String>,
    /// Present if TLS ends here.
    pub tls: Option<ServerTls>,
    pub filter: NetworkFilter,
}

impl FilterChain {
    /// Matches every connection, without TLS.
    pub fn new(origin: Option<Origin>, filter: NetworkFilter) -> FilterChain {
        let (addresses, server_names) = (Vec::new(), Vec::new());
        FilterChain { origin, port: None, addresses, server_names, tls: None, filter }
    }

    pub fn is_default(&self) -> bool {
        self.port.is_none() && self.addresses.is_empty() && self.server_names.is_empty()
    }
}

/// Such as `*-dev.example.com`, which a filter chain's own match cannot hold.
pub fn is_partial_wildcard(name: &str) -> bool {
    name.strip_prefix('*').is_some_and(|suffix| !suffix.is_empty() && !suffix.starts_with('.'))
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum NetworkFilter {
    Http {
        table: String,
        mode: HttpMode,
    },
    /// Only weights and clusters count. A share that has no cluster is closed, and so is all if there is none.
    Tcp(Vec<Backend>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum HttpMode {
    /// Clients are strangers: their forwarding headers are not believed, and idle streams end.
    Edge,
    /// As [`HttpMode::Edge`], but a quiet stream stays open, and backends are told of a client's certificate.
    IstioEdge,
    /// The client is the local workload, and does not know of the proxy.
    Sidecar,
    /// The client is the local workload, and sends absolute URLs.
    HttpProxy,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServerTls {
    /// At least one.
    pub certificates: Vec<Arc<Secret>>,
    pub clients: Option<ClientAuth>,
    /// In Envoy's spelling, such as `TLSv1_2`.
    pub min_version: Option<&'static str>,
    pub max_version: Option<&'static str>,
    pub ciphers: Vec<String>,
}

/// How clients' certificates are checked.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ClientAuth {
    pub trust: Arc<Secret>,
    pub mode: ClientCertMode,
    /// If there are any, the certificate must have one of them.
    pub names: Vec<AltName>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ClientCertMode {
    Required,
    Optional,
    /// A certificate is asked for, and the connection goes on whatever comes.
    AcceptUntrusted,
}
