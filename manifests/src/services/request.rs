//! What a translator gives to get a cluster, and why it may get none.

use super::service::Service;
use crate::objects::{Objects, host_name, kube, service_of};
use crate::status::Problem;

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

impl ClusterRequest {
    /// A request for the whole service.
    pub fn new(side: ProxyKind, client: &str, host: String, port: u16) -> ClusterRequest {
        ClusterRequest { side, client: client.to_owned(), host, port, subset: String::new() }
    }
}

pub fn backend_not_found(message: String) -> Problem {
    Problem::new("BackendNotFound", message)
}

/// The problem with a host that `client` cannot see.
pub fn missing_service(objects: &Objects, host: &str, client: &str) -> Problem {
    if let Some(hidden) = Service::all_of(objects, host).first() {
        let message = format!("{} is not exported to the namespace {client}", hidden.object.id);
        return Problem::new("RefNotPermitted", message);
    }
    backend_not_found(match (service_of(host), expand_short_host(objects, host)) {
        (Some((namespace, name)), _) => {
            format!("there is no Service {namespace}/{name}, and no ServiceEntry for {host}")
        }
        (None, Some(full)) => format!("no service has the host {host}; write {full} in full"),
        (None, None) => format!("there is no ServiceEntry for {host}"),
    })
}

/// The full host of the Service that DNS, though not Istio, would resolve `NAME.NAMESPACE` to.
pub fn expand_short_host(objects: &Objects, host: &str) -> Option<String> {
    let (name, namespace) = host.strip_suffix(".svc").unwrap_or(host).split_once('.')?;
    objects.find::<kube::Service>(namespace, name).map(|_| host_name(namespace, name))
}
