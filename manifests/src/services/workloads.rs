//! The hosts behind one port of a service.

use std::collections::HashSet;
use std::net::SocketAddr;

use super::locality::TOPOLOGY_LABELS;
use super::service::{Port, Service};
use crate::objects::istio::WorkloadEntry;
use crate::objects::kube::{self, EndpointSlice, Endpoints, TargetPort, Transport};
use crate::objects::{Labels, Object, Objects, index};

pub struct Workload<'a> {
    pub address: SocketAddr,
    /// Region, zone and sub-zone.
    pub locality: [&'a str; 3],
    pub weight: u32,
    /// A draining host is used only while there is no other.
    pub is_draining: bool,
    /// Two sets of labels. The first that has a key gives its value.
    labels: [Option<&'a Labels>; 2],
}

impl<'a> Workload<'a> {
    fn of_entry(
        object: Option<&'a Object>,
        entry: &'a WorkloadEntry,
        port: u16,
    ) -> Option<Workload<'a>> {
        let labels = [object.map(|object| &object.labels), Some(&entry.labels)];
        Some(Workload {
            address: SocketAddr::new(entry.address.parse().ok()?, port),
            locality: match &*entry.locality {
                "" => labelled_locality(labels, ""),
                written => split_locality(written, '/'),
            },
            weight: entry.weight.max(1),
            is_draining: false,
            labels,
        })
    }

    pub fn has(&self, wanted: &Labels) -> bool {
        wanted.iter().all(|(key, value)| {
            self.labels.iter().flatten().find_map(|labels| labels.get(key)) == Some(value)
        })
    }

    /// False for an endpoint of a slice whose Pod is not stored.
    pub fn has_known_labels(&self) -> bool {
        self.labels.iter().any(Option::is_some)
    }
}

fn split_locality(text: &str, separator: char) -> [&str; 3] {
    let mut parts = text.splitn(3, separator);
    std::array::from_fn(|_| parts.next().unwrap_or_default())
}

/// Istio's own label decides. Otherwise the topology labels give what `zone` does not.
fn labelled_locality<'a>(labels: [Option<&'a Labels>; 2], zone: &'a str) -> [&'a str; 3] {
    let label = |key: &str| labels.into_iter().flatten().find_map(|labels| labels.get(key));
    if let Some(written) = label("istio-locality") {
        return split_locality(written, '.');
    }
    let [region, labelled, sub_zone] =
        TOPOLOGY_LABELS.map(|key| label(key).map_or("", String::as_str));
    [region, if zone.is_empty() { labelled } else { zone }, sub_zone]
}

/// Returns at least one host, in a fixed order and perhaps with duplicates, or why there is none.
pub fn of_port<'a>(
    objects: &'a Objects,
    service: &Service<'a>,
    port: Port<'_>,
) -> Result<Vec<Workload<'a>>, String> {
    let Some(spec) = service.kubernetes else {
        let all = of_entries(objects, service, port.number);
        let why = "it lists no IP address, and selects no WorkloadEntry that has one";
        return if all.is_empty() { Err(why.to_owned()) } else { Ok(all) };
    };
    let (namespace, name) = (service.namespace(), &service.object.id.name);
    let mut slices = objects.index.find::<EndpointSlice>(service.host.clone());
    let list = objects.find::<Endpoints>(namespace, name).filter(|(list, _)| {
        let mut by_hand = slices.iter().filter(|(by, _)| by.provenance.cluster.is_none());
        !by_hand.any(|(by, _)| Endpoints::is_superseded(&list.labels, &by.labels))
    });
    let what = if slices.is_empty() { "Endpoints" } else { "EndpointSlices" };
    if let Some((object, list)) = list {
        slices.extend(list.subsets.iter().map(|subset| (object, subset)));
    }
    let port_of = |object: &Object, slice: &EndpointSlice| {
        let name =
            service.object.provenance.port_name(object.provenance.cluster.as_deref(), port.name);
        let renamed = || match written_target(spec, port)? {
            Some(TargetPort::Name(target)) => {
                let mut ports = object.provenance.target_ports.iter().filter(|it| it.1 == target);
                ports.find_map(|(name, _)| slice.port(name, service.transport))
            }
            Some(TargetPort::Number(number @ 1..)) => {
                slice.renamed_port(&object.labels, u16::try_from(*number).ok()?, service.transport)
            }
            _ => slice.renamed_port(&object.labels, port.number, service.transport),
        };
        slice.port(name, service.transport).or_else(renamed)
    };
    let mut all = of_slices(objects, &slices, port_of, spec.prefers_ipv6());
    all.extend(selected(objects, namespace, &spec.selector, |entry| {
        target_port(spec, port, entry)
    }));
    if !all.is_empty() {
        Ok(all)
    } else if slices.is_empty() && list.is_none() {
        let label = EndpointSlice::SERVICE_LABEL;
        Err(format!(
            "no EndpointSlice has the label {label}={name}, and it selects no WorkloadEntry"
        ))
    } else if slices.iter().all(|(_, slice)| slice.endpoints.is_empty()) {
        Err(format!("its {what} are empty"))
    } else if slices.iter().all(|(_, slice)| slice.port(port.name, service.transport).is_none()) {
        let udp = if service.transport == Transport::Udp { "UDP " } else { "" };
        Err(format!("none of its {what} has a {udp}port named {:?}", port.name))
    } else {
        Err(format!("no IP address in its {what} is ready"))
    }
}

