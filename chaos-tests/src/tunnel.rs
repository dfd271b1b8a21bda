//! The harness speaks no TLS. It goes through an Envoy that adds TLS with a chosen certificate.

use std::net::SocketAddr;
use std::path::Path;

use serde_json::{Value, json};

use crate::config::{address, extension, static_cluster, tls, untyped, with};

/// Envoy's static resources. Each route is an entrance, its target, and whose certificate in `folder` it presents.
pub fn resources(folder: &Path, routes: &[(SocketAddr, SocketAddr, Option<&str>)]) -> Value {
    let (mut listeners, mut clusters) = (Vec::new(), Vec::new());
    for (number, (entrance, target, holder)) in routes.iter().enumerate() {
        let name = number.to_string();
        let certificates = Vec::from_iter(holder.map(|holder| {
            let file = |suffix| json!({"filename": folder.join(format!("{holder}.{suffix}"))});
            json!({"certificate_chain": file("pem"), "private_key": file("key")})
        }));
        let socket =
            tls("Upstream", json!({"common_tls_context": {"tls_certificates": certificates}}));
        clusters.push(with(
            untyped(static_cluster(&name, *target)),
            json!({"transport_socket": socket}),
        ));
        let proxy = json!({"stat_prefix": name, "cluster": name});
        let proxy =
            extension("tcp", "envoy.extensions.filters.network.tcp_proxy.v3.TcpProxy", proxy);
        listeners
            .push(json!({"address": address(*entrance), "filter_chains": [{"filters": [proxy]}]}));
    }
    json!({"listeners": listeners, "clusters": clusters})
}
