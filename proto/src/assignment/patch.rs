//! Live endpoints: whole assignments, and patches that add or remove single hosts.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use bytes::Bytes;

use crate::document::{check_host_addresses, name_fault};
use crate::message::{Message, Reader, Step, Value};
use crate::problem::{Class, Problems, Report, Subject, quote};
use crate::text::{self, Member, Node};
use crate::{Kind, Resource, Schema, canonical_name, suggest, wire};

const HOST_KEYS: [&str; 9] = [
    "address",
    "port",
    "weight",
    "region",
    "zone",
    "sub_zone",
    "priority",
    "health_status",
    "metadata",
];
/// Our keys for the fields of an `LbEndpoint`, with Envoy's.
const ENTRY_KEYS: [(&str, &str); 3] = [
    ("weight", "load_balancing_weight"),
    ("health_status", "health_status"),
    ("metadata", "metadata"),
];
const LOCALITY_KEYS: [&str; 3] = ["region", "zone", "sub_zone"];

/// An assignment without hosts, which ends its cluster's warming.
pub fn empty_assignment(service: &str) -> Bytes {
    let mut body = Vec::new();
    wire::put_bytes(&mut body, 1, service.as_bytes());
    body.into()
}

impl Schema {
    /// Reads a `ClusterLoadAssignment`, whose `"@type"` and `cluster_name` may be left out.
    pub fn read_assignment(&self, service: &str, body: &[u8]) -> Result<Resource, Problems> {
        let (service, subject, mut report) = begin(service);
        let node = text::parse_one(body)?;
        let mut members = Vec::new();
        for member in
            node.members().ok_or_else(|| not_a_mapping(&node, "a ClusterLoadAssignment"))?
        {
            let given = member.value.text();
            let fault = match &*member.key {
                "@type"
                    if given
                        .and_then(|url| self.find_url(url))
                        .is_none_or(|ty| ty.name != self.of_kind(Kind::Endpoints).name) =>
                {
                    format!(
                        "expected {}, found {}",
                        Kind::Endpoints.type_url(),
                        member.value.describe()
                    )
                }
                "cluster_name" | "clusterName"
                    if !member.value.is_null()
                        && given.is_none_or(|name| canonical_name(name) != service) =>
                {
                    format!(
                        "is {}, but the service being written is {}",
                        member.value.describe(),
                        quote(&service)
                    )
                }
                _ => {
                    members.push(member.clone());
                    continue;
                }
            };
            report.error(|| subject.problem(&member.key, member.line, &fault));
        }
        members.push(Member::new("cluster_name", Node::string(&service, node.line)));
        let node = Node::map(members, node.line);
        let ty = self.of_kind(Kind::Endpoints);
        let assignment = Reader::new(self, &mut report, &subject)
            .resource(ty, &node)
            .unwrap_or(Message::new(ty, 0));
        check_host_addresses(&assignment, "", &subject, &mut report);
        report.finish()?;
        self.without_placeholders(resource(service, &assignment))
    }

    /// Applies `{add: [HOST], remove: [HOST]}` to an assignment. A host is identified by its address and port:
    /// adding one that is there changes only the fields that are named, and removing one that is not does nothing.
    pub fn patch_assignment(
        &self,
        service: &str,
        current: Option<&[u8]>,
        body: &[u8],
    ) -> Result<Resource, Problems> {
        let (service, subject, mut report) = begin(service);
        let node = text::parse_one(body)?;
        let members = node.members().filter(|members| !members.is_empty());
        let (mut added, mut removed) = (Vec::new(), HashSet::new());
        for Member { key, line, value } in
            members.ok_or_else(|| not_a_mapping(&node, "add or remove"))?
        {
            if !["add", "remove"].contains(&&**key) {
                let hint = suggest::hint_or_choices(key, ["add", "remove"]);
                report.error(|| {
                    subject.problem(key, *line, &format!("unknown field {}{hint}", quote(key)))
                });
                continue;
            }
            for (index, item) in value.items().iter().enumerate() {
                match self.host(item, &format!("{key}[{index}]"), &subject, &mut report) {
                    Some(host) if &**key == "add" => added.push(host),
                    Some(host) => drop(removed.insert(host.address)),
                    None => {}
                }
            }
        }
        for host in added.iter().filter(|host| removed.contains(&host.address)) {
            report.error(|| {
                subject.problem(
                    "add",
                    host.entry.line,
                    &format!("{} is both added and removed", host.address),
                )
            });
        }
        report.finish()?;

        let mut assignment =
            Message::decode(self, self.of_kind(Kind::Endpoints), current.unwrap_or_default())
                .map_err(|cause| {
                    Problems::new(
                        Class::Invalid,
                        format!("the stored assignment cannot be decoded: {cause}"),
                    )
                })?;
        assignment.set("cluster_name", service.as_str());
        let groups = apply(assignment.take("endpoints"), added, &removed);
        assignment.set_children("endpoints", groups);
        self.without_placeholders(resource(service, &assignment))
    }

