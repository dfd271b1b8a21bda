//! The live endpoints of one port and subset of a service.

use std::collections::BTreeSet;

use chancery_proto::Resource;
use itertools::Itertools;

use super::service::Service;
use super::workloads::Workload;
use super::{destination_rules, load_assignment};
use crate::objects::istio::Resolution;
use crate::objects::{Labels, Objects, format_labels};

/// Shared live endpoints. The resource's name starts with `@`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub resource: Resource,
    /// If there are no hosts, a full sentence that names the service and says what is missing.
    pub empty_reason: Option<String>,
}

/// Each service of `host` that has live endpoints, with every set of labels by which a subset selects among them.
pub fn static_services<'a>(
    objects: &'a Objects,
    host: &str,
) -> impl Iterator<Item = (Service<'a>, BTreeSet<&'a Labels>)> {
    static WHOLE: Labels = Labels::new();
    let services = Service::all_of(objects, host).into_iter();
    services.filter(|service| service.resolution() == Resolution::Static).map(move |service| {
        let rules = destination_rules::covering(objects, host).into_iter().flatten();
        let subsets = rules.flat_map(|(_, rule)| &rule.subsets).map(|subset| &subset.labels);
        (service, subsets.chain([&WHOLE]).collect())
    })
}

pub fn build_assignment(
    service: &Service<'_>,
    port: u16,
    labels: &Labels,
    all: &Result<Vec<Workload<'_>>, String>,
) -> Assignment {
    let mut chosen: Vec<_> = all.iter().flatten().filter(|workload| workload.has(labels)).collect();
    if chosen.iter().any(|workload| !workload.is_draining) {
        chosen.retain(|workload| !workload.is_draining);
    }
    let mut chosen = chosen.into_iter().unique_by(|workload| workload.address).collect_vec();
    chosen.sort_by_key(|workload| (workload.locality, workload.address));

    let id = &service.object.id;
    let empty_reason = chosen.is_empty().then(|| match all {
        Err(why) => format!("{id} has no endpoints for port {port}: {why}"),
        Ok(all) => {
            let hint = "; an EndpointSlice has no labels, so its targetRef must name a stored Pod";
            let hint = if all.iter().all(Workload::has_known_labels) { "" } else { hint };
            let labels = format_labels(labels);
            format!("no endpoint of {id} for port {port} has the labels {labels}{hint}")
        }
    });
    let name = service.assignment(port, labels);
    let resource = Resource {
        kind: chancery_proto::Kind::Endpoints,
        body: load_assignment::assignment(&name, &chosen).into(),
        name,
        ttl: None,
        references: Vec::new(),
        aliases: Vec::new(),
    };
    Assignment { resource, empty_reason }
}
