//! Merges added and removed hosts into an assignment's groups of localities.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;

use crate::message::{Message, Value};

/// A patch's keys for the fields of an `LbEndpoint`, each with Envoy's name for the field.
pub(super) const ENTRY_KEYS: [(&str, &str); 3] = [
    ("weight", "load_balancing_weight"),
    ("health_status", "health_status"),
    ("metadata", "metadata"),
];

pub(super) const LOCALITY_KEYS: [&str; 3] = ["region", "zone", "sub_zone"];

pub(super) struct AddedHost<'s> {
    pub address: SocketAddr,
    /// The keys that the patch gives for this host. A null value resets its field to the default.
    pub named_keys: Vec<&'static str>,
    pub entry: Message<'s>,
    /// The group to create, if none has the host's locality and priority.
    pub group: Message<'s>,
}

impl<'s> AddedHost<'s> {
    /// Copies every field that the patch does not give from the host's stored entry and group.
    fn fill_from_stored(&mut self, entry: &Message<'s>, group: &Message<'s>) {
        let given = std::mem::replace(&mut self.entry, entry.clone());
        for (_, envoy_key) in ENTRY_KEYS.iter().filter(|(key, _)| self.named_keys.contains(key)) {
            match given.get(envoy_key) {
                Some(value) => self.entry.set(envoy_key, value.clone()),
                None => drop(self.entry.take(envoy_key)),
            }
        }
        if !self.named_keys.contains(&"priority") {
            self.group.set("priority", group.int("priority"));
        }
        for locality in self.group.children_mut("locality") {
            for part in LOCALITY_KEYS.into_iter().filter(|part| !self.named_keys.contains(part)) {
                locality
                    .set(part, group.child("locality").map_or("", |stored| stored.string(part)));
            }
        }
    }
}

/// A host that stays in its group keeps its position, so that repeating a patch changes nothing.
pub(super) fn merge_hosts<'s>(
    groups: Vec<Message<'s>>,
    added: Vec<AddedHost<'s>>,
    removed: &HashSet<SocketAddr>,
) -> Vec<Message<'s>> {
    let last: HashMap<SocketAddr, usize> =
        added.iter().enumerate().map(|(index, host)| (host.address, index)).collect();
    let is_last =
        |(index, host): (usize, AddedHost<'s>)| (last[&host.address] == index).then_some(host);
    let mut pending: Vec<_> = added.into_iter().enumerate().map(is_last).collect();

    // Each group with its hosts, and whether it had any.
    let mut merged: Vec<(Message<'s>, Vec<Message<'s>>, bool)> = Vec::new();
    let (mut positions, mut filled) = (HashMap::new(), HashSet::new());
    // For each priority that has hosts, whether any of their groups has a weight.
    let mut weighted = HashMap::<i128, bool>::new();
    for mut group in groups {
        let (key, before) = (group_key(&group), group.take("lb_endpoints"));
        let had_hosts = !before.is_empty();
        let kept = before.into_iter().filter_map(|entry| match address_of(&entry) {
            Some(address) if removed.contains(&address) => None,
            Some(address) if last.contains_key(&address) => {
                let host = &mut pending[last[&address]];
                // If stored hosts share an address, proxies use the first.
                if let Some(host) = host.as_mut().filter(|_| filled.insert(address)) {
                    host.fill_from_stored(&entry, &group);
                }
                host.take_if(|host| group_key(&host.group) == key).map(|host| host.entry)
            }
            _ => Some(entry),
        });
        let kept = kept.collect();
        if had_hosts {
            *weighted.entry(key.0).or_default() |= group.has("load_balancing_weight");
        }
        merged.push((group, kept, had_hosts));
        positions.entry(key).or_insert(merged.len() - 1);
    }
    for AddedHost { entry, mut group, .. } in pending.into_iter().flatten() {
        let index = *positions.entry(group_key(&group)).or_insert(merged.len());
        if index == merged.len() {
            // If this were the only group with a weight, it would get all of gRPC's requests.
            if weighted.get(&group.int("priority")) == Some(&false) {
                group.take("load_balancing_weight");
            }
            merged.push((group, Vec::new(), false));
        }
        merged[index].1.push(entry);
    }

    // An emptied group is removed, unless it has settings of its own or later hosts would change priority.
    let with_hosts = merged.iter().filter(|(_, hosts, _)| !hosts.is_empty());
    let used: HashSet<i128> = with_hosts.map(|(group, ..)| group.int("priority")).collect();
    let has_settings = |group: &Message<'s>| {
        let mut fields = group.entries.iter().map(|entry| entry.field.name.as_str());
        group.wrapped_int("load_balancing_weight").is_some_and(|weight| weight != 1)
            || fields.any(|name| !["load_balancing_weight", "locality", "priority"].contains(&name))
    };
    let last_used = used.iter().copied().max();
    let fills_gap = |priority| Some(priority) < last_used && !used.contains(&priority);
    merged.retain(|(group, hosts, had_hosts)| {
        !hosts.is_empty() || !had_hosts || has_settings(group) || fills_gap(group.int("priority"))
    });
    let rejoin = |(mut group, hosts, _): (Message<'s>, _, _)| {
        group.set_children("lb_endpoints", hosts);
        group
    };
    merged.into_iter().map(rejoin).collect()
}

fn address_of(entry: &Message<'_>) -> Option<SocketAddr> {
    let socket = entry.descendant(&["endpoint", "address", "socket_address"])?;
    let ip = socket.string("address").parse().ok()?;
    Some(SocketAddr::new(ip, socket.int("port_value").try_into().ok()?))
}

fn group_key(group: &Message<'_>) -> (i128, Vec<u8>) {
    (group.int("priority"), group.get("locality").map(Value::canonical_bytes).unwrap_or_default())
}
