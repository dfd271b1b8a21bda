//! What a local cluster has on disk, and the command lines that follow from it.

use std::path::{Path, PathBuf};

use itertools::Itertools;
use tempfile::TempDir;

use super::ports::{EXAMPLE_BACKEND, EXAMPLE_LISTENER, Ports, loopback};
use crate::commands::bootstrap::Bootstrap;
use crate::failure::{Failure, cannot};
use crate::{envoy, process};

pub const REPLICAS: [&str; 3] = ["a", "b", "c"];
/// The snapshot that the example is for.
pub const SNAPSHOT: &str = "example";
pub const NODE_ID: &str = "dev-envoy";
const EXAMPLE: &str = include_str!("../../../../examples/quickstart.yaml");

pub struct Workspace {
    pub directory: PathBuf,
    pub ports: Ports,
    /// Set if the directory is temporary. Dropping it removes the data.
    pub temporary: Option<TempDir>,
}

impl Workspace {
    pub fn prepare(data_dir: Option<&Path>, base_port: u16) -> Result<Workspace, Failure> {
        let (directory, temporary) = match data_dir {
            Some(directory) => (directory.to_owned(), None),
            None => process::private_directory("chancery-dev-")
                .map(|made| (made.path().to_owned(), Some(made)))?,
        };
        let directory = std::fs::create_dir_all(&directory)
            .and_then(|()| std::path::absolute(&directory))
            .map_err(cannot("make", &directory))?;
        let saved = directory.join("ports.json");
        let ports = Ports::load(&saved)?.map_or_else(|| Ports::choose(base_port), Ok)?;
        let workspace = Workspace { directory, ports, temporary };

        // An existing file is kept: the user may have written or edited it.
        let create = |path: PathBuf, text: String| match path.exists() {
            true => Ok(()),
            false => std::fs::write(&path, text).map_err(cannot("write", &path)),
        };
        create(saved, format!("{:#}\n", serde_json::json!(workspace.ports)))?;
        create(workspace.example_file(), workspace.example())?;
        let bootstrap = Bootstrap {
            xds: workspace.ports.xds.map(|port| loopback(port).into()).into(),
            node_id: Some(NODE_ID.to_owned()),
            node_cluster: Some(SNAPSHOT.to_owned()),
            admin_port: Some(workspace.ports.envoy_admin),
            ..Bootstrap::default()
        };
        create(workspace.bootstrap_file(), chancery_proto::to_yaml(&bootstrap.for_envoy()))?;
        Ok(workspace)
    }

    pub fn example_file(&self) -> PathBuf {
        self.directory.join("example.yaml")
    }

    pub fn bootstrap_file(&self) -> PathBuf {
        self.directory.join("envoy-bootstrap.yaml")
    }

    pub fn log_file(&self, name: &str) -> PathBuf {
        self.directory.join(format!("{name}.log"))
    }

    pub fn example(&self) -> String {
        let port = |port: u16| format!("port_value: {port} ");
        EXAMPLE
            .split(&port(EXAMPLE_LISTENER))
            .map(|piece| piece.replace(&port(EXAMPLE_BACKEND), &port(self.ports.backend)))
            .join(&port(self.ports.listener))
    }

    pub fn admin_addresses(&self) -> [String; 3] {
        self.ports.admin.map(|port| loopback(port).to_string())
    }

    pub fn serve_arguments(&self, replica: usize) -> Vec<String> {
        let peers = REPLICAS.iter().zip(self.ports.peer);
        let members = peers.map(|(name, port)| format!("{name}={}", loopback(port))).join(",");
        let flags = [
            ("--name", REPLICAS[replica].to_owned()),
            ("--data-dir", self.directory.join(REPLICAS[replica]).display().to_string()),
            ("--xds-addr", loopback(self.ports.xds[replica]).to_string()),
            ("--admin-addr", loopback(self.ports.admin[replica]).to_string()),
            ("--peer-addr", loopback(self.ports.peer[replica]).to_string()),
            ("--initial-cluster", members),
        ];
        let words = flags.into_iter().flat_map(|(flag, value)| [flag.to_owned(), value]);
        std::iter::once("serve".to_owned()).chain(words).collect()
    }

    pub fn envoy_arguments(&self) -> Vec<String> {
        let config = ["-c".to_owned(), self.bootstrap_file().display().to_string()];
        config.into_iter().chain(envoy::STANDALONE_FLAGS.map(str::to_owned)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_gets_the_chosen_ports() {
        let mut workspace = Workspace::prepare(None, 0).unwrap();
        (workspace.ports.listener, workspace.ports.backend) = (EXAMPLE_BACKEND, EXAMPLE_LISTENER);
        let example = chancery_proto::read_value(workspace.example().as_bytes()).unwrap();
        let port = |path| format!("/static_resources/{path}/address/socket_address/port_value");
        assert_eq!(example.pointer(&port("listeners/0")).unwrap(), EXAMPLE_BACKEND);
        let host = "clusters/0/load_assignment/endpoints/0/lb_endpoints/0/endpoint";
        assert_eq!(example.pointer(&port(host)).unwrap(), EXAMPLE_LISTENER);
        assert_eq!(example["name"], SNAPSHOT);
    }
}
