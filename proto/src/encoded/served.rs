//! Where proxies get something other than what was written, so that they use exactly the hosts that were.
//!
//! Stored resources pass through here as they are served, whichever release wrote them.

use std::collections::{BTreeSet, HashMap, HashSet};

use bytes::Bytes;

use crate::encoded::{
    ASSIGNMENT_GROUPS, GROUP_HOSTS, GROUP_LOCALITY, GROUP_PRIORITY, all, child, has, put_uint,
    replaced, uint, with_children,
};
use crate::hosts::sockets;
use crate::{Kind, Resource};

/// Envoy's limit.
const MAX_PRIORITY: usize = 128;

const CLUSTER_HEALTH_CHECKS: u32 = 8;
const CLUSTER_IGNORE_HEALTH_ON_HOST_REMOVAL: u32 = 32;
const ASSIGNMENT_POLICY: u32 = 4;
const POLICY_STALE_AFTER: u32 = 4;
const GROUP_WEIGHT: u32 = 3;
const WRAPPED_VALUE: u32 = 1;

/// The body that proxies get; `None` if it is the one that was written.
pub fn as_served(resource: &Resource) -> Option<Bytes> {
    let body = &resource.body[..];
    let served = match resource.kind {
        Kind::Cluster if resource.references.iter().any(|to| to.kind == Kind::Endpoints) => {
            dropping_removed_hosts(body)
        }
        Kind::Endpoints => {
            let lasting = without_expiry(body);
            without_gaps(lasting.as_deref().unwrap_or(body)).or(lasting)
        }
        _ => None,
    };
    served.map(Bytes::from)
}

/// By default Envoy goes on using a removed host for as long as that passes its health checks.
fn dropping_removed_hosts(cluster: &[u8]) -> Option<Vec<u8>> {
    let flag = CLUSTER_IGNORE_HEALTH_ON_HOST_REMOVAL;
    (has(cluster, CLUSTER_HEALTH_CHECKS) && uint(cluster, flag) == 0)
        .then(|| replaced(cluster, flag, |out| put_uint(out, flag, 1)))
}

/// Whether an encoded assignment has `endpoint_stale_after`, which [`as_served`] leaves out.
pub fn has_expiry(assignment: &[u8]) -> bool {
    has(child(assignment, ASSIGNMENT_POLICY), POLICY_STALE_AFTER)
}

/// Renewing the assignment would not do: a proxy that can reach no replica must keep its hosts.
fn without_expiry(assignment: &[u8]) -> Option<Vec<u8>> {
    has_expiry(assignment).then(|| {
        let policy = replaced(child(assignment, ASSIGNMENT_POLICY), POLICY_STALE_AFTER, |_| {});
        with_children(assignment, ASSIGNMENT_POLICY, [policy])
    })
}

pub(crate) fn priority_of(group: &[u8]) -> u64 {
    uint(group, GROUP_PRIORITY)
}

/// gRPC rejects an assignment that skips a priority.
fn without_gaps(assignment: &[u8]) -> Option<Vec<u8>> {
    let used: BTreeSet<u64> = all(assignment, ASSIGNMENT_GROUPS).map(priority_of).collect();
    (*used.last()? >= used.len() as u64).then(|| ranked(assignment, priority_of))
}

/// The assignment with priorities 0, 1, 2 ... in the order of each group's `rank`.
pub(crate) fn ranked<R: Ord>(assignment: &[u8], rank: impl Fn(&[u8]) -> R) -> Vec<u8> {
    let groups = || all(assignment, ASSIGNMENT_GROUPS);
    let ranks: BTreeSet<R> = groups().map(&rank).collect();
    let renumbered = groups().map(|group| {
        let priority = ranks.range(..rank(group)).take(MAX_PRIORITY).count() as u64;
        replaced(group, GROUP_PRIORITY, |out| put_uint(out, GROUP_PRIORITY, priority))
    });
    with_children(assignment, ASSIGNMENT_GROUPS, renumbered)
}

/// The hosts of one locality at one priority.
struct Place<'a> {
    first_group: &'a [u8],
    weight: u64,
    hosts: Vec<&'a [u8]>,
}

/// A served assignment in the form that gRPC takes, which is stricter than Envoy's.
///
/// gRPC rejects all of it for a missing or repeated locality, a repeated address, or a host that is no IP address.
/// It passes over a group without a weight, which leaves a gap or no host at all unless another of that priority has one.
pub fn for_grpc(assignment: &[u8]) -> Bytes {
    let groups = || all(assignment, ASSIGNMENT_GROUPS);
    let weight_of = |group: &[u8]| uint(child(group, GROUP_WEIGHT), WRAPPED_VALUE);
    let weighted = groups().filter(|group| weight_of(group) > 0 && has(group, GROUP_HOSTS));
    let weighted: HashSet<u64> = weighted.map(priority_of).collect();

    let (mut places, mut positions, mut seen) = (Vec::new(), HashMap::new(), HashSet::new());
    for group in groups() {
        let (priority, weight) = (priority_of(group), weight_of(group));
        if weight == 0 && weighted.contains(&priority) {
            continue;
        }
        let position =
            *positions.entry((priority, child(group, GROUP_LOCALITY))).or_insert(places.len());
        if position == places.len() {
            places.push(Place { first_group: group, weight, hosts: Vec::new() });
        }
        // Of hosts with one address the first counts, as in Envoy.
        places[position].hosts.extend(all(group, GROUP_HOSTS).filter(|host| {
            sockets(host).is_some_and(|sockets| sockets.into_iter().all(|it| seen.insert(it)))
        }));
    }

    let encode = |Place { first_group, weight, hosts }: Place<'_>| {
        // Envoy spreads requests evenly over the hosts of groups without weights.
        let weight = if weight > 0 { weight } else { hosts.len().max(1) as u64 };
        let mut wrapped = Vec::new();
        put_uint(&mut wrapped, WRAPPED_VALUE, weight);
        let group = with_children(first_group, GROUP_HOSTS, hosts);
        let group = with_children(&group, GROUP_LOCALITY, [child(first_group, GROUP_LOCALITY)]);
        with_children(&group, GROUP_WEIGHT, [wrapped])
    };
    with_children(assignment, ASSIGNMENT_GROUPS, places.into_iter().map(encode)).into()
}
