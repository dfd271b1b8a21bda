//! Different spellings of the same content have the same hash.

use chancery_proto::{Class, read_value};

use crate::*;

#[test]
fn the_hash_of_a_known_file_never_changes() {
    let known = hash(edited("site.pem", "./site.pem"));
    assert_eq!(known, "da430bd2710f0ca8b705b8590fcc83d01679d87a32bf6d32a05a2aecc3fbb0f8");
    assert_eq!(hash(BOOTSTRAP), known, "a secret's file is served with its directory");
}

#[test]
fn files_as_editors_save_them() {
    let utf16 = |unit: fn(u16) -> [u8; 2]| -> Vec<u8> {
        format!("\u{feff}{BOOTSTRAP}").encode_utf16().flat_map(unit).collect()
    };
    let json = serde_json::to_string_pretty(&read_value(BOOTSTRAP.as_bytes()).unwrap()).unwrap();
    let variants: Vec<(&str, Vec<u8>)> = vec![
        ("byte-order mark", format!("\u{feff}{BOOTSTRAP}").into()),
        ("UTF-16LE", utf16(u16::to_le_bytes)),
        ("UTF-16BE", utf16(u16::to_be_bytes)),
        ("CRLF", BOOTSTRAP.replace('\n', "\r\n").into()),
        ("CR", BOOTSTRAP.replace('\n', "\r").into()),
        ("comments", BOOTSTRAP.replace('\n', " # note\n# more\n").into()),
        ("no last line feed", BOOTSTRAP.trim_end().into()),
        (
            "empty documents",
            format!("%YAML 1.1\n---\n# none\n--- # main\n{BOOTSTRAP}...\n---\n~\n---").into(),
        ),
        (
            "two documents",
            edited("  clusters:\n", "---\n\u{feff}static_resources:\n  clusters:\n").into(),
        ),
        ("JSON", json.clone().into()),
        ("JSON with tabs", json.replace("  ", "\t").replace(": ", ":\t").into()),
        (
            "JSON after a separator",
            format!("# joined\n---\n{}\n---\n", json.replace("  ", "\t")).into(),
        ),
    ];
    for (name, bytes) in variants {
        assert_eq!(hash(bytes), hash(BOOTSTRAP), "{name}");
    }
}

#[test]
fn what_envoys_loader_takes() {
    for (clean, others) in [
        (
            "lb_policy: LEAST_REQUEST",
            &["lb_policy: least_request", "lb_policy: 1", "lb_policy: '1'"][..],
        ),
        ("lb_policy: RANDOM", &["lbPolicy: RANDOM", "lb_policy: MAGLEV, lbPolicy: RANDOM"]),
        (
            "lb_policy: RANDOM",
            &["lb_policy: MAGLEV, lb_policy: RANDOM", "!ignore x: &p RANDOM, lb_policy: *p"],
        ),
        (
            "circuit_breakers: {thresholds: [{priority: HIGH}]}",
            &["circuit_breakers: {thresholds: {priority: HIGH}}"],
        ),
        (
            "connect_timeout: 1.5s",
            &["connect_timeout: {seconds: 1, nanos: 500000000}", "connect_timeout: 1.500s"],
        ),
        (
            "respect_dns_ttl: true",
            &["respect_dns_ttl: yes", "respect_dns_ttl: On", "respect_dns_ttl: 'true'"],
        ),
        (
            "",
            &["respect_dns_ttl: off", "lb_policy: ROUND_ROBIN", "alt_stat_name: ''", "filters: []"],
        ),
        ("", &["connect_timeout: null", "filters: ~", "metadata: "]),
        ("alt_stat_name: '1.5'", &["alt_stat_name: 1.5", "alt_stat_name: !!str 1.5"]),
    ] {
        for other in others {
            assert_eq!(hash(cluster(other)), hash(cluster(clean)), "{other}");
        }
    }
    let limit = |value: &str| hash(cluster(&format!("per_connection_buffer_limit_bytes: {value}")));
    for spelling in ["'16'", "0x10", "'0x10'", "020", "+16", "16.0", "1.6e1", "{value: 16}"] {
        assert_eq!(limit(spelling), limit("16"), "{spelling}");
    }
    assert_ne!(limit("0"), hash(cluster("")), "a wrapper that holds zero is set");
}

#[test]
fn merge_keys_yield_to_own_keys_and_earlier_sources() {
    let merged = "
!ignore defaults:
- &fast {connect_timeout: 1s, lb_policy: RANDOM}
- &slow {connect_timeout: 9s, respect_dns_ttl: true}
static_resources:
  clusters:
  - lb_policy: MAGLEV
    <<: [*fast, *slow]
    name: c
";
    assert_eq!(
        hash(merged),
        hash(cluster("connect_timeout: 1s, lb_policy: MAGLEV, respect_dns_ttl: true"))
    );
}

#[test]
fn a_typed_struct_of_a_known_type_is_that_type() {
    let router = "type.googleapis.com/envoy.extensions.filters.http.router.v3.Router";
    let indent = "\n              ";
    let clean = hash(edited(router, &format!("{router}{indent}dynamic_stats: false")));
    for package in ["xds.type.v3", "udpa.type.v1"] {
        let wrapped = format!(
            "type.googleapis.com/{package}.TypedStruct{indent}type_url: {router}{indent}value: "
        );
        assert_eq!(hash(edited(router, &format!("{wrapped}{{dynamic_stats: false}}"))), clean);
        let problem = only_problem(&edited(
            router,
            &format!("{wrapped}{{strict_check_headers: [nonsense]}}"),
        ));
        assert!(problem.field.unwrap().ends_with("typed_config.value.strict_check_headers[0]"));
    }
}

