//! Each problem is reported once, with its resource, field, line and fix.

use chancery_proto::{Class, read_value};

use crate::*;

#[test]
fn errors_in_a_bootstrap() {
    const LISTENER: &str = "listener at static_resources.listeners[0]";
    const MANAGER: &str = "filter_chains[0].filters[0].typed_config";
    let in_route = |rest: &str| format!("{MANAGER}.route_config.virtual_hosts[0].{rest}");
    let socket = "load_assignment.endpoints[0].lb_endpoints[0].endpoint.address.socket_address";
    let v2 = "envoy.config.filter.network.http_connection_manager.v2.HttpConnectionManager";
    #[rustfmt::skip]
    let cases = [
        ("connect_timeout", "conect_timeout", "cluster backend", "conect_timeout".into(), 35, "did you mean \"connect_timeout\"?"),
        ("stat_prefix", "stat_prefx", LISTENER, format!("{MANAGER}.stat_prefx"), 13, "did you mean \"stat_prefix\"?"),
        ("connect_timeout: 1s", "hosts: []", "cluster backend", "hosts".into(), 35, "use load_assignment"),
        ("1s", "500ms", "cluster backend", "connect_timeout".into(), 35, "write 0.5s"),
        ("1s", "5", "cluster backend", "connect_timeout".into(), 35, "write 5s"),
        ("1s", "0s", "cluster backend", "connect_timeout".into(), 35, "greater than 0s"),
        ("0.25s", "-1s", LISTENER, in_route("routes[0].route.timeout"), 21, "negative"),
        ("LEAST_REQUEST", "LEAST_REQEST", "cluster backend", "lb_policy".into(), 36, "did you mean \"LEAST_REQUEST\"?"),
        ("LEAST_REQUEST", "99", "cluster backend", "lb_policy".into(), 36, "must be one of: ROUND_ROBIN"),
        ("8080", "70000", "cluster backend", format!("{socket}.port_value"), 46, "at most 65535"),
        ("8080", "-1", "cluster backend", format!("{socket}.port_value"), 46, "must be from 0"),
        ("127.0.0.1, port_value: 8080", "db, port_value: 8080", "cluster backend", format!("{socket}.address"), 46, "STRICT_DNS"),
        ("stat_prefix: web", "stat_prefix: 123", LISTENER, format!("{MANAGER}.stat_prefix"), 13, "in quotes: \"123\""),
        ("stat_prefix: web", "stat_prefix: true", LISTENER, format!("{MANAGER}.stat_prefix"), 13, "is a boolean"),
        ("stat_prefix: web", "stat_prefix: ''", LISTENER, format!("{MANAGER}.stat_prefix"), 13, "must not be empty"),
        ("stat_prefix: web", "via: web", LISTENER, format!("{MANAGER}.stat_prefix"), 12, "is required"),
        ("[\"*\"]", "[]", LISTENER, in_route("domains"), 17, "at least 1 item"),
        ("[\"*\"]", "[a.com, A.com]", LISTENER, in_route("domains[1]"), 18, "duplicate domain"),
        ("{prefix: /}", "{prefix: /, path: /}", LISTENER, in_route("routes[0].match.path"), 20, "together with prefix"),
        ("{prefix: /}", "{}", LISTENER, in_route("routes[0].match"), 20, "set one of prefix, path"),
        ("cluster: backend", "cluster: bakend", LISTENER, in_route("routes[0].route.cluster"), 21, "did you mean \"backend\"?"),
        (&HTTP_MANAGER[20..], v2, LISTENER, format!("{MANAGER}.@type"), 12, HTTP_MANAGER),
        ("v3.HttpConnectionManager", "v3.HttpConectionManager", LISTENER, format!("{MANAGER}.@type"), 12, HTTP_MANAGER),
        (HTTP_MANAGER, &HTTP_MANAGER[20..], LISTENER, format!("{MANAGER}.@type"), 12, "needs its prefix"),
        (HTTP_MANAGER, "x/acme.Tool", LISTENER, format!("{MANAGER}.@type"), 12, "chancery descriptors add NAME -f FILE"),
        ("a2V5", "not base64!", "secret site", "tls_certificate.private_key.inline_bytes".into(), 51, "base64"),
    ];
    for (from, to, resource, field, line, fix) in cases {
        let problem = only_problem(&edited(from, to));
        let place = (problem.resource.as_deref(), problem.field.as_deref(), problem.line);
        assert_eq!(place, (Some(resource), Some(field.as_str()), Some(line)), "{problem}");
        assert!(problem.message.contains(fix), "{problem}");
    }
}

#[test]
fn errors_in_the_structure_of_a_file() {
    let header = "name: r, request_headers_to_add: {header: {key: \"a\\nb\"}}";
    for (input, fix) in [
        ("static_resource: {}".to_owned(), "did you mean \"static_resources\"?"),
        ("clusters: []".to_owned(), "goes under static_resources"),
        ("static_resources: {cluster: []}".to_owned(), "did you mean \"clusters\"?"),
        ("- a".to_owned(), "under `resources:`"),
        ("resources: [{name: a}]".to_owned(), "with an \"@type\""),
        (
            "resources: [{'@type': type.googleapis.com/envoy.api.v2.Cluster}]".to_owned(),
            Kind::Cluster.type_url(),
        ),
        (format!("resources: [{{'@type': {HTTP_MANAGER}}}]"), "not a resource that xDS delivers"),
        ("resources: []\nremove: []".to_owned(), "only a PATCH"),
        (resources(&[(Kind::Route, "")]), "by name"),
        (resources(&[(Kind::Route, "name: '*'")]), "every resource"),
        (resources(&[(Kind::Route, header)]), "line breaks"),
        (resources(&[(Kind::VirtualHost, "name: a, domains: a")]), "<route configuration>/<host>"),
        (resources(&[(Kind::Listener, "name: l")]), "is required"),
        (cluster("type: EDS"), "eds_config: {ads: {}}"),
        (cluster("eds_cluster_config: {}"), "add type: EDS"),
        (cluster("filter_metadata: {}"), "indented under \"metadata\""),
        (cluster("filters: {name: f, typed_config: {a: 1}}"), "\"@type\""),
    ] {
        let problem = only_problem(&input);
        assert!(problem.message.contains(fix), "{problem}");
    }
}

