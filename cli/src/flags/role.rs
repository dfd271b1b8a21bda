//! The flags that name a proxy's role.

use chancery_manifests::ProxyRole;

/// A proxy's role, which is the name of its snapshot.
#[derive(Default, clap::Args)]
#[group(id = "role", multiple = false)]
pub struct RoleFlags {
    /// The role of a proxy that serves this Gateway API Gateway
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = ProxyRole::gateway)]
    gateway: Option<ProxyRole>,
    /// The role of a proxy with these labels, which serves the Istio Gateways that select them
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = ProxyRole::selector)]
    selector: Option<ProxyRole>,
    /// The role of a sidecar in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = ProxyRole::sidecar)]
    sidecar: Option<ProxyRole>,
}

impl RoleFlags {
    pub fn get(&self) -> Option<&ProxyRole> {
        self.gateway.as_ref().or(self.selector.as_ref()).or(self.sidecar.as_ref())
    }
}
