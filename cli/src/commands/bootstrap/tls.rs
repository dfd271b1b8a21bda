//! The TLS settings of an Envoy's bootstrap, under which Envoy reloads its certificate files.
//!
//! Envoy reads a file that a bootstrap names only once. It reloads only what SDS delivers, and SDS from a file would
//! need further files on the proxy's machine, and would miss a certificate that is not renamed into place. So Envoy
//! polls a cluster of its own, in which a script answers from the files before anything is sent.

use chancery_net::MEMBER_NAME;
use chancery_proto::FILES_CLUSTER;
use serde_json::{Value, json};

const EXTENSIONS: &str = "type.googleapis.com/envoy.extensions";
/// The script expects the variables `certificate`, `key` and `ca`, and knows the names of the two secrets.
const SCRIPT: &str = include_str!("files.lua");

/// Paths on the proxy's machine.
pub struct Files<'a> {
    pub certificate: &'a str,
    pub key: &'a str,
    pub ca: &'a str,
}

impl Files<'_> {
    /// The cluster that [`transport_socket`] gets its secrets from.
    pub fn cluster(&self) -> Value {
        let Files { certificate, key, ca } = self;
        let variable = |(name, path): (&str, &&str)| {
            format!("local {name} = '{}'\n", path.as_bytes().escape_ascii())
        };
        let script =
            [("certificate", certificate), ("key", key), ("ca", ca)].map(variable).concat()
                + SCRIPT;
        let unused_endpoint = json!({"endpoint": {"address": {"pipe": {"path": "/dev/null"}}}});
        json!({
            "name": FILES_CLUSTER,
            "load_assignment": {"cluster_name": FILES_CLUSTER, "endpoints": [{"lb_endpoints": [unused_endpoint]}]},
            // No traffic uses this socket. It makes an Envoy that cannot use the files fail at start.
            "transport_socket": socket(json!({
                "tls_certificates": [{"certificate_chain": {"filename": certificate}, "private_key": {"filename": key}}],
                "validation_context": {"trusted_ca": {"filename": ca}},
            })),
            "typed_extension_protocol_options": {"envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                "@type": format!("{EXTENSIONS}.upstreams.http.v3.HttpProtocolOptions"),
                "explicit_http_config": {"http_protocol_options": {}},
                "http_filters": [
                    {"name": "envoy.filters.http.lua", "typed_config": {
                        "@type": format!("{EXTENSIONS}.filters.http.lua.v3.Lua"),
                        "default_source_code": {"inline_string": script},
                    }},
                    {"name": "envoy.filters.http.upstream_codec", "typed_config": {
                        "@type": format!("{EXTENSIONS}.filters.http.upstream_codec.v3.UpstreamCodec"),
                    }},
                ],
            }},
        })
    }
}

/// The transport socket of the xDS cluster.
pub fn transport_socket() -> Value {
    let secret = |name: &str| {
        json!({"name": name, "sds_config": {"resource_api_version": "V3", "api_config_source": {
            "api_type": "REST",
            "transport_api_version": "V3",
            "cluster_names": [FILES_CLUSTER],
            "refresh_delay": "1s",
        }}})
    };
    socket(json!({
        "alpn_protocols": ["h2"],
        "tls_params": {"tls_maximum_protocol_version": "TLSv1_3"},
        "tls_certificate_sds_secret_configs": [secret("chancery_files_certificate")],
        "combined_validation_context": {
            "default_validation_context": {
                // Otherwise another proxy's certificate would pass for a replica's.
                "match_typed_subject_alt_names": [{"san_type": "DNS", "matcher": {"exact": MEMBER_NAME}}],
            },
            "validation_context_sds_secret_config": secret("chancery_files_ca"),
        },
    }))
}

fn socket(common: Value) -> Value {
    json!({"name": "envoy.transport_sockets.tls", "typed_config": {
        "@type": format!("{EXTENSIONS}.transport_sockets.tls.v3.UpstreamTlsContext"),
        "sni": MEMBER_NAME,
        "common_tls_context": common,
    }})
}
