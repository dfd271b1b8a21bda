//! References and duplicates across a snapshot.

use chancery_proto::Reference;

use crate::*;

const NETWORK: &str = "type.googleapis.com/envoy.extensions.filters.network";

fn references(kind: Kind, fields: &str) -> String {
    let text = resources(&[(kind, fields)]);
    let document = Schema::builtin()
        .read(&[source(&text)])
        .unwrap_or_else(|problems| panic!("{problems}\n{text}"));
    let found = document.resources[0]
        .references
        .iter()
        .map(|target| format!("{} {}", target.kind, target.name));
    found.collect::<Vec<_>>().join(", ")
}

fn route(action: &str) -> String {
    format!(
        "name: r, virtual_hosts: {{name: v, domains: a, routes: {{match: {{prefix: /}}, route: {{{action}}}}}}}"
    )
}

#[test]
fn what_counts_as_a_reference() {
    let http = |config: &str| (Kind::Listener, listener(HTTP_MANAGER, config));
    let network =
        |ty: &str, config: &str| (Kind::Listener, listener(&format!("{NETWORK}.{ty}"), config));
    let extension = |ty: &str, config: &str| {
        (
            Kind::Extension,
            format!("name: x, typed_config: {{'@type': type.googleapis.com/envoy.{ty}, {config}}}"),
        )
    };
    let eds = |config: &str| {
        (Kind::Cluster, format!("name: c, type: EDS, eds_cluster_config: {{{config}}}"))
    };
    let api =
        "{api_config_source: {api_type: GRPC, grpc_services: {envoy_grpc: {cluster_name: other}}}}";
    let builder = "scope_key_builder: {fragments: {header_value_extractor: {name: h}}}";
    let scope = "{name: s, route_configuration_name: r, key: {fragments: {string_key: k}}}";
    let tls = "extensions.transport_sockets.tls.v3.CommonTlsContext";
    #[rustfmt::skip]
    let cases = [
        ((Kind::Route, route("cluster: a, request_mirror_policies: {cluster: m}")), "cluster a, cluster m"),
        ((Kind::Route, route("weighted_clusters: {clusters: [{name: b, weight: 1}, {name: a, weight: 1}, {name: b, weight: 1}, {cluster_header: h, weight: 1}]}")), "cluster a, cluster b"),
        ((Kind::Route, route("cluster_header: h")), ""),
        (http("rds: {route_config_name: r, config_source: {ads: {}}}"), "route r"),
        (http("rds: {route_config_name: 'xdstp://a/t/r?b=1&a=1', config_source: {self: {}}}"), "route xdstp://a/t/r?a=1&b=1"),
        (http(&format!("rds: {{route_config_name: r, config_source: {api}}}")), ""),
        (http(&format!("scoped_routes: {{name: s, {builder}, rds_config_source: {{ads: {{}}}}, scoped_route_configurations_list: {{scoped_route_configurations: {scope}}}}}")), "route r"),
        (http("route_config: {}, http_filters: {name: x, config_discovery: {config_source: {ads: {}}, type_urls: t}}"), "extension x"),
        (network("tcp_proxy.v3.TcpProxy", "weighted_clusters: {clusters: {name: a, weight: 1}}"), "cluster a"),
        (network("redis_proxy.v3.RedisProxy", "settings: {op_timeout: 1s}, prefix_routes: {catch_all_route: {cluster: a}}"), "cluster a"),
        (network("thrift_proxy.v3.ThriftProxy", "route_config: {routes: {match: {method_name: m}, route: {cluster: a}}}"), "cluster a"),
        (extension("extensions.filters.udp.udp_proxy.v3.Route", "cluster: a"), "cluster a"),
        (extension("extensions.filters.http.ext_authz.v3.ExtAuthz", "grpc_service: {envoy_grpc: {cluster_name: a}}"), "cluster a"),
        (extension("config.core.v3.HttpUri", "uri: u, cluster: a, timeout: 1s"), "cluster a"),
        (extension("config.trace.v3.ZipkinConfig", "collector_cluster: a, collector_endpoint: /, collector_endpoint_version: HTTP_JSON"), "cluster a"),
        (extension("extensions.clusters.aggregate.v3.ClusterConfig", "clusters: [a, b]"), "cluster a, cluster b"),
        (extension("extensions.filters.http.fault.v3.HTTPFault", "upstream_cluster: a"), ""),
        (extension(tls, "validation_context_sds_secret_config: {name: s, sds_config: {ads: {}}}"), "secret s"),
        (extension(tls, "validation_context_sds_secret_config: {name: s}"), ""),
        (eds("eds_config: {ads: {}}"), "endpoints c"),
        (eds(&format!("eds_config: {api}, service_name: s")), "endpoints s"),
        (eds("eds_config: {path_config_source: {path: p}}"), ""),
    ];
    for ((kind, fields), expected) in cases {
        assert_eq!(references(kind, &fields), expected, "{fields}");
    }
}

