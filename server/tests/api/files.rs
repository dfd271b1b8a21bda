//! Configuration for the tests to write.

use chancery_proto::Kind;
use serde_json::{Value, json};

/// As an operator would write it.
pub const BOOTSTRAP: &str = r#"
admin: {address: {socket_address: {address: 127.0.0.1, port_value: 9901}}}
static_resources:
  listeners:
  - name: in
    address: {socket_address: {address: 127.0.0.1, port_value: 10000}}
    filter_chains:
    - filters:
      - name: http
        typed_config:
          "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
          stat_prefix: in
          route_config:
            virtual_hosts:
            - name: all
              domains: ["*"]
              routes:
              - match: {prefix: "/a+b&c=100%"}
                route: {cluster: app}
          http_filters:
          - name: router
            typed_config: {"@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router}
  clusters:
  - name: app
    connect_timeout: 1s
    load_assignment:
      cluster_name: app
      endpoints:
      - lb_endpoints:
        - endpoint: {address: {socket_address: {address: 127.0.0.1, port_value: 8080}}}
"#;

pub fn cluster(name: &str, timeout: u32) -> Value {
    json!({
        "@type": Kind::Cluster.type_url(), "name": name, "connect_timeout": format!("{timeout}s"),
        "type": "EDS", "eds_cluster_config": {"eds_config": {"ads": {}}},
    })
}

pub fn listener(name: &str, port: usize, to: &str) -> Value {
    let proxy = json!({
        "@type": "type.googleapis.com/envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy",
        "stat_prefix": "tcp", "cluster": to,
    });
    json!({
        "@type": Kind::Listener.type_url(), "name": name,
        "address": {"socket_address": {"address": "127.0.0.1", "port_value": port}},
        "filter_chains": [{"filters": [{"name": "tcp", "typed_config": proxy}]}],
    })
}

pub fn file(resources: impl IntoIterator<Item = Value>) -> String {
    json!({"resources": Vec::from_iter(resources)}).to_string()
}

/// One EDS cluster named `a`, which differs with `n`.
pub fn variant(n: u32) -> String {
    file([cluster("a", n)])
}

pub fn hosts(ports: impl IntoIterator<Item = u16>) -> String {
    let host = |port| json!({"endpoint": {"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}}});
    json!({"endpoints": [{"lb_endpoints": Vec::from_iter(ports.into_iter().map(host))}]})
        .to_string()
}
