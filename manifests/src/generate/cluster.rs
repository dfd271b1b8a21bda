//! A cluster in Envoy's JSON form.

use serde_json::{Value, json};

use super::encode::{ads, typed};
use super::tls;
use crate::model::{Cluster, Hosts, Protocol};

const HTTP_OPTIONS: &str = "upstreams.http.v3.HttpProtocolOptions";

pub fn cluster(cluster: &Cluster) -> Value {
    let mut json =
        json!({"name": cluster.name, "connect_timeout": "10s", "lb_policy": "LEAST_REQUEST"});
    if cluster.hash_key.is_some() {
        json["lb_policy"] = "RING_HASH".into();
    }
    match &cluster.hosts {
        Hosts::Live(name) => {
            json["type"] = "EDS".into();
            json["eds_cluster_config"] = json!({"eds_config": ads(), "service_name": name});
        }
        Hosts::OriginalDestination => {
            json["type"] = "ORIGINAL_DST".into();
            json["lb_policy"] = "CLUSTER_PROVIDED".into();
        }
        Hosts::None => json["type"] = "STATIC".into(),
    }
    let options = match cluster.protocol {
        Protocol::Http1 => None,
        Protocol::Http2 => Some(json!({"explicit_http_config": {"http2_protocol_options": {}}})),
        Protocol::Client => Some(json!({
            "use_downstream_protocol_config": {"http_protocol_options": {}, "http2_protocol_options": {}},
        })),
    };
    if let Some(options) = options {
        json["typed_extension_protocol_options"] =
            json!({format!("envoy.extensions.{HTTP_OPTIONS}"): typed(HTTP_OPTIONS, options)});
    }
    if let Some(client) = &cluster.tls {
        let protocols: &[&str] = if cluster.protocol == Protocol::Http2 { &["h2"] } else { &[] };
        json["transport_socket"] = tls::client(client, protocols);
    }
    json
}
