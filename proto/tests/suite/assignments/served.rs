//! What proxies get in place of what was written.

use std::collections::{BTreeSet, HashSet};

use chancery_proto::{as_served, for_grpc, hosts, with_region_first};
use fastrand::Rng;

use super::patch;
use crate::*;

fn assignment(fields: Value) -> Resource {
    Schema::builtin().read_assignment("web", fields.to_string().as_bytes()).unwrap()
}

fn at(ip: &str, port: u16) -> Value {
    json!({"endpoint": {"address": {"socket_address": {"address": ip, "port_value": port}}}})
}

fn names(body: &[u8]) -> Vec<String> {
    hosts(body).map(|host| host.name()).collect()
}

#[test]
fn an_eds_cluster_with_health_checks_drops_removed_hosts() {
    let eds = "type: EDS, eds_cluster_config: {eds_config: {ads: {}}}";
    let checks = "health_checks: [{timeout: 1s, interval: 1s, healthy_threshold: 1, \
                  unhealthy_threshold: 1, tcp_health_check: {}}], track_cluster_stats: {}";
    let written = |fields: &str| of_kind(&read(cluster(fields)), Kind::Cluster).clone();
    let dropping = written(&format!("{eds}, {checks}, ignore_health_on_host_removal: true"));
    assert_eq!(as_served(&written(&format!("{eds}, {checks}"))).as_ref(), Some(&dropping.body));
    for unchanged in [dropping, written(eds), written(&format!("type: STRICT_DNS, {checks}"))] {
        assert_eq!(as_served(&unchanged), None);
    }
}

#[test]
fn hosts_do_not_expire_and_priorities_have_no_gaps() {
    let with = |priorities: [u32; 3], stale_after: Option<&str>| {
        let groups = priorities
            .map(|priority| json!({"priority": priority, "lb_endpoints": [at("::1", 1)]}));
        let policy = json!({"endpoint_stale_after": stale_after, "overprovisioning_factor": 100});
        assignment(json!({"endpoints": groups, "policy": policy}))
    };
    let sound = with([1, 0, 1], None);
    assert_eq!(as_served(&sound), None);
    for written in [with([9, 2, 9], None), with([1, 0, 1], Some("3s")), with([2, 0, 2], Some("3s"))]
    {
        assert_eq!(as_served(&written).as_ref(), Some(&sound.body));
    }
}

#[test]
fn an_expiry_in_a_file_gives_a_warning() {
    let fields = "cluster_name: c, policy: {endpoint_stale_after: 5s}";
    let warnings = read(resources(&[(Kind::Endpoints, fields)])).warnings.join("\n");
    assert!(
        warnings.contains("endpoint_stale_after") && warnings.contains("not sent"),
        "{warnings}"
    );
}

#[test]
fn grpc_gets_the_hosts_that_envoy_would_use() {
    let socket = json!({"endpoint": {"address": {"pipe": {"path": "/run/a\n"}}}});
    let written = assignment(json!({"endpoints": [
        {"lb_endpoints": [at("::1", 1), socket, at("0::1", 1)]},
        {"locality": {}, "lb_endpoints": [at("::1", 2)]},
        {"priority": 1, "load_balancing_weight": 5, "lb_endpoints": [at("::1", 2), at("::1", 3)]},
        {"priority": 1, "locality": {"zone": "no-load"}, "lb_endpoints": [at("::1", 4)]},
    ]}));
    assert_eq!(names(&written.body)[..3], ["[::1]:1", "/run/a\\n", "[::1]:1"]);
    let taken = assignment(json!({"endpoints": [
        {"locality": {}, "load_balancing_weight": 2, "lb_endpoints": [at("::1", 1), at("::1", 2)]},
        {"locality": {}, "load_balancing_weight": 5, "lb_endpoints": [at("::1", 3)], "priority": 1},
    ]}));
    assert_eq!(for_grpc(&written.body), taken.body);
    assert_eq!(for_grpc(&taken.body), taken.body);
}

#[test]
fn a_host_in_a_new_zone_does_not_take_all_of_grpcs_requests() {
    let unweighted = assignment(json!({"endpoints": [{"lb_endpoints": [at("10.0.0.1", 1)]}]}));
    let both = patch(Some(&unweighted), "add: {address: 10.0.0.1, port: 2, zone: b}").unwrap();
    assert_eq!(names(&for_grpc(&both.body)), ["10.0.0.1:1", "10.0.0.1:2"]);
}

#[test]
fn any_assignment_is_served_in_a_form_that_grpc_takes() {
    for seed in 0..300 {
        let mut rng = Rng::with_seed(seed);
        let groups: Value = (0..rng.usize(1..6))
            .map(|_| {
                let region = ["", "eu", "us"][rng.usize(..3)];
                let hosts: Value = (0..rng.u8(..3)).map(|_| at("::1", rng.u16(1..9))).collect();
                json!({
                    "locality": rng.bool().then(|| json!({"region": region})),
                    "load_balancing_weight": rng.bool().then_some(3),
                    "priority": rng.u8(..4),
                    "lb_endpoints": hosts,
                })
            })
            .collect();
        let written = assignment(json!({"endpoints": groups}));
        let served = as_served(&written).unwrap_or(written.body.clone());
        assert_eq!(names(&served), names(&written.body), "seed {seed}");
        for body in [for_grpc(&served), for_grpc(&with_region_first(&served, "eu"))] {
            let addresses = names(&body);
            assert_eq!(addresses.len(), HashSet::<_>::from_iter(&addresses).len(), "seed {seed}");
            assert_eq!(addresses.is_empty(), names(&served).is_empty(), "seed {seed}");
            let (mut places, mut priorities) = (HashSet::new(), BTreeSet::new());
            let shown = json_of(&Resource { body, ..written.clone() });
            for group in shown["endpoints"].as_array().unwrap() {
                let priority = group["priority"].as_u64().unwrap_or(0);
                assert!(group["locality"].is_object(), "{shown}");
                assert!(group["load_balancing_weight"].as_u64() > Some(0), "{shown}");
                assert!(places.insert((priority, group["locality"].to_string())), "{shown}");
                priorities.insert(priority);
            }
            assert!(priorities.iter().copied().eq(0..priorities.len() as u64), "{shown}");
        }
    }
}