fn of_entries<'a>(objects: &'a Objects, service: &Service<'a>, port: u16) -> Vec<Workload<'a>> {
    let (namespace, mut all) = (service.namespace(), Vec::new());
    for (entry, port) in service.entries_on(port) {
        let target = |workload: &WorkloadEntry| port.target(Some(workload));
        let listed = entry.endpoints.iter();
        all.extend(listed.filter_map(|own| Workload::of_entry(None, own, target(own))));
        if let Some(selector) = entry.selector() {
            all.extend(selected(objects, namespace, selector, |entry| Some(target(entry))));
        }
    }
    all
}

fn of_slices<'a>(
    objects: &'a Objects,
    slices: &[(&'a Object, &'a EndpointSlice)],
    port_of: impl Fn(&Object, &EndpointSlice) -> Option<u16>,
    prefers_ipv6: bool,
) -> Vec<Workload<'a>> {
    let mut found = Vec::new();
    for &(object, slice) in slices {
        let Some(port) = port_of(object, slice) else { continue };
        for endpoint in &slice.endpoints {
            let is_usable = endpoint.is_ready() || endpoint.is_draining();
            let Some(ip) = endpoint.address().filter(|_| is_usable) else { continue };
            let pod = endpoint.pod(&object.id.namespace);
            let stored =
                pod.and_then(|(namespace, name)| objects.find::<kube::Pod>(namespace, name));
            let of_pod = stored.map(|(pod, _)| &pod.labels);
            let workload = Workload {
                address: SocketAddr::new(ip, port),
                locality: labelled_locality([of_pod, Some(&object.labels)], &endpoint.zone),
                weight: 1,
                is_draining: !endpoint.is_ready(),
                labels: [of_pod, None],
            };
            found.push((pod, workload));
        }
    }
    // A dual-stack Pod is in a slice of each IP family, but counts as one host.
    let is_preferred = |workload: &Workload<'_>| workload.address.is_ipv6() == prefers_ipv6;
    let preferred = found.iter().filter(|(_, workload)| is_preferred(workload));
    let reached: HashSet<_> = preferred.filter_map(|(pod, _)| *pod).collect();
    found.retain(|(pod, workload)| {
        is_preferred(workload) || pod.is_none_or(|pod| !reached.contains(&pod))
    });
    found.into_iter().map(|(_, workload)| workload).collect()
}

/// An empty selector picks nothing.
fn selected<'a>(
    objects: &'a Objects,
    namespace: &str,
    selector: &Labels,
    port: impl Fn(&'a WorkloadEntry) -> Option<u16>,
) -> Vec<Workload<'a>> {
    let Some(first) = selector.first_key_value() else { return Vec::new() };
    (objects.index.find::<WorkloadEntry>(index::label_key(namespace, first)).into_iter())
        .filter_map(|(object, entry)| Workload::of_entry(Some(object), entry, port(entry)?))
        .filter(|workload| workload.has(selector))
        .collect()
}

fn written_target<'a>(
    service: &'a kube::Service,
    port: Port<'_>,
) -> Option<&'a Option<TargetPort>> {
    Some(&service.ports.iter().find(|service_port| service_port.name == port.name)?.target_port)
}

/// The port on which a WorkloadEntry serves a Service's port. `None` if it lacks the named port that the Service
/// targets.
fn target_port(service: &kube::Service, port: Port<'_>, entry: &WorkloadEntry) -> Option<u16> {
    let named = entry.ports.get(port.name).copied();
    match written_target(service, port)? {
        Some(TargetPort::Name(name)) => entry.ports.get(name).copied().or(named),
        Some(TargetPort::Number(number @ 1..)) => named.or(u16::try_from(*number).ok()),
        _ => named.or(Some(port.number)),
    }
}
