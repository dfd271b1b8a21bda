//! Reads a patch that adds and removes single hosts.

use std::collections::HashSet;
use std::net::{IpAddr, SocketAddr};

use super::merge::{AddedHost, ENTRY_KEYS, LOCALITY_KEYS, merge_hosts};
use super::read::{not_a_mapping, start_report, to_resource};
use crate::descriptor::Pool;
use crate::message::{Step, decode};
use crate::problem::{Class, Problems, Report, Subject, quote};
use crate::read::{Context, read_message};
use crate::resource::{Kind, Resource};
use crate::text::{Member, Node};
use crate::{suggest, text};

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

pub(crate) fn patch_assignment(
    pool: &Pool,
    service: &str,
    current: Option<&[u8]>,
    body: &[u8],
) -> Result<Resource, Problems> {
    let (service, subject, mut report) = start_report(service);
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
            match read_host(pool, item, &format!("{key}[{index}]"), &subject, &mut report) {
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

    let mut assignment = decode(pool, pool.of_kind(Kind::Endpoints), current.unwrap_or_default())
        .map_err(|cause| {
        Problems::new(Class::Invalid, format!("the stored assignment cannot be decoded: {cause}"))
    })?;
    assignment.set("cluster_name", service.as_str());
    let groups = merge_hosts(assignment.take("endpoints"), added, &removed);
    assignment.set_children("endpoints", groups);
    to_resource(pool, service, &assignment)
}

fn read_host<'s>(
    pool: &'s Pool,
    node: &Node,
    field: &str,
    subject: &Subject,
    report: &mut Report,
) -> Option<AddedHost<'s>> {
    for Member { key, line, .. } in node.members().unwrap_or_default() {
        if !HOST_KEYS.contains(&&**key) {
            let message = || {
                format!("unknown field {}{}", quote(key), suggest::hint_or_choices(key, HOST_KEYS))
            };
            report.error(|| subject.problem(&format!("{field}.{key}"), *line, &message()));
        }
    }
    let address = socket_address(node)
        .map_err(|message| report.error(|| subject.problem(field, node.line, &message)))
        .ok()?;

    // The other keys are rewritten as Envoy's own messages, so that their types and rules apply.
    let line = node.line;
    let map = |members: Vec<Member>| Node::map(members, line);
    let given = |pairs: &[(&str, &str)]| -> Vec<Member> {
        pairs
            .iter()
            .filter_map(|(patch_key, envoy_key)| {
                Some(Member::new(envoy_key, node.get(patch_key)?.clone()))
            })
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
    group
        .extend([Member::new("locality", locality), text("load_balancing_weight", "1".to_owned())]);

    let (entry, group) = (map(entry), map(group));
    let mut cx = Context::new(pool, report, subject).within(Step::Field(field));
    let entry =
        read_message(&mut cx, pool.builtin_type("envoy.config.endpoint.v3.LbEndpoint"), &entry);
    let group = read_message(
        &mut cx,
        pool.builtin_type("envoy.config.endpoint.v3.LocalityLbEndpoints"),
        &group,
    );
    let named_keys = HOST_KEYS
        .into_iter()
        .filter(|key| node.members().unwrap_or_default().iter().any(|member| &*member.key == *key));
    Some(AddedHost { address, named_keys: named_keys.collect(), entry: entry?, group: group? })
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
