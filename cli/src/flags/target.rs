//! The flags that name a snapshot, directly or as a proxy's role.

use chancery_manifests::ProxyRole;

use crate::failure::Failure;
use crate::values;

pub const NAME_OR_KIND_HELP: &str = "A snapshot's name, or a kind of manifest such as httproute";

/// The snapshot that a command acts on, as an argument or as a flag.
#[derive(clap::Args)]
pub struct SnapshotArg {
    /// The snapshot's name
    #[arg(value_name = "NAME", value_parser = values::name)]
    positional_name: Option<String>,
    /// The snapshot's name, in place of the argument
    #[arg(long, value_name = "NAME", value_parser = values::name)]
    snapshot: Option<String>,
}

impl SnapshotArg {
    pub fn name(&self) -> Option<&str> {
        self.positional_name.as_deref().or(self.snapshot.as_deref())
    }

    pub fn argument(&self) -> Option<&str> {
        self.positional_name.as_deref()
    }

    pub fn required(&self) -> Result<&str, Failure> {
        self.name().ok_or_else(|| {
            Failure::usage("a snapshot's name is required").hint("`chancery get` lists them")
        })
    }
}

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
