//! The cluster for one port and subset of a service.

use std::collections::BTreeSet;

use super::credentials::{alt_names, client_tls};
use super::destination_rules::{self, Policy, Rule};
use super::error::Missing;
use super::request::{EVERYONE, Side, Target};
use super::service::{Port, Service, Speech, spell};
use super::traffic_policy;
use crate::model::{AltName, Cluster, DnsHost, Hosts, Protocol, Secret};
use crate::objects::hostnames::qualify;
use crate::objects::istio::{DestinationRule, Resolution, Subset};
use crate::objects::names::Labels;
use crate::objects::{Object, Objects};

pub fn build(objects: &Objects, target: &Target) -> Result<Cluster, Missing> {
    let Target { side, client, host, port, subset } = target;
    let service = Service::seen_by(objects, host, client)
        .ok_or_else(|| Missing::service(objects, host, client))?;
    let id = &service.object.id;
    let port = service
        .port(*port)
        .ok_or_else(|| Missing::backend(format!("{id} has no TCP port {port}")))?;
    let covering = destination_rules::covering(objects, host);
    let rules = destination_rules::followed(&covering, &service, target);
    let found = if subset.is_empty() {
        None
    } else {
        Some(find_subset(&rules, subset, target, &covering)?)
    };
    let policy = Policy::new(&rules, found, port.number);
    let selective = destination_rules::selective_tls(objects, &service, target);
    if let Some((rule, what)) =
        selective.map(|it| (it, "TLS with a workloadSelector")).or(policy.preamble)
    {
        return Err(Missing::unusable(format!("{}: {what} is not supported", rule.id)));
    }

    let hosts = match policy.balancer {
        Some(balancer) if balancer.simple == "PASSTHROUGH" => Hosts::OriginalDestination,
        _ => hosts(&service, port, found.map_or(&Labels::new(), |(_, it)| &it.labels))?,
    };
    if hosts == Hosts::OriginalDestination && *side == Side::Gateway {
        return Err(Missing::unusable(format!(
            "{host} has `resolution: NONE` or PASSTHROUGH balancing, which only a sidecar can follow"
        )));
    }
    let mut cluster = Cluster::new(format!("outbound|{}|{subset}|{host}", port.number), hosts);
    match (port.speech, side) {
        (Speech::Http2, _) => cluster.protocol = Protocol::Http2,
        (Speech::Unknown, Side::Sidecar) => {
            cluster.protocol = Protocol::Client;
            cluster.name.push_str("|auto");
        }
        _ => {}
    }
    traffic_policy::apply(&policy, &mut cluster);
    secure(objects, &service, &policy, client, &mut cluster)?;

    let ids =
        |rules: &[Rule<'_>]| rules.iter().map(|(object, _)| object.id.clone()).collect::<Vec<_>>();
    let is_public = service.entries().is_empty()
        || Service::seen_by(objects, host, EVERYONE).is_some_and(|it| it.object.id == *id);
    cluster.sources = ids(&rules);
    // One proxy can act for several namespaces, so what is particular to one needs a name of its own.
    if !is_public
        || cluster.sources != ids(&destination_rules::chosen(&covering, &service, EVERYONE))
    {
        cluster.name = format!("{}|for={client}", cluster.name);
    }
    cluster.sources.push(id.clone());
    cluster.sources.extend(service.entries().iter().skip(1).map(|(object, _)| object.id.clone()));
    Ok(cluster)
}

fn find_subset<'a>(
    rules: &[Rule<'a>],
    name: &str,
    Target { host, client, .. }: &Target,
    covering: &[Vec<Rule<'a>>],
) -> Result<(&'a Object, &'a Subset), Missing> {
    let within = |&(object, rule): &Rule<'a>| {
        Some((object, rule.subsets.iter().find(|it| it.name == name)?))
    };
    rules.iter().find_map(within).ok_or_else(|| {
        let (reason, what) = match rules.first() {
            Some((rule, _)) => ("SubsetNotFound", format!("{} has no subset {name}", rule.id)),
            None => (
                "DestinationRuleNotFound",
                format!("no DestinationRule for {host} defines the subset {name}"),
            ),
        };
        let elsewhere = covering.iter().flatten().find_map(within);
        let hint = elsewhere
            .map(|(it, _)| format!(" ({} does, but not for the namespace {client})", it.id));
        Missing { reason, message: what + &hint.unwrap_or_default() }
    })
}

fn hosts(service: &Service<'_>, port: Port<'_>, labels: &Labels) -> Result<Hosts, Missing> {
    let resolution = match service.resolution() {
        Resolution::Static => {
            return Ok(Hosts::Live(service.assignment(port.number, labels).into()));
        }
        Resolution::None => return Ok(Hosts::OriginalDestination),
        by_dns => by_dns,
    };
    let mut hosts = Vec::new();
    let unlabelled = |name: &str, port| {
        labels.is_empty().then(|| DnsHost { name: name.to_owned(), port, weight: 1 })
    };
    hosts.extend(service.external_name().and_then(|name| unlabelled(name, port.number)));
    for (_, entry, port) in service.entries_on(port.number) {
        if entry.endpoints.is_empty() {
            let written =
                entry.hosts.iter().find(|it| qualify(it, service.namespace()) == service.host);
            hosts.extend(written.and_then(|name| unlabelled(name, port.target(None))));
        }
        for endpoint in entry.endpoints.iter().filter(|it| !it.is_socket_file()) {
            if labels.iter().all(|(key, value)| endpoint.labels.get(key) == Some(value)) {
                let (name, port) = (endpoint.address.clone(), port.target(Some(endpoint)));
                hosts.push(DnsHost { name, port, weight: endpoint.weight.max(1) });
            }
        }
    }
    let mut seen = BTreeSet::new();
    hosts.retain(|it| seen.insert((it.name.clone(), it.port)));
    match (hosts.len(), resolution) {
        (0, _) => Err(Missing::backend(format!(
            "no endpoint of {} has a usable address and the labels {{{}}}",
            service.object.id,
            spell(labels)
        ))),
        (1, Resolution::DnsRoundRobin) => Ok(Hosts::FirstOfDns(hosts.remove(0))),
        _ => Ok(Hosts::Dns(hosts)),
    }
}

fn secure(
    objects: &Objects,
    service: &Service<'_>,
    policy: &Policy<'_>,
    client: &str,
    cluster: &mut Cluster,
) -> Result<(), Missing> {
    let Some((rule, settings)) = policy.tls else { return Ok(()) };
    let owner = &*rule.id.namespace;
    let is_named = |it: &DestinationRule| it.export_to.named(owner).any(|it| it == client);
    if settings.has_stored_key() && owner != client && !rule.spec().is_some_and(is_named) {
        return Err(Missing::unusable(format!(
            "{} gives its private key only to its own namespace, and to those that its exportTo names",
            rule.id
        )));
    }
    let tls = client_tls(objects, &rule.id.namespace, settings);
    cluster.tls = tls.map_err(|why| Missing::unusable(format!("{}: {why}", rule.id)))?;
    let Some(tls) = &mut cluster.tls else { return Ok(()) };
    if tls.names.is_empty() && tls.trust.is_some() {
        tls.names =
            service.entries().iter().flat_map(|(_, it)| alt_names(&it.subject_alt_names)).collect();
    }
    match &tls.server_name {
        // A public authority signs for anyone, so without a name the check would be worth nothing.
        Some(name) if tls.names.is_empty() && tls.trust == Some(Secret::system_roots()) => {
            tls.names.push(AltName::Dns(name.clone()));
        }
        Some(_) => {}
        None => {
            tls.server_name = (!service.host.starts_with('*')).then(|| service.host.clone());
            cluster.tuning.names_from_host = true;
        }
    }
    Ok(())
}
