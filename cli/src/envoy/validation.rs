//! The bootstrap on which Envoy checks a snapshot.
//!
//! `envoy --mode validate` fetches nothing, so it would not check a resource that arrives by RDS,
//! EDS, SDS, ECDS, SRDS or VHDS. Each such resource is inlined where it is first referenced. An
//! unreferenced one gets a listener or cluster that refers to it.

use std::collections::BTreeSet;
use std::path::Path;

use chancery_proto::{Kind, XDS_CLUSTER};
use serde_json::{Map, Value, json};

use super::inline::{Inliner, by_kind};
use super::settings::{internal_listeners, limits_layer};
use crate::json::{for_each_map, text};

const HTTP_MANAGER: &str = "type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager";

/// Relative file names are relative to `working_dir`. Envoy may create files in `scratch_dir`.
pub fn bootstrap(
    resources: Vec<Value>,
    external_clusters: &[String],
    working_dir: &Path,
    scratch_dir: &Path,
) -> Value {
    let all = by_kind(resources);
    // A second copy of a resource would give Envoy nothing new to check.
    let mut inliner = Inliner::new(&all, 0);

    let mut listeners: Vec<_> = inliner.of_kind(Kind::Listener).map(as_socket_listener).collect();
    let mut clusters: Vec<_> =
        inliner.of_kind(Kind::Cluster).map(|cluster| inliner.inline_endpoints(cluster)).collect();
    let mut secrets: Vec<_> = inliner.of_kind(Kind::Secret).cloned().collect();
    for resource in listeners.iter_mut().chain(&mut clusters).chain(&mut secrets) {
        inliner.walk(resource);
    }

    for name in inliner.unused(Kind::Route) {
        let mut listener =
            http_listener(&format!("route {name}"), json!({"rds": {"route_config_name": name}}));
        inliner.walk(&mut listener);
        listeners.push(listener);
    }
    for name in inliner.unused(Kind::Endpoints) {
        let cluster = json!({"name": format!("endpoints {name}"), "eds_cluster_config": {"service_name": name}});
        clusters.push(inliner.inline_endpoints(&cluster));
    }
    for name in inliner.unused(Kind::Secret) {
        let secret = inliner.find(Kind::Secret, &name);
        clusters.extend(secret.and_then(|secret| cluster_using_secret(&name, secret)));
    }
    for (index, listener) in listeners.iter_mut().enumerate() {
        if listener["address"].is_null() && listener["internal_listener"].is_null() {
            listener["address"] = json!({"pipe": {"path": format!("listener-{index}.sock")}});
        }
    }

    let mut stubs: BTreeSet<_> =
        external_clusters.iter().map(String::as_str).chain([XDS_CLUSTER]).collect();
    stubs.retain(|stub| inliner.named(Kind::Cluster).all(|(name, _)| name != stub));
    clusters.extend(stubs.into_iter().map(|name| json!({"name": name})));
    let layers = inliner.named(Kind::Runtime).map(|(name, runtime)| {
        json!({"name": name, "static_layer": runtime.get("layer").unwrap_or(&json!({}))})
    });
    let mut bootstrap = json!({
        "node": {"id": "validate", "cluster": "validate"},
        // With thousands of clusters, most of Envoy's time would go into making their statistics.
        "stats_config": {"stats_matcher": {"reject_all": true}},
        "dynamic_resources": {
            "ads_config": {"api_type": "DELTA_GRPC", "grpc_services": [{"envoy_grpc": {"cluster_name": XDS_CLUSTER}}]},
        },
        "layered_runtime": {"layers": Value::from_iter([limits_layer()].into_iter().chain(layers))},
        "bootstrap_extensions": [internal_listeners()],
    });
    bootstrap["static_resources"] =
        Value::from_iter([("listeners", listeners), ("clusters", clusters), ("secrets", secrets)]);
    for_each_map(&mut bootstrap["static_resources"], &mut |_, fields| {
        relocate_files(fields, working_dir, scratch_dir)
    });
    bootstrap
}

/// Envoy creates its log files while it validates, and reads data sources relative to its own directory.
fn relocate_files(fields: &mut Map<String, Value>, working_dir: &Path, scratch_dir: &Path) {
    let is_file_log = ["@type", "type_url"]
        .iter()
        .any(|key| fields.get(*key).is_some_and(|url| text(url).ends_with(".FileAccessLog")));
    let log = json!(scratch_dir.join("redirected.log").to_string_lossy());
    if is_file_log {
        // In a TypedStruct the message's own fields are one level down.
        let config = match fields.get_mut("value") {
            Some(Value::Object(config)) => config,
            _ => &mut *fields,
        };
        config.insert("path".into(), log.clone());
    }
    if let Some(path) = fields.get_mut("event_log_path") {
        *path = log;
    }
    if let Some(Value::String(name)) = fields.get_mut("filename") {
        *name = working_dir.join(&*name).to_string_lossy().into_owned();
    }
}