#[test]
fn a_typed_struct_of_an_unknown_type_passes_with_a_warning() {
    let config = "{'@type': type.googleapis.com/udpa.type.v1.TypedStruct, type_url: x/acme.Tool, value: {a: 1}}";
    let document = read(cluster(&format!("filters: {{name: f, typed_config: {config}}}")));
    assert!(document.warnings[0].contains("\"acme.Tool\" is unknown"), "{:?}", document.warnings);
    assert_eq!(
        json_of(&document.resources[0])["filters"][0]["typed_config"]["value"],
        json!({"a": 1})
    );
}

#[test]
fn scalars_in_a_struct() {
    let layer = "{a: 5, b: '5', c: yes, d: 0x10, e: ~, f: 1.5, g: 1.10, h: 99999999999999999999, i: 08, j: 5000000000}";
    let document = read(resources(&[(Kind::Runtime, &format!("name: r, layer: {layer}"))]));
    let expected = json!({"a": 5, "b": "5", "c": true, "d": 16, "e": null, "f": 1.5, "g": "1.10",
                          "h": "99999999999999999999", "i": "08", "j": 5_000_000_000_u64});
    assert_eq!(json_of(&document.resources[0])["layer"], expected);
    assert_eq!(document.warnings.len(), 2, "{:?}", document.warnings);
}

#[test]
fn json_surrogate_escapes() {
    let json =
        r#"{"static_resources": {"clusters": [{"name": "c", "alt_stat_name": "\ud83d\ude00\/"}]}}"#;
    assert_eq!(hash(json), hash(cluster("alt_stat_name: 😀/")));
}

#[test]
fn a_repeated_key_gives_a_warning() {
    let warnings = read(cluster("lb_policy: MAGLEV,\n   lb_policy: RANDOM")).warnings;
    assert_eq!(
        warnings,
        ["line 2: \"lb_policy\" is given again further on, so this one is ignored"]
    );
}

#[test]
fn a_reply_and_a_discovery_response_can_be_written_back() {
    let extra = "name: n\nversion: 3\nrevision: 9\nhash: h\nauthor: a\ntime: t\nmessage: ''\nexternal_clusters: []\n\
                 version_info: '1'\ntype_url: x\n";
    assert_eq!(hash(format!("{extra}{}", cluster(""))), hash(cluster("")));
}

#[test]
fn only_an_explicit_empty_list_is_an_empty_snapshot() {
    assert!(read("resources: []").resources.is_empty());
    for empty in ["", " \n", "# nothing\n---\n", "\u{feff}", "null"] {
        assert_eq!(try_read(empty).unwrap_err().class, Class::Unreadable, "{empty:?}");
    }
    for vague in ["{}", "resources:", "static_resources: {}", "admin: {}", "external_clusters: [a]"]
    {
        assert!(only_problem(vague).message.contains("resources: []"), "{vague}");
    }
}

#[test]
fn ttl_and_external_clusters_are_content() {
    let wrapped = |ttl: &str| {
        let inner = format!("{{'@type': {}, name: c}}", Kind::Cluster.type_url());
        format!(
            "resources: [{{'@type': type.googleapis.com/envoy.service.discovery.v3.Resource, {ttl} resource: {inner}}}]"
        )
    };
    let document = read(wrapped("ttl: 1.5s,"));
    assert_eq!(document.resources[0].ttl, Some(std::time::Duration::from_millis(1500)));
    assert_eq!(read(render(&document).to_string()).resources, document.resources);
    assert_eq!(hash(wrapped("")), hash(cluster("")));
    assert_ne!(hash(wrapped("ttl: 1s,")), hash(cluster("")));
    assert_eq!(only_problem(&wrapped("ttl: 0s,")).field.unwrap(), "ttl");
    assert_eq!(only_problem(&wrapped("name: other,")).field.unwrap(), "name");

    let declaring = |names: &str| hash(format!("external_clusters: {names}\n{}", cluster("")));
    assert_eq!(declaring("[a, b]"), declaring("[b, a, b]"));
    assert_ne!(declaring("[a]"), declaring("[]"));
}

#[test]
fn protocol_messages_go_both_ways_as_canonical_json() {
    let (schema, name) = (Schema::builtin(), "envoy.service.discovery.v3.DiscoveryRequest");
    let given = json!({"version_info": "1", "novel": {"x": 1}, "resourceNames": ["a"], "node": {"id": "n"}});
    let bytes = schema.message_from_json(name, given.to_string().as_bytes()).unwrap();
    let expected = json!({"versionInfo": "1", "node": {"id": "n"}, "resourceNames": ["a"]});
    assert_eq!(schema.message_to_json(name, &bytes).unwrap(), expected);
    assert!(schema.message_from_json(name, br#"{"node": 5}"#).is_err());
    assert!(schema.message_to_json(name, &bytes[..bytes.len() - 1]).is_err());
}
