//! Who asks for which cluster.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ProxyKind {
    Gateway,
    Sidecar,
}

/// Who asks for which cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct ClusterRequest {
    pub side: ProxyKind,
    /// The namespace that the proxy acts for.
    pub client: String,
    /// Fully qualified.
    pub host: String,
    pub port: u16,
    /// Empty for the whole service.
    pub subset: String,
}

/// Stands for every namespace where one is expected.
pub const ANY_NAMESPACE: &str = "";
