//! Keys that tell apart the processes which share a node id.
//!
//! Envoy sends nothing that identifies its process, so a process is identified by the connection of its ADS stream.
//! Per-type streams are spread over connections and replicas, so they are identified by their host.
//!
//! Rollout waves store these keys. The upper half of a key is that of [`proxy_key`], and the lowest bit is set for an
//! ADS stream. Replicas of earlier releases report the key zero.

use std::cmp::Reverse;
use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64;

const LOWER_HALF: u64 = u32::MAX as u64;

/// The key for all processes of a node id. Rollout waves store it, so this function must never change.
pub fn proxy_key(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

/// The key of an ADS stream. `random_id` is drawn at random for its connection.
pub fn of_connection(id: &str, random_id: u64) -> u64 {
    family(proxy_key(id)) | (random_id << 1 & LOWER_HALF) | 1
}

pub fn of_host(id: &str, host: IpAddr) -> u64 {
    let hash = match host.to_canonical() {
        IpAddr::V4(host) => xxh3_64(&host.octets()),
        IpAddr::V6(host) => xxh3_64(&host.octets()),
    };
    family(proxy_key(id)) | (hash << 1 & LOWER_HALF)
}

/// The part of a key that a node id shares with all its processes.
pub fn family(key: u64) -> u64 {
    key & !LOWER_HALF
}

/// Whether the key is that of an ADS stream. If not, it is that of a host's per-type streams, whose process may have an
/// ADS stream too.
pub fn is_aggregated(key: u64) -> bool {
    key & 1 == 1
}

/// Sorts the processes of one node id: those with ADS first, and the key zero last.
pub fn rank(key: u64) -> Reverse<u64> {
    Reverse(key.rotate_right(1))
}

#[cfg(test)]
#[test]
fn the_key_of_a_proxy_is_fixed() {
    assert_eq!(proxy_key(""), 0x2d06_8005_38d3_94c2);
    assert_eq!(of_connection("", 0x77_0000_0008), 0x2d06_8005_0000_0011);
}
