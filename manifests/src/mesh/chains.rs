//! The filter chains of the listener for redirected traffic.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::hosts::MeshHost;
use crate::hash::HashMap;
use crate::model::{Discovery, FilterChain, NetworkFilter, is_partial_wildcard};
use crate::objects::ObjectId;
use crate::status::{CONFLICTED, Condition, partially_invalid};

/// A chain, and the host that it is for.
pub type CandidateChain = (Arc<MeshHost>, FilterChain);

/// Envoy rejects a listener in which two chains have the same match, so each keeps only what no earlier one matches.
///
/// A chain that changes drains its connections, and an HTTP chain is large. So the HTTP services of a port share up to
/// 256 chains, by the last byte of their address: the listener stays small, and a new service disturbs few others.
pub fn resolve_conflicts(
    candidates: &[CandidateChain],
    faults: &mut Vec<(ObjectId, Condition)>,
) -> Vec<FilterChain> {
    let (mut chains, mut taken) = (Vec::new(), HashMap::<_, &CandidateChain>::default());
    let mut shared: BTreeMap<_, FilterChain> = BTreeMap::new();
    for whole @ (_, candidate) in candidates {
        let FilterChain { addresses, server_names, port, .. } = candidate;
        let ranges = addresses.iter().map(|range| Some(*range).filter(|(_, length)| *length > 0));
        for address in ranges.chain(addresses.is_empty().then_some(None)) {
            let names = server_names.iter().map(|name| (name != "*").then(|| name.clone()));
            for name in names.chain(server_names.is_empty().then_some(None)) {
                if let Some(name) = name.as_deref().filter(|name| is_partial_wildcard(name)) {
                    faults.extend(unmatchable(whole, name));
                    continue;
                }
                let key = (*port, address, name.clone());
                if let Some(winner) = taken.get(&key) {
                    faults.extend(conflict(whole, winner));
                    continue;
                }
                taken.insert(key, whole);
                let blank = || FilterChain {
                    port: *port,
                    ..FilterChain::new(candidate.origin.clone(), candidate.filter.clone())
                };
                match (&candidate.filter, address) {
                    (NetworkFilter::Http { .. }, Some(address)) => {
                        let key = (*port, last_byte(address.0));
                        shared.entry(key).or_insert_with(blank).addresses.push(address);
                    }
                    _ => chains.push(FilterChain {
                        addresses: Vec::from_iter(address),
                        server_names: Vec::from_iter(name),
                        ..blank()
                    }),
                }
            }
        }
    }
    chains.extend(shared.into_values());
    chains
}

fn unmatchable((host, chain): &CandidateChain, name: &str) -> Option<(ObjectId, Condition)> {
    let object = chain.origin.as_ref().map(|origin| &origin.object).or(host.object.as_ref())?;
    let message = format!(
        "sidecars cannot match the TLS server name {name}, whose wildcard is only part of a label"
    );
    Some((object.clone(), partially_invalid(message)))
}

/// The condition for the losing chain, or `None` if its connections still go where they should.
fn conflict(
    (host, chain): &CandidateChain,
    (rival, rival_chain): &CandidateChain,
) -> Option<(ObjectId, Condition)> {
    let is_passthrough = |chain: &FilterChain| {
        let NetworkFilter::Tcp(backends) = &chain.filter else { return false };
        let mut clusters = backends.iter().flat_map(|backend| &backend.cluster);
        clusters.any(|cluster| cluster.discovery == Discovery::OriginalDestination)
    };
    if host.name == rival.name
        || (chain.is_http() && rival_chain.is_http())
        || (is_passthrough(chain) && is_passthrough(rival_chain))
    {
        return None;
    }
    let owner = rival.object.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
    let message = format!(
        "sidecars cannot tell connections to port {} of {} from those to {}{owner}, which gets them; give each an address of its own",
        chain.port?, host.name, rival.name
    );
    Some((host.object.clone()?, Condition::fault(CONFLICTED, "PortClaimedTwice", message)))
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(ip) => ip.octets()[3],
        IpAddr::V6(ip) => ip.octets()[15],
    }
}
