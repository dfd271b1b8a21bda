//! Small pieces of Envoy configuration, as JSON. Every address is on loopback.

use std::net::SocketAddr;

use serde_json::{Value, json};

use crate::{Backend, Certificate, loopback, xds};

/// The cluster through which a generated bootstrap reaches Chancery.
pub const XDS_CLUSTER: &str = "chancery_xds";

/// The `@type` of a message, given its full name.
pub fn type_url(message: &str) -> String {
    format!("type.googleapis.com/{message}")
}

/// Sets top-level fields of an object.
#[track_caller]
pub fn with(mut object: Value, fields: Value) -> Value {
    let Value::Object(fields) = fields else { panic!("{fields} is not an object") };
    object.as_object_mut().expect("only an object has fields").extend(fields);
    object
}

pub fn resources(items: impl IntoIterator<Item = Value>) -> Value {
    json!({"resources": items.into_iter().collect::<Value>()})
}

/// The usual snapshot: listener `web` on `port`, route configuration `routes`, and one EDS cluster with its host.
pub fn site(port: u16, cluster: &str, backend: &Backend) -> Value {
    resources(site_parts(port, cluster, backend))
}

/// The resources of [`site`]: listener, routes, cluster, assignment.
pub fn site_parts(port: u16, cluster: &str, backend: &Backend) -> [Value; 4] {
    [
        rds_listener(port),
        routes("routes", cluster),
        eds_cluster(cluster),
        assignment(cluster, &[backend.addr]),
    ]
}

pub fn ads() -> Value {
    json!({"ads": {}, "resource_api_version": "V3"})
}

/// A source that uses a service of its own type; `api_type` is `GRPC` or `DELTA_GRPC`.
pub fn grpc_source(api_type: &str) -> Value {
    json!({"resource_api_version": "V3", "api_config_source": {
        "api_type": api_type,
        "transport_api_version": "V3",
        "grpc_services": [{"envoy_grpc": {"cluster_name": XDS_CLUSTER}}],
    }})
}

pub fn address(addr: SocketAddr) -> Value {
    json!({"socket_address": {"address": addr.ip().to_string(), "port_value": addr.port()}})
}

pub fn eds_cluster(name: &str) -> Value {
    json!({
        "@type": xds::CLUSTER,
        "name": name,
        "type": "EDS",
        "connect_timeout": "30s",
        "eds_cluster_config": {"eds_config": ads()},
    })
}

pub fn static_cluster(name: &str, host: SocketAddr) -> Value {
    json!({
        "@type": xds::CLUSTER,
        "name": name,
        "type": "STATIC",
        "connect_timeout": "30s",
        "load_assignment": untyped(assignment(name, &[host])),
    })
}

/// A value for a cluster's `typed_extension_protocol_options`.
pub fn http2_options() -> Value {
    let name = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
    json!({name: {"@type": type_url(name), "explicit_http_config": {"http2_protocol_options": {}}}})
}

/// A cluster's `health_checks`. One answer from `/healthz` decides a host's health.
pub fn health_checks(interval: &str) -> Value {
    json!([{
        "timeout": "60s",
        "interval": interval,
        "healthy_threshold": 1,
        "unhealthy_threshold": 1,
        "http_health_check": {"path": "/healthz"},
    }])
}

pub fn assignment(service: &str, hosts: &[SocketAddr]) -> Value {
    let hosts: Value =
        hosts.iter().map(|&host| json!({"endpoint": {"address": address(host)}})).collect();
    json!({
        "@type": xds::ENDPOINTS,
        "cluster_name": service,
        "endpoints": [{"locality": {"region": "here"}, "load_balancing_weight": 1, "lb_endpoints": hosts}],
    })
}

pub fn route(prefix: &str, cluster: &str) -> Value {
    json!({"match": {"prefix": prefix}, "route": {"cluster": cluster, "timeout": "60s"}})
}

pub fn virtual_host(name: &str, domain: &str, routes: &[Value]) -> Value {
    json!({"name": name, "domains": [domain], "routes": routes})
}

/// A route configuration that sends everything to one cluster.
pub fn routes(name: &str, cluster: &str) -> Value {
    route_table(name, &[route("/", cluster)])
}

