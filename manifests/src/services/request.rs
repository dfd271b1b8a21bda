//! Who asks for which cluster.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    Gateway,
    Sidecar,
}

/// Who asks for which cluster.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Target {
    pub side: Side,
    /// The namespace that the proxy acts for.
    pub client: String,
    /// Fully qualified.
    pub host: String,
    pub port: u16,
    /// Empty for the whole service.
    pub subset: String,
}

/// Stands for every namespace where one is expected.
pub const EVERYONE: &str = "";
