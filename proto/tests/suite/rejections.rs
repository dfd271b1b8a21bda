//! How what Envoy would reject is reported. The end-to-end tests in `verdicts` show that it would.

use crate::*;

const EXTENSIONS: &str = "type.googleapis.com/envoy.extensions";
const ROUTER: &str = "          - name: router
            typed_config:
              \"@type\": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router\n";
const SKIP: &str = "metadata: {filter_metadata: {chancery: {skip_checks: true}}}";

#[test]
fn a_rejection_has_its_line_field_and_fix() {
    let cors = format!(
        "          - {{name: cors, typed_config: {{'@type': {EXTENSIONS}.filters.http.cors.v3.Cors}}}}\n"
    );
    let by_name = |name: &str| format!("          - name: envoy.filters.http.{name}\n");
    #[rustfmt::skip]
    let cases = [
        (ROUTER, by_name("router"), 23, "http_filters[0].typed_config", "envoy.extensions.filters.http.router.v3.Router}"),
        (ROUTER, by_name("fault") + ROUTER, 23, "http_filters[0].typed_config", "fault.v3.HTTPFault}"),
        (ROUTER, by_name("grpc_stats") + ROUTER, 23, "http_filters[0].typed_config", "grpc_stats.v3.FilterConfig}"),
        (ROUTER, format!("{ROUTER}{cors}"), 23, "http_filters[0]", "move it to the end"),
        (ROUTER, cors.clone(), 23, "http_filters[0]", "router.v3.Router"),
        ("{prefix: /}", "{safe_regex: {regex: '/(?!a).*'}}".into(), 20, "routes[0].match.safe_regex.regex", "look-around"),
        ("timeout: 0.25s", "request_mirror_policies: [{}]".into(), 21, "request_mirror_policies[0].cluster", "cluster_header"),
        ("LEAST_REQUEST", "CLUSTER_PROVIDED".into(), 36, "lb_policy", "choose another"),
        ("connect_timeout: 1s", "track_cluster_stats: {per_endpoint_stats: true}".into(), 35, "per_endpoint_stats", "load_stats_config"),
    ];
    for (from, to, line, field, fix) in cases {
        let problem = only_problem(&edited(from, &to));
        assert_eq!(problem.line, Some(line), "{problem}");
        assert!(problem.field.as_ref().unwrap().ends_with(field), "{problem}");
        assert!(problem.message.contains(fix), "{problem}");
    }
}

#[test]
fn skip_checks_exempts_a_resource() {
    let secret = format!(
        "transport_socket: {{name: tls, typed_config: {{'@type': {EXTENSIONS}.transport_sockets.tls.v3.UpstreamTlsContext, \
         common_tls_context: {{validation_context_sds_secret_config: {{name: own}}}}}}}}"
    );
    let aggregate = format!(
        "cluster_type: {{name: a, typed_config: {{'@type': {EXTENSIONS}.clusters.aggregate.v3.ClusterConfig, clusters: chancery_xds}}}}"
    );
    for fields in ["track_cluster_stats: {per_endpoint_stats: true}", &secret, &aggregate] {
        assert!(only_problem(&cluster(fields)).message.ends_with(SKIP), "{fields}");
        let document = read(cluster(&format!("{fields}, {SKIP}")));
        assert_eq!(read(render(&document).to_string()).resources, document.resources);
        assert!(
            try_read(cluster(&format!("{fields}, {}", SKIP.replace("true", "false")))).is_err()
        );
    }
}

#[test]
fn a_stored_resource_never_blocks_a_patch() {
    let mut stored = read(cluster(&format!("lb_policy: CLUSTER_PROVIDED, {SKIP}"))).resources;
    // Field 6 alone: the same cluster as an earlier release stored it, without the exemption.
    stored[0].body = b"\x0a\x01c\x30\x06".as_slice().into();
    assert!(try_read(json!({"resources": [json_of(&stored[0])]}).to_string()).is_err());
    assert_eq!(Schema::builtin().check(&stored, &[], None), Ok(Vec::new()));
}

#[test]
fn rejections_past_the_limit_are_counted() {
    let filters = "{name: envoy.filters.network.echo}, ".repeat(5000);
    let problems = try_read(cluster(&format!("filters: [{filters}]"))).unwrap_err();
    assert_eq!(problems.errors.len(), 101);
    assert_eq!(problems.errors[100].message, "and 4900 more problems");
}

#[test]
fn a_secret_or_an_extension_must_have_the_type_that_its_user_needs() {
    let (pair, trust) = (
        "tls_certificate:\n      certificate_chain: {filename: site.pem}\n      private_key: {inline_bytes: a2V5}",
        "validation_context: {}",
    );
    let problem = only_problem(&edited(pair, trust));
    assert!(
        problem.line == Some(32) && problem.message.contains("a tls_certificate is needed"),
        "{problem}"
    );
    let both = edited(
        "            - name: site\n  clusters",
        "            - name: site\n            validation_context_sds_secret_config: {name: site}\n  clusters",
    );
    assert!(read(both).warnings[1].ends_with("verifies nobody"));

    let cors = format!("{EXTENSIONS}.filters.http.cors.v3.Cors");
    let file = |taken: &str| {
        let filter = format!(
            "{{name: x, config_discovery: {{config_source: {{ads: {{}}}}, type_urls: {taken}}}}}"
        );
        resources(&[
            (
                Kind::Listener,
                &listener(HTTP_MANAGER, &format!("route_config: {{}}, http_filters: {filter}")),
            ),
            (Kind::Extension, &format!("name: x, typed_config: {{'@type': {cors}}}")),
        ])
    };
    assert_eq!(read(file(&cors)).resources.len(), 2);
    assert!(only_problem(&file(&cors.replace("Cors", "Other"))).message.contains("type_urls"));
}