pub fn route_table(name: &str, routes: &[Value]) -> Value {
    json!({"@type": xds::ROUTES, "name": name, "virtual_hosts": [virtual_host("all", "*", routes)]})
}

/// The fields of an HTTP connection manager that fetch its routes over ADS.
pub fn rds(name: &str) -> Value {
    json!({"rds": {"route_config_name": name, "config_source": ads()}})
}

/// A filter or other extension.
pub fn extension(name: &str, message: &str, fields: Value) -> Value {
    json!({"name": name, "typed_config": with(json!({"@type": type_url(message)}), fields)})
}

pub fn router() -> Value {
    extension(
        "envoy.filters.http.router",
        "envoy.extensions.filters.http.router.v3.Router",
        json!({}),
    )
}

/// An HTTP connection manager; `fields` must say where its routes come from.
pub fn connection_manager(stat_prefix: &str, fields: Value) -> Value {
    extension(
        "envoy.filters.network.http_connection_manager",
        "envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager",
        with(json!({"stat_prefix": stat_prefix, "http_filters": [router()]}), fields),
    )
}

/// An HTTP listener; `fields` go to its connection manager.
pub fn listener(name: &str, port: u16, fields: Value) -> Value {
    json!({
        "@type": xds::LISTENER,
        "name": name,
        "address": address(loopback(port)),
        "filter_chains": [{"filters": [connection_manager("web", fields)]}],
    })
}

/// Listener `web`, which uses the route configuration `routes`.
pub fn rds_listener(port: u16) -> Value {
    listener("web", port, rds("routes"))
}

/// A transport socket; `side` is `Upstream` or `Downstream`.
pub fn tls(side: &str, fields: Value) -> Value {
    let message = format!("envoy.extensions.transport_sockets.tls.v3.{side}TlsContext");
    extension("envoy.transport_sockets.tls", &message, fields)
}

pub fn certificate_secret(name: &str, certificate: &Certificate) -> Value {
    json!({"@type": xds::SECRET, "name": name, "tls_certificate": {
        "certificate_chain": {"inline_string": certificate.chain},
        "private_key": {"inline_string": certificate.key},
    }})
}

/// Valid by the schema, but Envoy rejects it with an error that names [`MISSING_FILE`].
pub fn unacceptable_cluster(name: &str, host: SocketAddr) -> Value {
    let trust = json!({"common_tls_context": {"validation_context": {"trusted_ca": {"filename": MISSING_FILE}}}});
    with(static_cluster(name, host), json!({"transport_socket": tls("Upstream", trust)}))
}

/// Like [`rds_listener`], but Envoy rejects it with an error that names [`MISSING_FILE`].
pub fn unacceptable_listener(port: u16) -> Value {
    let file = json!({"filename": MISSING_FILE});
    let certificates =
        json!({"tls_certificates": [{"certificate_chain": file, "private_key": file}]});
    let mut listener = rds_listener(port);
    listener["filter_chains"][0]["transport_socket"] =
        tls("Downstream", json!({"common_tls_context": certificates}));
    listener
}

pub const MISSING_FILE: &str = "/nonexistent/missing.pem";

/// A resource without its `@type`, as it appears inside another message.
pub fn untyped(mut resource: Value) -> Value {
    resource.as_object_mut().expect("a resource is an object").remove("@type");
    resource
}

/// An ordinary `envoy.yaml`: one listener on `port` with an inline route to one STATIC cluster, `web`.
pub fn envoy_yaml(port: u16, backend_port: u16) -> String {
    format!(
        r#"static_resources:
  listeners:
  - name: web
    address:
      socket_address: {{address: 127.0.0.1, port_value: {port}}}
    filter_chains:
    - filters:
      - name: envoy.filters.network.http_connection_manager
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: web
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {{prefix: /}}
                route: {{cluster: web}}
          http_filters:
          - name: envoy.filters.http.router
            typed_config:
              "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router
  clusters:
  - name: web
    type: STATIC
    connect_timeout: 30s
    load_assignment:
      cluster_name: web
      endpoints:
      - lb_endpoints:
        - endpoint:
            address:
              socket_address: {{address: 127.0.0.1, port_value: {backend_port}}}
"#
    )
}