#[test]
fn unreadable_text_names_its_line() {
    for (input, line, cause) in [
        (&b"a: 1\n---\nb:\n\t- c: 1\n"[..], 4, "not tabs"),
        (b"resources:\n- @type: x\n", 2, "in quotes"),
        (b"a: 1\nb: caf\xe9\n", 2, "not UTF-8"),
        (b"resources: []\n\0", 2, "NUL"),
        (b"{\n\"a\": 1\n\"b\": 2}", 3, "not valid JSON"),
        (b"a: &a\n  b: *a\n", 2, "its own anchor"),
        (b"a: !include b.yaml\n", 1, "!include"),
        (b"a: {{ b }}\n", 1, "template"),
        (b"```yaml\nresources: []\n```\n", 1, "Markdown"),
        (b"{\n// note\n\"a\": 1}", 2, "JSON has no comments"),
        (b"a\0:\0 \x001\0", 1, "save it as UTF-8"),
        ("a:\u{a0}b\n\n\nc: d\n".as_bytes(), 1, "non-breaking space"),
    ] {
        let problems = try_read(input).unwrap_err();
        assert_eq!(
            (problems.class, problems.errors[0].line),
            (Class::Unreadable, Some(line)),
            "{problems}"
        );
        assert!(problems.errors[0].message.contains(cause), "{problems}");
    }
}

#[test]
fn a_non_breaking_space_is_named_in_place_of_any_space_and_at_any_end() {
    let json = serde_json::to_string_pretty(&read_value(BOOTSTRAP.as_bytes()).unwrap()).unwrap();
    for clean in [BOOTSTRAP, &json] {
        for (at, space) in clean.match_indices([' ', '\n']) {
            let rest = &clean[at + usize::from(space == " ")..];
            let input = format!("{}\u{a0}{rest}", &clean[..at]);
            let line = 1 + clean[..at].matches('\n').count() as u32;
            match read_value(input.as_bytes()) {
                Ok(value) => assert_eq!(value, read_value(clean.as_bytes()).unwrap(), "{input}"),
                Err(problems) => {
                    let first = &problems.errors[0];
                    assert!(first.message.contains("non-breaking space"), "{problems}\n{input}");
                    assert_eq!(first.line, Some(line), "{input}");
                }
            }
        }
    }
    let text = read_value("a: 10\u{a0}km\nb: \"\u{a0}\"".as_bytes()).unwrap();
    assert_eq!(text, serde_json::json!({"a": "10\u{a0}km", "b": "\u{a0}"}));
}

#[test]
fn json_has_lines_too() {
    let json =
        serde_json::to_string_pretty(&read_value(edited("8080", "70000").as_bytes()).unwrap())
            .unwrap();
    let line = json.lines().position(|line| line.contains("70000")).unwrap() as u32 + 1;
    assert_eq!(only_problem(&json).line, Some(line));
}

#[test]
fn all_errors_are_reported_at_once_with_their_files() {
    let first = edited("8080", "70000")
        .replace("cluster: backend", "cluster: gone")
        .replace("0.25s", "250ms");
    let second = resources(&[(Kind::Cluster, "name: backend")]);
    let files = [
        Source { name: Some("a.yaml"), ..source(&first) },
        Source { name: Some("b.yaml"), ..source(&second) },
    ];
    let problems = Schema::builtin().read_checked(&files, &[]).unwrap_err();
    let places: Vec<_> =
        problems.errors.iter().map(|p| (p.file.as_deref().unwrap(), p.line.unwrap())).collect();
    assert_eq!(
        places,
        [("a.yaml", 21), ("a.yaml", 21), ("a.yaml", 46), ("b.yaml", 2)],
        "{problems}"
    );
    assert!(
        problems.errors[3].message.ends_with("already defined on line 34 of a.yaml"),
        "{problems}"
    );
}

#[test]
fn reports_are_bounded_and_printable() {
    let fields: String =
        (0..500).map(|n| format!("\"\\e[31m{n}{}\": 1, ", "x".repeat(900))).collect();
    let problems = try_read(cluster(&fields)).unwrap_err();
    assert_eq!(problems.errors.len(), 101);
    assert_eq!(problems.errors[100].message, "and 400 more problems");
    assert!(
        problems.errors.iter().all(|p| p.message.len() < 1000 && !p.to_string().contains('\u{1b}'))
    );
}

#[test]
fn a_rate_limit_that_limits_nothing_gives_a_warning() {
    let route = |switches: &str| {
        let ty =
            "type.googleapis.com/envoy.extensions.filters.http.local_ratelimit.v3.LocalRateLimit";
        let limit = format!(
            "'@type': {ty}, stat_prefix: s, token_bucket: {{max_tokens: 1, fill_interval: 1s}}"
        );
        read(resources(&[(
            Kind::Route,
            &format!("name: r, typed_per_filter_config: {{l: {{{limit}, {switches}}}}}"),
        )]))
    };
    let on = "{default_value: {numerator: 100}}";
    assert!(
        route(&format!("filter_enabled: {on}")).warnings[0].contains("without filter_enforced")
    );
    assert!(route(&format!("filter_enabled: {on}, filter_enforced: {on}")).warnings.is_empty());
}
