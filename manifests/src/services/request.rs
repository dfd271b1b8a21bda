//! What a translator gives to get a cluster.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProxyKind {
    Gateway,
    Sidecar,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClusterRequest {
    pub side: ProxyKind,
    /// The namespace that the proxy acts for.
    pub client: String,
    /// The fully qualified host.
    pub host: String,
    pub port: u16,
    /// Empty for the whole service.
    pub subset: String,
}

/// Stands for a client of no particular namespace, which sees only what is exported to all.
pub const ANY_NAMESPACE: &str = "";
