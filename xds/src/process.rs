//! Keys that tell apart the processes which share a node id.
//!
//! Nothing that Envoy sends names its process, so the connection of its aggregated stream stands for it. Streams of one
//! type are spread over connections and replicas, and go by their host.
//!
//! Waves store these keys. The upper half is that of [`proxy_key`], and the lowest bit is set for an aggregated stream.
//! Zero is the key of whatever a replica of an earlier release reports.

use std::cmp::Reverse;
use std::net::IpAddr;

use xxhash_rust::xxh3::xxh3_64;

const LOWER_HALF: u64 = u32::MAX as u64;

/// Stands for every process of a node id in a wave's list. Lists are stored, so this never changes.
pub fn proxy_key(id: &str) -> u64 {
    xxh3_64(id.as_bytes())
}

/// `random_id` is a number drawn at random for the connection.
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

/// What the key of a node id has in common with those of its processes.
pub fn family(key: u64) -> u64 {
    key & !LOWER_HALF
}

/// Otherwise it stands for streams of one type, which may belong to a process that has an aggregated one too.
pub fn is_aggregated(key: u64) -> bool {
    key & 1 == 1
}

/// The order of one id's processes: the aggregated ones first, and zero last.
pub fn rank(key: u64) -> Reverse<u64> {
    Reverse(key.rotate_right(1))
}

#[cfg(test)]
#[test]
fn the_key_of_a_proxy_is_fixed() {
    assert_eq!(proxy_key(""), 0x2d06_8005_38d3_94c2);
    assert_eq!(of_connection("", 0x77_0000_0008), 0x2d06_8005_0000_0011);
}
