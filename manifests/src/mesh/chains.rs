//! The filter chains of the listener for redirected traffic.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use super::hosts::Host;
use crate::hash::HashMap;
use crate::model::{Chain, Hosts, Serve, is_partial_wildcard};
use crate::objects::ObjectId;
use crate::status::{CONFLICTED, Condition, partially_invalid};

/// A chain, and the host that it is for.
pub type Wish = (Arc<Host>, Chain);

/// Envoy rejects a listener in which two chains match the same, so each keeps what no earlier one has.
///
/// A chain that changes drains its connections, and an HTTP chain is large. So the HTTP services of a port share up to
/// 256, by the last byte of their address: the listener stays small, and a new service disturbs few others.
pub fn settle(wishes: &[Wish], faults: &mut Vec<(ObjectId, Condition)>) -> Vec<Chain> {
    let (mut chains, mut taken) = (Vec::new(), HashMap::<_, &Wish>::default());
    let mut shared: BTreeMap<_, Chain> = BTreeMap::new();
    for whole @ (_, wish) in wishes {
        let addresses = wish.addresses.iter().map(|it| Some(*it).filter(|(_, length)| *length > 0));
        for address in addresses.chain(wish.addresses.is_empty().then_some(None)) {
            let names = wish.server_names.iter().map(|it| Some(it.clone()).filter(|it| it != "*"));
            let names = names.chain(wish.server_names.is_empty().then_some(None));
            for name in names {
                if let Some(name) = name.as_deref().filter(|it| is_partial_wildcard(it)) {
                    faults.extend(unmatchable(whole, name));
                    continue;
                }
                let key = (wish.port, address, name.clone());
                if let Some(winner) = taken.get(&key) {
                    faults.extend(clash(whole, winner));
                    continue;
                }
                taken.insert(key, whole);
                let blank = || Chain {
                    port: wish.port,
                    ..Chain::new(wish.origin.clone(), wish.serve.clone())
                };
                match (&wish.serve, address) {
                    (Serve::Http { .. }, Some(address)) => {
                        shared
                            .entry((wish.port, last_byte(address.0)))
                            .or_insert_with(blank)
                            .addresses
                            .push(address);
                    }
                    _ => chains.push(Chain {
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

fn unmatchable((host, chain): &Wish, name: &str) -> Option<(ObjectId, Condition)> {
    let object = chain.origin.as_ref().map(|it| &it.object).or(host.object.as_ref())?;
    let message = format!(
        "sidecars cannot match the TLS server name {name}, whose wildcard is only part of a label"
    );
    Some((object.clone(), partially_invalid(message)))
}

/// `None` if the loser's connections go where they should all the same.
fn clash((host, chain): &Wish, (rival, rivals): &Wish) -> Option<(ObjectId, Condition)> {
    let is_http = |it: &Chain| matches!(it.serve, Serve::Http { .. });
    let goes_on = |it: &Chain| match &it.serve {
        Serve::Tcp(backends) => backends
            .iter()
            .flat_map(|it| &it.cluster)
            .any(|it| it.hosts == Hosts::OriginalDestination),
        _ => false,
    };
    if host.name == rival.name
        || (is_http(chain) && is_http(rivals))
        || (goes_on(chain) && goes_on(rivals))
    {
        return None;
    }
    let owner = rival.object.as_ref().map(|id| format!(" of {id}")).unwrap_or_default();
    let message = format!(
        "sidecars cannot tell connections to port {} of {} from those to {}{owner}, which gets them; give each an address of its own",
        chain.port?, host.name, rival.name
    );
    Some((host.object.clone()?, Condition::new(CONFLICTED, true, "PortClaimedTwice", message)))
}

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(ip) => ip.octets()[3],
        IpAddr::V6(ip) => ip.octets()[15],
    }
}
