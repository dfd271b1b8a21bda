//! What a fleet of simulated proxies is like.

use serde::Serialize;

use crate::mesh::Mesh;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Sotw,
    Delta,
}

impl Mode {
    pub fn label(self) -> &'static str {
        match self {
            Mode::Sotw => "sotw",
            Mode::Delta => "delta",
        }
    }
}

#[derive(Clone, Copy)]
pub struct FleetConfig {
    /// What the proxies' ids start with.
    pub name: &'static str,
    pub mesh: Mesh,
    pub mode: Mode,
    pub proxies: usize,
    pub streams_per_connection: usize,
    /// The HTTP/2 receive window. By default it is so large, as in Envoy, that it never holds a server back.
    pub window: u32,
    /// Whether every request carries a `Node` as large as Envoy's.
    pub full_node: bool,
    /// Whether each proxy expects a snapshot named by its id.
    pub own_snapshots: bool,
}

impl FleetConfig {
    pub fn new(mode: Mode, proxies: usize) -> FleetConfig {
        FleetConfig {
            name: "proxy",
            mesh: Mesh::STANDARD,
            mode,
            proxies,
            streams_per_connection: 1,
            window: 16 << 20,
            full_node: false,
            own_snapshots: false,
        }
    }
}

pub fn proxy_id(fleet: &str, index: usize) -> String {
    format!("{fleet}-{index:06}")
}