/// Turns an API listener into a socket listener, so that its routes are checked. Envoy takes at
/// most one API listener, and does not build it when it validates.
fn as_socket_listener(listener: &Value) -> Value {
    let manager = listener.pointer("/api_listener/api_listener");
    match manager.filter(|manager| manager["@type"] == HTTP_MANAGER) {
        Some(manager) => http_listener(&text(&listener["name"]), manager.clone()),
        None => listener.clone(),
    }
}

fn http_listener(name: &str, mut manager: Value) -> Value {
    manager["@type"] = HTTP_MANAGER.into();
    if manager["stat_prefix"].is_null() {
        manager["stat_prefix"] = "validate".into();
    }
    json!({"name": name, "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}]})
}

/// A cluster that uses the secret. Envoy parses a key or a certificate only when a TLS context
/// refers to it.
fn cluster_using_secret(name: &str, secret: &Value) -> Option<Value> {
    let context = if secret.get("tls_certificate").is_some() {
        json!({"tls_certificate_sds_secret_configs": [{"name": name}]})
    } else {
        secret.pointer("/validation_context/trusted_ca")?;
        json!({"validation_context_sds_secret_config": {"name": name}})
    };
    let config = json!({
        "@type": "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.UpstreamTlsContext",
        "common_tls_context": context,
    });
    let socket = json!({"name": "tls", "typed_config": config});
    Some(json!({"name": format!("secret {name}"), "transport_socket": socket}))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::json::items;

    fn inlined(resources: Vec<(Kind, Value)>) -> Value {
        let typed = |(kind, mut resource): (Kind, Value)| {
            resource["@type"] = kind.type_url().into();
            resource
        };
        let resources = resources.into_iter().map(typed).collect();
        let mut all =
            bootstrap(resources, &["outside".into()], "/here".as_ref(), "/scratch".as_ref());
        all["static_resources"].take()
    }

    #[test]
    fn resources_go_where_they_are_used() {
        let manager = json!({
            "rds": {"route_config_name": "r"},
            "http_filters": [{"name": "x", "config_discovery": {}}],
            "access_log": [{"typed_config": {"@type": "t/a.FileAccessLog", "path": "/var/log/envoy.log"}}],
        });
        let extension = json!({"name": "x", "typed_config": {"code": {"filename": "a.lua"}}});
        let cluster = json!({"name": "c", "type": "EDS", "eds_cluster_config": {"service_name": "e"}, "tls": {"name": "s", "sds_config": {}}});
        let all = inlined(vec![
            (Kind::Listener, http_listener("l", manager)),
            (Kind::Route, json!({"name": "r", "vhds": {}})),
            (Kind::VirtualHost, json!({"name": "r/h"})),
            (Kind::Extension, extension),
            (Kind::Cluster, cluster),
            (Kind::Endpoints, json!({"cluster_name": "e"})),
            (Kind::Secret, json!({"name": "s", "tls_certificate": {}})),
        ]);
        let manager = &all["listeners"][0]["filter_chains"][0]["filters"][0]["typed_config"];
        assert_eq!(
            manager["route_config"],
            json!({"name": "r", "validate_clusters": false, "virtual_hosts": [{"name": "r/h"}]})
        );
        assert_eq!(
            manager["http_filters"][0],
            json!({"name": "x", "typed_config": {"code": {"filename": "/here/a.lua"}}})
        );
        assert_eq!(manager["access_log"][0]["typed_config"]["path"], "/scratch/redirected.log");
        let cluster = json!({"name": "c", "type": "STATIC", "tls": {"name": "s"}, "load_assignment": {"cluster_name": "e"}});
        assert_eq!(all["clusters"], json!([cluster, {"name": XDS_CLUSTER}, {"name": "outside"}]));
        assert_eq!(items(&all["listeners"]).len(), 1);
    }

    #[test]
    fn unreferenced_resources_get_a_listener_or_cluster() {
        let all = inlined(vec![
            (Kind::Route, json!({"name": "r"})),
            (Kind::Endpoints, json!({"cluster_name": "e"})),
            (Kind::Secret, json!({"name": "s", "tls_certificate": {}})),
        ]);
        let names = [&all["listeners"][0], &all["clusters"][0], &all["clusters"][1]]
            .map(|resource| text(&resource["name"]));
        assert_eq!(names, ["route r", "endpoints e", "secret s"]);
    }

    #[test]
    fn an_extension_that_names_itself_is_inlined_once() {
        let filter = json!({"name": "x", "config_discovery": {}});
        let all = inlined(vec![
            (Kind::Listener, json!({"name": "l", "listener_filters": [filter]})),
            (Kind::Extension, json!({"name": "x", "typed_config": {"inner": filter}})),
        ]);
        assert_eq!(all.to_string().matches("inner").count(), 1);
    }
}
