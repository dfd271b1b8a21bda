//! The services that routes can send to, as clusters and live endpoints.

mod assignments;
mod cluster;
pub mod credentials;
pub mod hosts;
mod links;
mod orphan;
pub mod report;
mod rules;
mod service;
mod tuning;
mod wire;
mod workloads;

use std::cell::RefCell;
use std::sync::Arc;

pub use self::assignments::{Assignment, Assignments, assignments};
pub use self::hosts::host_name;
pub use self::links::Links;
pub use self::orphan::Orphan;
pub use self::rules::ROOT_NAMESPACE;
pub use self::service::{Service, Speech, hosts_under};
use crate::gateway::BackendTlsPolicy;
use crate::model::{Cluster, HashMap};
use crate::status::{Condition, RESOLVED_REFS, Statuses};
use crate::{Kind, Object, Objects, kube};

/// Never looks at workloads. Making one costs nothing for a Service that no route names.
pub struct Services<'a> {
    pub objects: &'a Objects,
    clusters: RefCell<HashMap<Target, Result<Arc<Cluster>, Missing>>>,
}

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

/// Why there is no cluster.
#[derive(Clone, Debug)]
pub struct Missing {
    pub reason: &'static str,
    pub message: String,
}

impl Missing {
    pub fn backend(message: String) -> Missing {
        Missing { reason: "BackendNotFound", message }
    }

    fn unusable(message: String) -> Missing {
        Missing { reason: "BackendNotUsable", message }
    }

    /// For a host that `client` cannot see.
    pub fn service(objects: &Objects, host: &str, client: &str) -> Missing {
        if let Some(hidden) = Service::all_of(objects, host).first() {
            let message = format!("{} is not exported to the namespace {client}", hidden.object.id);
            return Missing { reason: "RefNotPermitted", message };
        }
        Missing::backend(match (hosts::service_of(host), abbreviated(objects, host)) {
            (Some((namespace, name)), _) => {
                format!("there is no Service {namespace}/{name}, and no ServiceEntry for {host}")
            }
            (None, Some(full)) => format!("no service has the host {host}; write {full} in full"),
            (None, None) => format!("there is no ServiceEntry for {host}"),
        })
    }

    pub fn condition(&self) -> Condition {
        Condition::new(RESOLVED_REFS, false, self.reason, self.message.clone())
    }
}

/// The host of the Service that `NAME.NAMESPACE` means to a resolver, though not to Istio.
pub fn abbreviated(objects: &Objects, host: &str) -> Option<String> {
    let (name, namespace) = host.strip_suffix(".svc").unwrap_or(host).split_once('.')?;
    objects.find::<kube::Service>(namespace, name).map(|_| host_name(namespace, name))
}

impl<'a> Services<'a> {
    /// All that a cluster depends on.
    pub const KINDS: [Kind; 4] =
        [Kind::Service, Kind::ServiceEntry, Kind::DestinationRule, Kind::Secret];

    /// Gives DestinationRules and ServiceEntries their status.
    pub fn new(objects: &'a Objects, statuses: &mut Statuses) -> Services<'a> {
        report::entries(objects, statuses);
        report::rules(objects, statuses);
        Services::without_status(objects)
    }

    pub fn without_status(objects: &'a Objects) -> Services<'a> {
        Services { objects, clusters: RefCell::default() }
    }

    /// The cluster by which proxies of namespace `client` reach a Service's port, or what is missing.
    pub fn backend(
        &self,
        side: Side,
        client: &str,
        namespace: &str,
        name: &str,
        port: u16,
    ) -> Result<Arc<Cluster>, String> {
        if self.objects.find::<kube::Service>(namespace, name).is_none() {
            return Err(format!("there is no Service {namespace}/{name}"));
        }
        let (client, host) = (client.to_owned(), host_name(namespace, name));
        let target = Target { side, client, host, port, subset: String::new() };
        self.cluster(target).map_err(|missing| missing.message)
    }

    /// A BackendTLSPolicy that names this port of a host.
    pub fn tls_policy(&self, host: &str, port: u16) -> Option<&'a Object> {
        self.objects.of_kind(Kind::BackendTlsPolicy).next()?;
        let (namespace, name) = hosts::service_of(host)?;
        let (_, service) = self.objects.find::<kube::Service>(namespace, name)?;
        let is_port = |section: &String| {
            service.ports.iter().any(|it| it.port == port && it.name == *section)
        };
        let mut policies = self.objects.links.to::<BackendTlsPolicy>(host.to_owned()).into_iter();
        let found = policies.find(|(_, policy)| {
            policy
                .target_refs
                .iter()
                .any(|it| it.to.name == name && it.section_name.as_ref().is_none_or(is_port))
        });
        found.map(|(object, _)| object)
    }

    pub fn cluster(&self, target: Target) -> Result<Arc<Cluster>, Missing> {
        let mut clusters = self.clusters.borrow_mut();
        clusters
            .entry(target)
            .or_insert_with_key(|it| cluster::build(self.objects, it).map(Arc::new))
            .clone()
    }
}
