//! How a listener chooses among its filter chains.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};
use std::net::IpAddr;

use ipnet::IpNet;

use super::collector::Rejections;
use crate::message::{Entry, Message, Value};
use crate::problem::quote;

pub(super) fn matches(listener: &Message<'_>, rejections: &mut Rejections) {
    let matched_by_name = listener.has("filter_chain_matcher");
    let mut owners = HashMap::new();
    for (index, chain) in listener.children("filter_chains").enumerate() {
        let chain_match = chain.child("filter_chain_match");
        for field in ["address_suffix", "suffix_len"] {
            let text = "Envoy does not implement this; remove it";
            rejections.forbid_within(chain, "filter_chain_match", field, text);
        }
        let keys = if !matched_by_name {
            chain_match.map_or(vec![0], |chain_match| match_keys(chain_match, rejections))
        } else if chain.has("name") {
            vec![digest(chain.string("name"))]
        } else {
            rejections.add(chain, "name", "is required with a filter_chain_matcher");
            continue;
        };
        let first = keys.into_iter().map(|key| *owners.entry(key).or_insert(index)).min();
        let Some(earlier) = first.filter(|&owner| owner != index) else { continue };
        if matched_by_name {
            let text = format_args!(
                "duplicate name: with a filter_chain_matcher it must differ from that of filter_chains[{earlier}]"
            );
            rejections.add(chain, "name", text);
        } else {
            let text = format_args!(
                "duplicate filter chain match: filter_chains[{earlier}] matches the same connections"
            );
            rejections.add(chain, "filter_chain_match", text);
        }
    }
}

/// One key for each combination of a match's values: Envoy refuses two chains that share any. Where the
/// combinations far outnumber the values, there is one key for the whole match.
fn match_keys(chain_match: &Message<'_>, rejections: &mut Rejections) -> Vec<u64> {
    for (index, name) in chain_match.strings("server_names").enumerate() {
        if name.contains('*') && !name.starts_with("*.") {
            let fix = if name == "*" { "; to match all names, list none" } else { "" };
            let text = format_args!(
                "in {} the * must be the whole first label, as in *.example.com{fix}",
                quote(name)
            );
            rejections.add_item(chain_match, "server_names", index, text);
        }
    }
    let mut keys = vec![0];
    for run in chain_match.entries_by_field() {
        let mut values = HashSet::new();
        for (index, entry) in run.iter().enumerate() {
            if !values.insert(digest((entry.field.number, normalized(entry)))) {
                let text = "matches the same as an earlier item; remove one of them";
                rejections.add_item(chain_match, &entry.field.name, index, text);
            }
        }
        if keys.len() * run.len() > 16 * chain_match.entries.len() {
            return vec![digest(chain_match.encode())];
        }
        let combine = |key| values.iter().map(move |value| digest((key, value)));
        keys = keys.into_iter().flat_map(combine).collect();
    }
    keys
}

/// A value in a form that is equal for all spellings of one server name, or of one address range.
fn normalized(entry: &Entry<'_>) -> Vec<u8> {
    match &entry.value {
        Value::String(name) if entry.field.name == "server_names" => {
            name.strip_prefix('*').unwrap_or(name).to_ascii_lowercase().into_bytes()
        }
        Value::Message(range) if range.has("address_prefix") => {
            let Ok(ip) = range.string("address_prefix").parse::<IpAddr>() else {
                return range.encode();
            };
            let host = IpNet::from(ip);
            let length =
                range.wrapped_int("prefix_len").unwrap_or(0).clamp(0, u8::MAX.into()) as u8;
            IpNet::new(ip, length).unwrap_or(host).trunc().to_string().into_bytes()
        }
        other => other.canonical_bytes(),
    }
}

fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(value)
}

pub(super) fn range(range: &Message<'_>, rejections: &mut Rejections) {
    let prefix = range.string("address_prefix");
    if prefix.split('%').next().is_some_and(|ip| ip.parse::<IpAddr>().is_err()) {
        let fix = if prefix.contains('/') { "; the length goes in prefix_len" } else { "" };
        let text = format_args!("{} is not an IP address{fix}", quote(prefix));
        rejections.add(range, "address_prefix", text);
    }
}
