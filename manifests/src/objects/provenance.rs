//! The annotations that Chancery puts on what Kubernetes clusters bring. They are a stored format.

use std::collections::BTreeMap;

use serde_json::Value;

pub const CLUSTER: &str = "chancery.internal/cluster";
pub const REFUSED: &str = "chancery.internal/refused";
pub const PORT_NAMES: &str = "chancery.internal/port-names";
/// No writer can set these.
pub const ANNOTATIONS: [&str; 3] = [CLUSTER, REFUSED, PORT_NAMES];
/// From the bridge, on an EndpointSlice: for each of its ports, the name that the Service has as `targetPort`.
pub const TARGET_PORTS: &str = "chancery.internal/target-ports";

/// For each cluster, its own name for each port that its copy of a Service names otherwise.
pub type PortNames = BTreeMap<String, BTreeMap<String, String>>;

pub struct Provenance {
    /// `None` for an object that was applied by hand.
    pub cluster: Option<String>,
    /// Set on a policy that closes its targets, such as the stand-in for a refused one, which has nothing else.
    pub refusal: Option<String>,
    pub(crate) port_names: PortNames,
    pub(crate) target_ports: BTreeMap<String, String>,
}

impl Provenance {
    /// `json` is a whole object.
    pub(super) fn of(json: &Value) -> Provenance {
        let text = |key| json["metadata"]["annotations"][key].as_str();
        let port_names = text(PORT_NAMES).and_then(|names| serde_json::from_str(names).ok());
        let target_ports = text(TARGET_PORTS).and_then(|names| serde_json::from_str(names).ok());
        Provenance {
            target_ports: target_ports.unwrap_or_default(),
            cluster: text(CLUSTER).map(str::to_owned),
            refusal: text(REFUSED).map(str::to_owned),
            port_names: port_names.unwrap_or_default(),
        }
    }

    /// The name that the slices of `cluster` have for this Service's port.
    pub(crate) fn port_name<'a>(&'a self, cluster: Option<&str>, port: &'a str) -> &'a str {
        let own = cluster.and_then(|cluster| self.port_names.get(cluster)?.get(port));
        own.map_or(port, String::as_str)
    }

    /// Why a stand-in closes its targets, as a clause.
    pub(crate) fn why_closed(&self) -> Option<String> {
        self.refusal.as_ref().map(|why| format!("the policy is refused: {why}"))
    }
}