#[test]
fn external_clusters_may_be_named_but_not_defined() {
    let file = resources(&[(Kind::Route, &route("cluster: local"))]);
    assert!(only_problem(&file).message.contains("--external-cluster"));
    assert_eq!(read(format!("{file}external_clusters: [local]")).external_clusters, ["local"]);
    let given = Schema::builtin().read_checked(&[source(&file)], &["local".to_owned()]).unwrap();
    assert_eq!(given.external_clusters, ["local"]);
    assert_eq!(read(file.replace("local", "chancery_xds")).resources.len(), 1);

    assert!(
        only_problem(&format!("{}external_clusters: [c]", cluster("")))
            .message
            .contains("also declared external")
    );
    assert!(
        only_problem(&resources(&[(Kind::Cluster, "name: chancery_xds")]))
            .message
            .contains("is taken")
    );
}

#[test]
fn a_missing_optional_reference_is_only_a_warning() {
    let default = "default_config: {'@type': type.googleapis.com/google.protobuf.Empty}";
    let filter = format!(
        "{{name: x, config_discovery: {{config_source: {{ads: {{}}}}, type_urls: t, {default}}}}}"
    );
    let on_demand = "cluster: later, on_demand: {odcds_config: {ads: {}}}";
    for fields in [
        listener(HTTP_MANAGER, &format!("route_config: {{}}, http_filters: {filter}")),
        listener(&format!("{NETWORK}.tcp_proxy.v3.TcpProxy"), on_demand),
    ] {
        let document = read(resources(&[(Kind::Listener, &fields)]));
        assert!(document.warnings[0].ends_with("is not in the snapshot"));
        assert_eq!(Schema::builtin().check(&document.resources, &[], None).unwrap().len(), 1);
    }
    assert!(
        read(cluster("type: EDS, eds_cluster_config: {eds_config: {ads: {}}}")).warnings.is_empty()
    );
}

#[test]
fn the_cluster_of_a_config_source_must_be_in_the_bootstrap() {
    let source = "{api_config_source: {api_type: GRPC, grpc_services: {envoy_grpc: {cluster_name: backend}}}}";
    let file = edited(
        "            - name: site\n  clusters",
        &format!("            - {{name: x, sds_config: {source}}}\n  clusters"),
    );
    let problem = only_problem(&file);
    assert_eq!(problem.line, Some(32));
    assert!(
        problem.message.contains("move cluster \"backend\" to the static_resources"),
        "{problem}"
    );

    let file = file.replace("cluster_name: backend}", "cluster_name: agent}");
    assert!(only_problem(&file).message.contains("add cluster \"agent\""));
    let stored = read(format!("{file}external_clusters: [agent]")).resources;
    assert_eq!(Schema::builtin().check(&stored, &[], None), Ok(Vec::new()));
}

#[test]
fn a_table_that_does_not_validate_clusters_may_name_a_missing_one() {
    let file = |validates: bool| {
        edited("{cluster: backend,", "{cluster: later,")
            .replace("name: local_route", &format!("validate_clusters: {validates}"))
    };
    assert_eq!(only_problem(&file(true)).line, Some(21));
    let document = read(file(false));
    assert!(document.warnings[1].ends_with("cluster \"later\" is not in the snapshot"));
    assert_eq!(Schema::builtin().check(&document.resources, &[], None).unwrap().len(), 1);
}

#[test]
fn removing_what_a_stored_resource_uses_names_the_field() {
    for (gone, user, field) in [
        (Kind::Cluster, "route route_127.0.0.1_10000", "virtual_hosts[0].routes[0].route.cluster"),
        (Kind::Route, "listener listener_127.0.0.1_10000", "rds.route_config_name"),
        (
            Kind::Secret,
            "listener listener_127.0.0.1_10000",
            "tls_certificate_sds_secret_configs[0].name",
        ),
    ] {
        let mut stored = read(BOOTSTRAP).resources;
        stored.retain(|resource| resource.kind != gone);
        let problems = Schema::builtin().check(&stored, &[], None).unwrap_err();
        let [problem] = &problems.errors[..] else { panic!("{problems}") };
        assert_eq!((problem.resource.as_deref(), problem.line), (Some(user), None));
        assert!(problem.field.as_ref().unwrap().ends_with(field), "{problem}");
    }
}

