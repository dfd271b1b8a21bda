//! The filter chains of the listener for redirected traffic.

use std::collections::{BTreeMap, HashSet};
use std::net::IpAddr;

use crate::model::{Chain, Serve};

/// Envoy rejects a listener in which two chains match the same, so each keeps what no earlier one has.
///
/// A chain that changes drains its connections, and an HTTP chain is large. So the HTTP services of a port share up to
/// 256, by the last byte of their address: the listener stays small, and a new service disturbs few others.
pub fn settle(wishes: impl Iterator<Item = Chain>) -> Vec<Chain> {
    let (mut chains, mut taken) = (Vec::new(), HashSet::new());
    let mut shared: BTreeMap<_, Chain> = BTreeMap::new();
    for wish in wishes {
        let addresses = wish.addresses.iter().map(|it| Some(*it).filter(|(_, length)| *length > 0));
        for address in addresses.chain(wish.addresses.is_empty().then_some(None)) {
            let names = wish.server_names.iter().map(|it| Some(it.clone()).filter(|it| it != "*"));
            let names = names.chain(wish.server_names.is_empty().then_some(None));
            for name in names.filter(|name| taken.insert((wish.port, address, name.clone()))) {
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

fn last_byte(address: IpAddr) -> u8 {
    match address {
        IpAddr::V4(ip) => ip.octets()[3],
        IpAddr::V6(ip) => ip.octets()[15],
    }
}
