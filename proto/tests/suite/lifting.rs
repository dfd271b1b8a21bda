//! What becomes of a bootstrap's static resources.

use chancery_proto::to_yaml;

use crate::*;

fn names(document: &Document) -> Vec<&str> {
    document.resources.iter().map(|resource| resource.name.as_str()).collect()
}

fn changed_kinds(before: &str, after: &str) -> Vec<Kind> {
    let before = read(before).resources;
    read(after)
        .resources
        .iter()
        .filter(|resource| !before.contains(resource))
        .map(|resource| resource.kind)
        .collect()
}

#[test]
fn routes_endpoints_and_secrets_come_by_ads() {
    let document = read(BOOTSTRAP);
    let service = of_kind(&document, Kind::Endpoints).name.as_str();
    assert_eq!(
        names(&document),
        ["backend", service, "site", "listener_127.0.0.1_10000", "route_127.0.0.1_10000"]
    );
    assert_eq!(document.warnings.len(), 1);
    assert!(document.warnings[0].starts_with("line 1: admin: xDS cannot deliver"));

    let ads = json!({"ads": {}, "resource_api_version": "V3"});
    let cluster = json_of(of_kind(&document, Kind::Cluster));
    assert_eq!(cluster["type"], "EDS");
    assert_eq!(cluster["eds_cluster_config"], json!({"eds_config": ads, "service_name": service}));
    let chain = &json_of(of_kind(&document, Kind::Listener))["filter_chains"][0];
    let waiting = json!({"ads": {}, "initial_fetch_timeout": "0s", "resource_api_version": "V3"});
    let rds = json!({"config_source": waiting, "route_config_name": "route_127.0.0.1_10000"});
    assert_eq!(chain["filters"][0]["typed_config"]["rds"], rds);
    let tls = &chain["transport_socket"]["typed_config"]["common_tls_context"];
    assert_eq!(
        tls["tls_certificate_sds_secret_configs"],
        json!([{"name": "site", "sds_config": ads}])
    );

    assert_eq!(read(to_yaml(&render(&document))).resources, document.resources);
}

#[test]
fn edits_touch_only_what_they_must() {
    assert_eq!(changed_kinds(BOOTSTRAP, &edited("prefix: /", "prefix: /a")), [Kind::Route]);
    assert_eq!(changed_kinds(BOOTSTRAP, &edited("8080", "8081")), [Kind::Endpoints]);
    assert_eq!(changed_kinds(BOOTSTRAP, &edited("local_route", "other")), []);
    let service = |text: &str| of_kind(&read(text), Kind::Endpoints).name.clone();
    assert_ne!(service(&edited("LEAST_REQUEST", "RANDOM")), service(BOOTSTRAP));
}

#[test]
fn route_names_follow_the_match_and_not_the_position() {
    let file = |hosts: [&str; 2]| {
        let filters = |host| {
            format!(
                "{{name: h, typed_config: {{'@type': {HTTP_MANAGER}, stat_prefix: s, route_config: {{name: same, internal_only_headers: {host}}}}}}}"
            )
        };
        let chains = hosts.map(|host| {
            format!("{{filter_chain_match: {{server_names: {host}}}, filters: {}}}", filters(host))
        });
        let address = "{socket_address: {address: '::1', port_value: 443}}";
        let default = format!("default_filter_chain: {{filters: {}}}", filters("c"));
        format!(
            "static_resources: {{listeners: {{address: {address}, filter_chains: [{}], {default}}}}}",
            chains.join(", ")
        )
    };
    let document = read(file(["a", "b"]));
    assert_eq!(document.resources.len(), 4);
    assert!(names(&document).contains(&"route_--1_443_default"));
    assert_eq!(changed_kinds(&file(["a", "b"]), &file(["b", "a"])), [Kind::Listener]);
    assert!(only_problem(&file(["a", "a"])).message.contains("duplicate filter chain match"));
}

const CHECKED: &str = "health_checks: \
    {timeout: 1s, interval: 1s, healthy_threshold: 1, unhealthy_threshold: 1, tcp_health_check: {}}";

#[test]
fn a_health_checked_cluster_drops_removed_hosts() {
    let flag = |file| json_of(&read(file).resources[0])["ignore_health_on_host_removal"].as_bool();
    assert_eq!(flag(edited("connect_timeout: 1s", CHECKED)), Some(true));
    assert_eq!(flag(BOOTSTRAP.to_owned()), None);
}

#[test]
fn what_eds_would_change_stays_in_its_cluster() {
    let host = "socket_address: {address: 127.0.0.1, port_value: 8080}";
    for (from, to) in [
        ("connect_timeout: 1s", "type: STRICT_DNS".to_owned()),
        (
            "connect_timeout: 1s",
            format!("{CHECKED}\n    common_lb_config: {{healthy_panic_threshold: {{value: 0}}}}"),
        ),
        (host, "pipe: {path: /run/app.sock}".to_owned()),
        (host, format!("{host}\n        - endpoint: {{address: {{{host}}}}}")),
        (
            "cluster_name: backend",
            "cluster_name: backend\n      policy: {endpoint_stale_after: 5s}".to_owned(),
        ),
    ] {
        let document = read(edited(from, &to));
        assert!(document.resources.iter().all(|resource| resource.kind != Kind::Endpoints), "{to}");
        assert!(json_of(&document.resources[0])["load_assignment"].is_object());
    }
}

#[test]
fn typed_resources_of_every_kind_are_served_as_written() {
    let inline = listener(HTTP_MANAGER, "route_config: {name: inline}");
    let empty = "{'@type': type.googleapis.com/google.protobuf.Empty}";
    let document = read(resources(&[
        (Kind::VirtualHost, "name: a/r/v, domains: [x.com, y.com]"),
        (Kind::Route, "name: a/r, vhds: {config_source: {ads: {}}}"),
        (
            Kind::ScopedRoute,
            "name: s, route_configuration_name: a/r, key: {fragments: {string_key: k}}",
        ),
        (Kind::Extension, &format!("name: x, typed_config: {empty}")),
        (Kind::Listener, &inline),
        (Kind::Runtime, "name: rt"),
        (Kind::Secret, "name: 'xdstp://a/t/s?b=2&a=1'"),
        (Kind::Endpoints, "cluster_name: e"),
        (Kind::Cluster, "name: c, load_assignment: {cluster_name: c}"),
    ]));
    assert_eq!(
        document.resources.iter().map(|resource| resource.kind).collect::<Vec<_>>(),
        Kind::ALL
    );
    assert_eq!(document.warnings, [""; 0]);
    assert_eq!(of_kind(&document, Kind::VirtualHost).aliases, ["a/r/x.com", "a/r/y.com"]);
    assert_eq!(json_of(of_kind(&document, Kind::Secret))["name"], "xdstp://a/t/s?a=1&b=2");
    assert_eq!(read(render(&document).to_string()).resources, document.resources);
}
