//! The flags that name a proxy's role.

use chancery_manifests::Role;

/// A proxy's role, which is the name of its snapshot.
#[derive(Default, clap::Args)]
#[group(id = "role", multiple = false)]
pub struct RoleFlags {
    /// The role of a proxy that serves this Gateway API Gateway
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = Role::gateway)]
    gateway: Option<Role>,
    /// The role of a proxy with these labels, which serves the Istio Gateways that select them
    #[arg(long, value_name = "KEY=VALUE,...", value_parser = Role::selector)]
    selector: Option<Role>,
    /// The role of a sidecar in this namespace
    #[arg(long, value_name = "NAMESPACE", value_parser = Role::sidecar)]
    sidecar: Option<Role>,
}

impl RoleFlags {
    pub fn get(&self) -> Option<&Role> {
        self.gateway.as_ref().or(self.selector.as_ref()).or(self.sidecar.as_ref())
    }
}
