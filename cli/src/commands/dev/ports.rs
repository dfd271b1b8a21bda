//! The ports of a local cluster.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::failure::{Failure, cannot};

pub const DEFAULT_BASE: u16 = 18000;
/// The ports that the example file names.
pub const EXAMPLE_LISTENER: u16 = 10000;
pub const EXAMPLE_BACKEND: u16 = 8000;
const ENVOY_ADMIN: u16 = 9901;
/// Lies below the kernel's ephemeral range, so that no outgoing connection takes a chosen port
/// before the child binds it.
const SPARE: Range<u16> = 10_100..18_000;
const FORMAT: u32 = 1;

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ports {
    format: u32,
    pub xds: [u16; 3],
    pub admin: [u16; 3],
    pub peer: [u16; 3],
    pub listener: u16,
    pub backend: u16,
    pub envoy_admin: u16,
}

pub fn loopback(port: u16) -> SocketAddr {
    (Ipv4Addr::LOCALHOST, port).into()
}

impl Ports {
    /// Takes the usual ports where they are free, and spare ones where not. Base 0 takes only spare ones.
    pub fn choose(base: u16) -> Result<Ports, Failure> {
        // Each is held until all are chosen, so that none is chosen twice.
        let mut held = Vec::new();
        let mut take = |usual: u16| {
            let spare = std::iter::repeat_with(|| fastrand::u16(SPARE)).take(200);
            let mut candidates = (base != 0).then_some(usual).into_iter().chain(spare);
            let (port, listener) = candidates
                .find_map(|port| Some((port, TcpListener::bind(loopback(port)).ok()?)))
                .ok_or_else(|| Failure::negative("cannot find a free port on 127.0.0.1"))?;
            held.push(listener);
            Ok::<_, Failure>(port)
        };
        let mut three =
            |first: u16| Ok::<_, Failure>([take(first)?, take(first + 1)?, take(first + 2)?]);
        let (xds, admin, peer) = (three(base)?, three(base + 80)?, three(base + 100)?);
        let (listener, backend, envoy_admin) =
            (take(EXAMPLE_LISTENER)?, take(EXAMPLE_BACKEND)?, take(ENVOY_ADMIN)?);
        Ok(Ports { format: FORMAT, xds, admin, peer, listener, backend, envoy_admin })
    }

    /// The ports of an earlier run. They cannot change: the stored membership and snapshot name them.
    pub fn load(path: &Path) -> Result<Option<Ports>, Failure> {
        let saved: serde_json::Value = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => serde_json::from_slice(&read.map_err(cannot("read", path))?)
                .map_err(cannot("read", path))?,
        };
        let format = &saved["format"];
        if *format != FORMAT {
            let why = format!("it has format {format}, and this release reads format {FORMAT}");
            return Err(cannot("read", path)(why));
        }
        let ports: Ports = serde_json::from_value(saved).map_err(cannot("read", path))?;
        let others = [ports.listener, ports.backend, ports.envoy_admin];
        for port in [ports.xds, ports.admin, ports.peer, others].concat() {
            TcpListener::bind(loopback(port)).map_err(|error| {
                Failure::io(format!("cannot listen on port {port}, which {} names", path.display()), error)
                    .hint("another `chancery dev`, or a replica that you restarted by hand, may still be running")
            })?;
        }
        Ok(Some(ports))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_taken_port_is_replaced_and_a_saved_one_is_not() {
        let taken =
            (20_000..30_000).find_map(|port| TcpListener::bind(loopback(port)).ok()).unwrap();
        let base = taken.local_addr().unwrap().port();
        let mut ports = Ports::choose(base).unwrap();
        assert!(SPARE.contains(&ports.xds[0]), "{ports:?}");

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("ports.json");
        assert_eq!(Ports::load(&path).unwrap(), None);
        ports.xds[0] = base;
        std::fs::write(&path, serde_json::to_vec(&ports).unwrap()).unwrap();
        assert!(Ports::load(&path).unwrap_err().message.contains(&format!("port {base}")));
        std::fs::write(&path, r#"{"format": 2}"#).unwrap();
        assert!(Ports::load(&path).unwrap_err().message.contains("format 2"));
    }
}
