//! Changes that a running Envoy cannot take, or takes by binding anew.

use crate::*;

/// Listeners as `NAME PORT,PORT FIELDS`.
fn listeners(items: &[&str]) -> Vec<Resource> {
    let fields = |item: &&str| {
        let [name, ports, rest] = item.splitn(3, ' ').chain([""]).take(3).collect::<Vec<_>>()[..]
        else {
            panic!("{item}")
        };
        let at = |port| {
            format!("address: {{socket_address: {{address: 127.0.0.1, port_value: {port}}}}}")
        };
        let more: String =
            ports.split(',').skip(1).map(|port| format!("{{{}}}, ", at(port))).collect();
        let first = at(ports.split(',').next().unwrap());
        format!(
            "name: {name}, {first}, additional_addresses: [{more}], filter_chains: [{{}}], {rest}"
        )
    };
    let fields: Vec<String> = items.iter().map(fields).collect();
    read(resources(
        &fields.iter().map(|fields| (Kind::Listener, fields.as_str())).collect::<Vec<_>>(),
    ))
    .resources
}

/// The obstacles, the warnings and the rebound listeners, in one text.
fn outcome(old: &[Resource], new: &[Resource]) -> String {
    let update = Schema::builtin().update(&Vec::from_iter(old), &Vec::from_iter(new));
    assert!(Schema::builtin().diff(old, new).rebound_listeners.iter().eq(&update.rebound));
    let rebound = update.rebound.iter().map(|name| format!("rebinds {name}")).collect();
    [update.obstacles, update.warnings, rebound].concat().join("; ")
}

#[test]
fn listeners_keep_rebind_or_cannot_change_their_sockets() {
    #[rustfmt::skip]
    let cases: [(&[&str], &[&str], &str); 14] = [
        (&["a 1"], &["a 1 stat_prefix: x"], ""),
        (&["a 1"], &["a 1 enable_reuse_port: true, freebind: false"], ""),
        (&["a 1,2"], &["a 2,1"], ""),
        (&["a 1"], &["b 1"], ""),
        (&["a 1"], &["a 1,2"], "rebinds a"),
        (&["a 1"], &["b 1,2"], "rebinds a"),
        (&["a 1"], &["a 1 freebind: true"], "rebinds a"),
        (&["a 1 enable_reuse_port: false"], &["a 2 enable_reuse_port: false"], "rebinds a"),
        (&["a 1"], &["a 1 tcp_backlog_size: 9"], "listener \"a\" keeps its sockets"),
        (&["a 1"], &["a 2 enable_reuse_port: false"], "changes enable_reuse_port of listener \"a\""),
        (&["a 1 enable_reuse_port: false"], &["a 1,2 enable_reuse_port: false"], "changes the addresses"),
        (&["a 1 enable_reuse_port: false"], &["b 1,2"], "replaces"),
        (&["a 1 bind_to_port: false"], &["a 1"], "changes bind_to_port"),
        (&["a 1", "b 2"], &["a 2", "b 1"], "gives listener \"a\" an address that listener \"b\""),
    ];
    for (old, new, expected) in cases {
        let found = outcome(&listeners(old), &listeners(new));
        assert!(
            found.starts_with(expected) && found.is_empty() == expected.is_empty(),
            "{old:?} {new:?}: {found}"
        );
    }
}

#[test]
fn a_dns_cache_has_one_set_of_settings() {
    let user = |name: &str, cache: &str| {
        format!(
            "name: {name}, lb_policy: CLUSTER_PROVIDED, cluster_type: {{name: f, typed_config: {{dns_cache_config: {{{cache}}}, \
             '@type': type.googleapis.com/envoy.extensions.clusters.dynamic_forward_proxy.v3.ClusterConfig}}}}"
        )
    };
    let (old, changed) = (user("a", "name: x"), user("b", "name: x, max_hosts: 9"));
    let problem = only_problem(&resources(&[(Kind::Cluster, &old), (Kind::Cluster, &changed)]));
    assert!(problem.message.starts_with("DNS cache \"x\" has other settings in cluster \"a\""));

    let alone = |fields: &str| read(resources(&[(Kind::Cluster, fields)])).resources;
    assert!(outcome(&alone(&old), &alone(&changed)).contains("give the cache a new name"));
    assert_eq!(outcome(&alone(&old), &alone(&user("a", "name: z, max_hosts: 9"))), "");
}
