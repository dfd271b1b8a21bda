use chancery_proto::{Kind, Schema, Source};
use serde_json::{Value, json};

use super::convert::snapshot;
use super::held::Findings;
use crate::envoy::dump::EnvoyFile;
use crate::json::{items, paths};

/// Has the shape of an Istio sidecar's dump, with one resource in each state.
const DUMP: &str = include_str!("dump.yaml");

fn dump() -> Value {
    chancery_proto::read_value(DUMP.as_bytes()).unwrap()
}

fn import(dump: &Value) -> Option<(Value, Findings)> {
    let Ok(EnvoyFile::Dump(dump)) = EnvoyFile::read(dump.to_string().as_bytes(), "dump") else {
        return None;
    };
    Some(snapshot(&Schema::builtin(), &dump, None))
}

fn is_appliable(file: &Value) -> bool {
    let (schema, text) = (Schema::builtin(), chancery_proto::to_yaml(file));
    let read = schema.read_checked(&[Source { name: None, bytes: text.as_bytes() }], &[]);
    read.is_ok_and(|read| schema.restore(&read.resources, |_| None).is_ok())
}

fn find<'a>(file: &'a Value, kind: Kind, name: &str) -> &'a Value {
    let is_it = |resource: &&Value| {
        resource["@type"] == kind.type_url() && crate::envoy::inline::name_of(resource) == name
    };
    items(&file["resources"]).iter().find(is_it).unwrap_or(&Value::Null)
}

#[test]
fn a_sidecars_dump_becomes_a_file_that_can_be_applied() {
    let (file, findings) = import(&dump()).unwrap();
    assert_eq!(findings.losses, [""; 0]);
    assert!(is_appliable(&file));
    assert_eq!(
        (&file["name"], &file["external_clusters"]),
        (&json!("shop"), &json!(["sds-grpc", "zipkin"]))
    );
    let names: Vec<_> =
        items(&file["resources"]).iter().map(crate::envoy::inline::name_of).collect();
    assert_eq!(
        names,
        ["checked", "fresh", "web", "checked", "web", "listener_127.0.0.1_15090", "main", "80"]
    );

    let manager =
        &find(&file, Kind::Listener, "main")["filter_chains"][0]["filters"][0]["typed_config"];
    assert_eq!(manager["stat_prefix"], "active");
    assert_eq!(
        manager["rds"]["config_source"],
        json!({"ads": {}, "initial_fetch_timeout": "0s", "resource_api_version": "V3"})
    );
    let stats = &manager["http_filters"][0]["typed_config"];
    assert_eq!(
        (&stats["type_url"], &stats["value"]),
        (&json!("type.googleapis.com/stats.PluginConfig"), &json!({"reporter": "SERVER_GATEWAY"}))
    );
    assert!(find(&file, Kind::Cluster, "web")["transport_socket"].to_string().contains("sds-grpc"));

    let health =
        |service| paths(find(&file, Kind::Endpoints, service), &|key, _| key == "health_status");
    assert_eq!(health("web"), ["endpoints[0].lb_endpoints[1].health_status"]);
    assert_eq!(health("checked"), [""; 0]);
    let warnings = findings.warnings.join("\n");
    for part in [
        "listener main: an update",
        "cluster fresh: is imported",
        "listener bad:",
        "checked (1 host)",
        "stats.PluginConfig",
        "secret default",
        "\"gone\" is not in",
    ] {
        assert!(warnings.contains(part), "{part} is not in {warnings}");
    }
}

#[test]
fn each_gap_is_named() {
    let cases = [
        ("v3.EndpointsConfigDump", "v3.Other", "endpoints checked, web: the dump has no hosts"),
        (
            "route_config_name: \"80\"",
            "route_config_name: \"81\"",
            "route 81: the proxy had not received it",
        ),
        (
            "cluster_name: sds-grpc",
            "cluster_name: xds-grpc",
            "secret default: tls_certificate.private_key.inline_bytes: Envoy has redacted",
        ),
        (
            "stat_prefix: active",
            "stat_prefix: active\n              of_a_fork: 1",
            "has no field \"of_a_fork\"",
        ),
        ("admin_layer: {}", "rtds_layer: {name: flags, rtds_config: {ads: {}}}", "runtime flags:"),
        ("v3.ListenersConfigDump", "v3.Other", "no ListenersConfigDump"),
    ];
    for (old, new, loss) in cases {
        let dump = chancery_proto::read_value(DUMP.replace(old, new).as_bytes()).unwrap();
        let (file, Findings { losses, .. }) = import(&dump).unwrap();
        assert!(losses.len() == 1 && losses[0].contains(loss), "{new}: {losses:?}");
        assert!(find(&file, Kind::Secret, "default").is_null());
    }
}

/// Whatever is done to a dump, a file without gaps can be applied.
#[test]
fn a_damaged_dump_is_never_called_whole() {
    let (whole, mut without_gaps) = (dump(), 0);
    let others = [
        json!(null),
        json!("[redacted]"),
        json!(7),
        json!([]),
        json!({}),
        json!([[1]]),
        json!({"name": "x"}),
    ];
    for seed in 0..100 {
        let (mut random, mut dump) = (fastrand::Rng::with_seed(seed), whole.clone());
        let mut place = &mut dump;
        for _ in 0..random.usize(2..12) {
            let size = place.as_object().map_or(items(place).len(), |fields| fields.len());
            if size == 0 {
                break;
            }
            let index = random.usize(..size);
            place = match place {
                Value::Object(fields) => fields.values_mut().nth(index).unwrap(),
                list => &mut list[index],
            };
        }
        *place = others[random.usize(..others.len())].clone();
        if let Some((file, _)) = import(&dump).filter(|(_, findings)| findings.losses.is_empty()) {
            assert!(is_appliable(&file), "seed {seed}");
            without_gaps += 1;
        }
    }
    assert!((1..100).contains(&without_gaps));
}