    /// An assignment is written without a look at the stored one, so there is nothing to take a secret from.
    fn without_placeholders(&self, assignment: Resource) -> Result<Resource, Problems> {
        self.restore(std::slice::from_ref(&assignment), |_| None)?;
        Ok(assignment)
    }

    fn host<'s>(
        &'s self,
        node: &Node,
        field: &str,
        subject: &Subject,
        report: &mut Report,
    ) -> Option<Host<'s>> {
        for Member { key, line, .. } in node.members().unwrap_or_default() {
            if !HOST_KEYS.contains(&&**key) {
                let message = || {
                    format!(
                        "unknown field {}{}",
                        quote(key),
                        suggest::hint_or_choices(key, HOST_KEYS)
                    )
                };
                report.error(|| subject.problem(&format!("{field}.{key}"), *line, &message()));
            }
        }
        let address = socket_address(node)
            .map_err(|fault| report.error(|| subject.problem(field, node.line, &fault)))
            .ok()?;

        // The rest is spelt as Envoy's own messages, so that their types and rules apply.
        let line = node.line;
        let map = |members: Vec<Member>| Node::map(members, line);
        let given = |pairs: &[(&str, &str)]| -> Vec<Member> {
            pairs
                .iter()
                .filter_map(|(ours, envoys)| Some(Member::new(envoys, node.get(ours)?.clone())))
                .collect()
        };
        let text = |key, value: String| Member::new(key, Node::string(&value, line));
        let socket = map(vec![
            text("address", address.ip().to_string()),
            text("port_value", address.port().to_string()),
        ]);
        let endpoint =
            map(vec![Member::new("address", map(vec![Member::new("socket_address", socket)]))]);
        let mut entry = given(&ENTRY_KEYS);
        entry.push(Member::new("endpoint", endpoint));
        let locality = map(given(&LOCALITY_KEYS.map(|key| (key, key))));
        let mut group = given(&[("priority", "priority")]);
        // gRPC ignores a group that lacks a locality or a weight. To Envoy, neither makes a difference by default.
        group.extend([
            Member::new("locality", locality),
            text("load_balancing_weight", "1".to_owned()),
        ]);

        let (entry, group) = (map(entry), map(group));
        let mut reader = Reader::new(self, report, subject).within(Step::Field(field));
        let entry = reader.message(self.known("envoy.config.endpoint.v3.LbEndpoint"), &entry);
        let group =
            reader.message(self.known("envoy.config.endpoint.v3.LocalityLbEndpoints"), &group);
        let named = HOST_KEYS.into_iter().filter(|key| {
            node.members().unwrap_or_default().iter().any(|member| &*member.key == *key)
        });
        Some(Host { address, named: named.collect(), entry: entry?, group: group? })
    }
}

struct Host<'s> {
    address: SocketAddr,
    /// The keys that the patch has for it. One that is null takes its field back to the default.
    named: Vec<&'static str>,
    entry: Message<'s>,
    /// The group to make for it, if there is none of its locality and priority.
    group: Message<'s>,
}

impl<'s> Host<'s> {
    /// Takes all that the patch does not name from the host's stored entry and group.
    fn complete(&mut self, entry: &Message<'s>, group: &Message<'s>) {
        let given = std::mem::replace(&mut self.entry, entry.clone());
        for (_, envoys) in ENTRY_KEYS.into_iter().filter(|(ours, _)| self.named.contains(ours)) {
            match given.get(envoys) {
                Some(value) => self.entry.set(envoys, value.clone()),
                None => drop(self.entry.take(envoys)),
            }
        }
        if !self.named.contains(&"priority") {
            self.group.set("priority", group.int("priority"));
        }
        for locality in self.group.children_mut("locality") {
            for part in LOCALITY_KEYS.into_iter().filter(|part| !self.named.contains(part)) {
                locality.set(part, group.child("locality").map_or("", |it| it.string(part)));
            }
        }
    }
}

fn begin(service: &str) -> (String, Subject, Report) {
    let service = canonical_name(service).into_owned();
    let (subject, mut report) =
        (Subject::default().named(Kind::Endpoints, &service), Report::default());
    if let Some(fault) = name_fault(Kind::Endpoints, &service) {
        report.error(|| subject.problem("cluster_name", 0, &fault));
    }
    (service, subject, report)
}

fn resource(name: String, assignment: &Message<'_>) -> Resource {
    let body = assignment.encode().into_boxed_slice().into();
    Resource {
        kind: Kind::Endpoints,
        name,
        body,
        ttl: None,
        references: Vec::new(),
        aliases: Vec::new(),
    }
}

fn not_a_mapping(node: &Node, what: &str) -> Problems {
    let found = if node.members().is_some() { "an empty one".to_owned() } else { node.describe() };
    Problems::at(
        Class::Invalid,
        node.line,
        format!("expected a mapping with {what}, found {found}"),
    )
}

