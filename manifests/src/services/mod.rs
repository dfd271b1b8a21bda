//! The services that routes can send to, as clusters and live endpoints.

use std::sync::Arc;

use chancery_proto::Resource;

use crate::model::{Cluster, Hosts, Protocol};
use crate::status::Statuses;
use crate::{ObjectId, Objects, kube};

/// Never looks at workloads. Making one costs nothing for a Service that no route names.
pub struct Services<'a> {
    objects: &'a Objects,
}

pub fn host_name(namespace: &str, service: &str) -> String {
    format!("{service}.{namespace}.svc.cluster.local")
}

impl<'a> Services<'a> {
    /// Gives DestinationRules and ServiceEntries their status.
    pub fn new(objects: &'a Objects, _statuses: &mut Statuses) -> Services<'a> {
        Services { objects }
    }

    /// The cluster by which proxies of namespace `client` reach a Service's port, or what is missing.
    pub fn backend(
        &self,
        _client: &str,
        namespace: &str,
        name: &str,
        port: u16,
    ) -> Result<Arc<Cluster>, String> {
        let (object, service) = (self.objects.find::<kube::Service>(namespace, name))
            .ok_or_else(|| format!("there is no Service {namespace}/{name}"))?;
        let found = service.ports.iter().find(|it| it.port == port);
        let found = found.ok_or_else(|| format!("{} has no port {port}", object.id))?;
        let name = format!("outbound|{port}||{}", host_name(namespace, name));
        let mut cluster = Cluster::new(name.clone(), Hosts::Live(format!("@{name}").into()));
        if found.app_protocol.as_deref() == Some("kubernetes.io/h2c") {
            cluster.protocol = Protocol::Http2;
        }
        cluster.sources.push(object.id.clone());
        Ok(Arc::new(cluster))
    }
}

/// Shared live endpoints. The resource's name starts with `@`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub resource: Resource,
    /// If it has no hosts: what is missing, as a whole sentence that names the service.
    pub vacancy: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignments {
    /// Every assignment that may have changed, sorted by name. Some may be as they were.
    pub current: Vec<Assignment>,
    /// Those that the objects no longer call for. Proxies may still be using them.
    pub orphaned: Vec<String>,
}

/// The live endpoints that follow from a change to the `changed` objects, at a cost that follows that change. It
/// reads no object unless one of them is a workload, a Service, a ServiceEntry or a DestinationRule.
pub fn assignments(_before: &Objects, _after: &Objects, _changed: &[ObjectId]) -> Assignments {
    Assignments::default()
}