#[test]
fn listener_addresses() {
    let at = |socket: &str| format!("address: {{socket_address: {{{socket}}}}}");
    let pair = |a: &str, b: &str| {
        resources(&[
            (Kind::Listener, &format!("name: b, {a}, filter_chains: [{{}}]")),
            (Kind::Listener, &format!("name: a, {b}, filter_chains: [{{}}]")),
        ])
    };
    let (tcp, any_port) =
        (at("address: '::1', port_value: 80"), at("address: '::1', port_value: 0"));
    for same in [
        at("address: '0:0::1', port_value: 80"),
        format!("{any_port}, additional_addresses: {{{tcp}}}"),
    ] {
        let problem = only_problem(&pair(&tcp, &same));
        assert_eq!(
            problem.message,
            "duplicate address: listener \"b\" already listens on [::1]:80"
        );
        assert_eq!(problem.line, Some(3));
    }
    let udp = at("address: '::1', port_value: 80, protocol: UDP");
    assert_eq!(read(pair(&udp, &tcp).replacen(", filter_chains: [{}]", "", 1)).resources.len(), 2);
    let api = format!("{tcp}, api_listener: {{}}");
    for (a, b) in
        [(&*any_port, &*any_port), (&tcp, &api), ("internal_listener: {}", "internal_listener: {}")]
    {
        assert_eq!(read(pair(a, b)).resources.len(), 2);
    }
}

#[test]
fn filter_chains_may_not_overlap() {
    let file = |a: &str, b: &str| {
        let chains = format!("[{{filter_chain_match: {{{a}}}}}, {{filter_chain_match: {{{b}}}}}]");
        resources(&[(
            Kind::Listener,
            &format!("name: l, internal_listener: {{}}, filter_chains: {chains}"),
        )])
    };
    assert_eq!(
        only_problem(&file("server_names: [a, b]", "server_names: [b, c]")).field.unwrap(),
        "filter_chains[1].filter_chain_match"
    );
    assert!(try_read(file("", "")).is_err());
    assert!(
        try_read(file("server_names: [a, b]", "server_names: b, transport_protocol: tls")).is_ok()
    );
}

#[test]
fn vhds_hosts_share_their_route_configurations_domains() {
    let route =
        "name: r, vhds: {config_source: {ads: {}}}, virtual_hosts: {name: own, domains: own.com}";
    let file = |host: &str| {
        resources(&[
            (Kind::Route, route),
            (Kind::VirtualHost, "name: r/a, domains: a.com"),
            (Kind::VirtualHost, host),
        ])
    };
    assert!(
        only_problem(&file("name: r/b, domains: A.com")).message.contains("\"r/a\" has it too")
    );
    assert!(
        only_problem(&file("name: r/b, domains: own.com")).message.contains("\"own\" has it too")
    );
    assert!(
        read(file("name: other/b, domains: a.com")).warnings[0]
            .contains("no route configuration \"other\"")
    );
}

#[test]
fn patches() {
    let patch = |body: &str| Schema::builtin().read_patch(body.as_bytes());
    let removals = format!(
        "remove: [{{type: route, name: r}}, {{type: {}, name: c}}]",
        Kind::Cluster.type_url()
    );
    let expected = [(Kind::Cluster, "c"), (Kind::Route, "r")]
        .map(|(kind, name)| Reference { kind, name: name.into() });
    assert_eq!(patch(&removals).unwrap().remove, expected);
    assert_eq!(
        patch(&resources(&[(Kind::Route, &route("cluster: stored"))])).unwrap().put.resources.len(),
        1
    );
    for (body, cause) in [
        (format!("{}{removals}", cluster("")), "both written and removed"),
        ("remove: [{type: clusters, name: c}]".to_owned(), "did you mean \"cluster\"?"),
        ("remove: [c]".to_owned(), "a type and a name"),
        (String::new(), "empty"),
    ] {
        assert!(patch(&body).unwrap_err().to_string().contains(cause), "{body}");
    }
}

#[test]
fn a_reference_is_spelled_like_the_name_that_it_refers_to() {
    let file = |cluster: &str, reference: &str| {
        let routes = format!("{{match: {{prefix: /}}, route: {{cluster: '{reference}'}}}}");
        resources(&[
            (Kind::Cluster, &format!("name: '{cluster}'")),
            (
                Kind::Route,
                &format!("name: r, virtual_hosts: {{name: v, domains: '*', routes: {routes}}}"),
            ),
        ])
    };
    let (sorted, unsorted) = ("xdstp://a/t/c?a=1&b=2", "xdstp://a/t/c?b=2&a=1");
    let expected = read(file(sorted, sorted)).resources;
    assert_eq!(read(file(sorted, unsorted)).resources, expected);
    assert_eq!(read(file(unsorted, unsorted)).resources, expected);
}