fn socket_address(host: &Node) -> Result<SocketAddr, String> {
    let (address, port) = match host.text() {
        Some(text) => {
            text.rsplit_once(':').filter(|(ip, _)| !ip.contains(':') || ip.starts_with('['))
        }
        None => host.get("address").and_then(Node::text).zip(host.get("port").and_then(Node::text)),
    }
    .ok_or_else(|| {
        format!(
            "expected \"IP:PORT\", \"[IPv6]:PORT\" or {{address, port}}, found {}",
            host.describe()
        )
    })?;
    let bare = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(address);
    let ip: IpAddr = bare.parse().map_err(|_| {
        format!("{} is not an IP address; for host names, use a cluster of type STRICT_DNS or LOGICAL_DNS", quote(address))
    })?;
    let number = port.parse().ok().filter(|&port| port != 0);
    Ok(SocketAddr::new(
        ip,
        number
            .ok_or_else(|| format!("the port must be from 1 to 65535, but is {}", quote(port)))?,
    ))
}

fn address_of(entry: &Message<'_>) -> Option<SocketAddr> {
    let socket = entry.child("endpoint")?.child("address")?.child("socket_address")?;
    Some(SocketAddr::new(
        socket.string("address").parse().ok()?,
        socket.int("port_value").try_into().ok()?,
    ))
}

fn place_of(group: &Message<'_>) -> (i128, Vec<u8>) {
    (group.int("priority"), group.get("locality").map(Value::identity).unwrap_or_default())
}

/// A host that stays in its group keeps its position, so that repeating a patch changes nothing.
fn apply<'s>(
    groups: Vec<Message<'s>>,
    added: Vec<Host<'s>>,
    removed: &HashSet<SocketAddr>,
) -> Vec<Message<'s>> {
    let last: HashMap<SocketAddr, usize> =
        added.iter().enumerate().map(|(index, host)| (host.address, index)).collect();
    let mut pending: Vec<Option<Host<'s>>> = added
        .into_iter()
        .enumerate()
        .map(|(index, host)| (last[&host.address] == index).then_some(host))
        .collect();

    // Each group with its hosts, and whether it had any.
    let mut split: Vec<(Message<'s>, Vec<Message<'s>>, bool)> = Vec::new();
    let (mut places, mut completed) = (HashMap::new(), HashSet::new());
    // For each priority that has hosts, whether any of their groups has a weight.
    let mut weighted = HashMap::<i128, bool>::new();
    for mut group in groups {
        let (place, before) = (place_of(&group), group.take("lb_endpoints"));
        let had_hosts = !before.is_empty();
        let kept = before.into_iter().filter_map(|entry| match address_of(&entry) {
            Some(address) if removed.contains(&address) => None,
            Some(address) if last.contains_key(&address) => {
                let host = &mut pending[last[&address]];
                // Of stored hosts with one address, proxies use the first.
                if let Some(host) = host.as_mut().filter(|_| completed.insert(address)) {
                    host.complete(&entry, &group);
                }
                host.take_if(|host| place_of(&host.group) == place).map(|host| host.entry)
            }
            _ => Some(entry),
        });
        let kept = kept.collect();
        if had_hosts {
            *weighted.entry(place.0).or_default() |= group.has("load_balancing_weight");
        }
        split.push((group, kept, had_hosts));
        places.entry(place).or_insert(split.len() - 1);
    }
    for Host { entry, mut group, .. } in pending.into_iter().flatten() {
        let index = *places.entry(place_of(&group)).or_insert(split.len());
        if index == split.len() {
            // As the only one with a weight, it would get all of gRPC's requests.
            if weighted.get(&group.int("priority")) == Some(&false) {
                group.take("load_balancing_weight");
            }
            split.push((group, Vec::new(), false));
        }
        split[index].1.push(entry);
    }

    // An emptied group goes, unless it holds settings of its own or the hosts behind it would change priority.
    let used: HashSet<i128> = split
        .iter()
        .filter(|(_, hosts, _)| !hosts.is_empty())
        .map(|(group, ..)| group.int("priority"))
        .collect();
    let is_bare = |group: &Message<'s>| {
        group.entries.iter().all(|entry| match entry.field.name.as_str() {
            "load_balancing_weight" => {
                entry.value.as_message().is_some_and(|weight| weight.int("value") == 1)
            }
            name => name == "locality" || name == "priority",
        })
    };
    let last_used = used.iter().copied().max();
    let fills_gap = |priority| Some(priority) < last_used && !used.contains(&priority);
    split.retain(|(group, hosts, had_hosts)| {
        !hosts.is_empty() || !had_hosts || !is_bare(group) || fills_gap(group.int("priority"))
    });
    let rejoin = |(mut group, hosts, _): (Message<'s>, _, _)| {
        group.set_children("lb_endpoints", hosts);
        group
    };
    split.into_iter().map(rejoin).collect()
}
