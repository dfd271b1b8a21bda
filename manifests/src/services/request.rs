//! What a translator gives to get a cluster, and why it may get none.

use super::service::Service;
use crate::objects::{Objects, host_name, kube, service_of};
use crate::status::{Condition, RESOLVED_REFS};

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

#[derive(Clone, Debug)]
pub struct BackendError {
    pub reason: &'static str,
    pub message: String,
}

impl BackendError {
    pub fn backend(message: String) -> BackendError {
        BackendError { reason: "BackendNotFound", message }
    }

    pub fn unusable(message: String) -> BackendError {
        BackendError { reason: "BackendNotUsable", message }
    }

    /// The error for a host that `client` cannot see.
    pub fn service(objects: &Objects, host: &str, client: &str) -> BackendError {
        if let Some(hidden) = Service::all_of(objects, host).first() {
            let message = format!("{} is not exported to the namespace {client}", hidden.object.id);
            return BackendError { reason: "RefNotPermitted", message };
        }
        BackendError::backend(match (service_of(host), expand_short_host(objects, host)) {
            (Some((namespace, name)), _) => {
                format!("there is no Service {namespace}/{name}, and no ServiceEntry for {host}")
            }
            (None, Some(full)) => {
                format!("no service has the host {host}; write {full} in full")
            }
            (None, None) => format!("there is no ServiceEntry for {host}"),
        })
    }

    pub fn condition(&self) -> Condition {
        Condition::new(RESOLVED_REFS, false, self.reason, self.message.clone())
    }
}

/// The full host of the Service that DNS, though not Istio, would resolve `NAME.NAMESPACE` to.
pub fn expand_short_host(objects: &Objects, host: &str) -> Option<String> {
    let (name, namespace) = host.strip_suffix(".svc").unwrap_or(host).split_once('.')?;
    objects.find::<kube::Service>(namespace, name).map(|_| host_name(namespace, name))
}
