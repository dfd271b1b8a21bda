//! Any change to a config source makes Envoy wait again for a resource that it has been sent already.

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::xds::{EXTENSION, SCOPED_ROUTES};
use chancery_chaos_tests::*;
use serde_json::{Value, json};

on_both_envoys!(resources_are_resent_when_their_config_source_changes);

const MUTATION: &str = "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation";

/// A request passes a listener with RDS and ECDS, a cluster with SDS and ECDS, and a listener with SDS and SRDS.
struct Site {
    ports: [u16; 2],
    backend: Backend,
    certificate: Certificate,
    release: Release,
}

impl Site {
    /// Draining listeners keep their subscriptions, so each `round` has names of its own.
    fn snapshot(&self, round: &str, source: &Value, service: &str) -> Value {
        let [outer, inner, down, up, key] =
            ["outer", "inner", "down", "up", "key"].map(|name| format!("{name}-{round}"));
        let discovered = |name: &str| json!({"name": name, "config_discovery": {"config_source": source, "type_urls": [type_url(MUTATION)]}});
        let filter =
            |name: &str| with(extension(name, MUTATION, json!({})), json!({"@type": EXTENSION}));
        let identity =
            json!({"tls_certificate_sds_secret_configs": [{"name": key, "sds_config": source}]});
        let secured = |side| tls(side, json!({"common_tls_context": identity}));

        let front = json!({
            "rds": {"route_config_name": outer, "config_source": source},
            "http_filters": [discovered(&down), router()],
        });
        // The oldest Envoy starts no SRDS subscription once it is running.
        let scope_source = if self.release == Release::Oldest { &ads() } else { source };
        let scopes = json!({"scoped_routes": {
            "name": "tenants",
            "scope_key_builder": {"fragments": [{"header_value_extractor": {"name": "x-forwarded-proto", "index": 0}}]},
            "rds_config_source": scope_source,
            "scoped_rds": {"scoped_rds_config_source": scope_source},
        }});
        let mut back = listener("back", self.ports[1], scopes);
        back["filter_chains"][0]["transport_socket"] = secured("Downstream");
        let codec = "envoy.extensions.filters.http.upstream_codec.v3.UpstreamCodec";
        let options = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";
        let hop = json!({
            "eds_cluster_config": {"eds_config": source, "service_name": service},
            "transport_socket": secured("Upstream"),
            "typed_extension_protocol_options": {options: {
                "@type": type_url(options),
                "explicit_http_config": {"http_protocol_options": {}},
                "http_filters": [discovered(&up), extension("codec", codec, json!({}))],
            }},
        });
        resources([
            listener("front", self.ports[0], front),
            back,
            routes(&outer, "hop"),
            json!({"@type": SCOPED_ROUTES, "name": "all", "route_configuration_name": inner, "key": {"fragments": [{"string_key": "http"}]}}),
            routes(&inner, "web"),
            with(eds_cluster("hop"), hop),
            assignment(service, &[loopback(self.ports[1])]),
            static_cluster("web", self.backend.addr),
            certificate_secret(&key, &self.certificate),
            filter(&down),
            filter(&up),
        ])
    }
}

async fn resources_are_resent_when_their_config_source_changes(flavor: Flavor) {
    let cluster = Cluster::one().await;
    let (backend, certificate) = (Backend::http1("a").await, Certificate::new("test"));
    let site =
        Site { ports: [free_port(), free_port()], backend, certificate, release: flavor.release };
    // Envoy never gives up on these, so what is not sent again leaves something warming.
    let spelt = |version: &str, timeout: &str| json!({"ads": {}, "resource_api_version": version, "initial_fetch_timeout": timeout});
    let rest = cluster.rest();
    rest.apply("edge", site.snapshot("1", &spelt("V3", "0s"), "one")).await;
    let relay = Relay::to(cluster[0].xds).await;
    let envoy = Envoy::builder(flavor, "edge", &[relay.addr]).without_timeouts().start().await;
    wait_for_backend(site.ports[0], "a").await;

    let serves_once_synced = async |version: u64| {
        rest.wait_for_version("edge", version).await;
        for gauge in
            ["listener_manager.total_listeners_warming", "cluster_manager.warming_clusters"]
        {
            assert_eq!(envoy.stat(gauge).await, 0, "{gauge} in version {version}");
        }
        wait_for_backend(site.ports[0], "a").await;
    };
    for (round, source, service, while_away) in [
        ("1", spelt("AUTO", "0s"), "one", false),
        // The cluster asks for its secret only after these new endpoints have come.
        ("1", spelt("AUTO", "600s"), "two", false),
        ("2", spelt("V3", "601s"), "two", false),
        ("2", spelt("AUTO", "602s"), "three", true),
    ] {
        if while_away {
            relay.cut();
        }
        let written = rest.apply("edge", site.snapshot(round, &source, service)).await;
        if while_away {
            relay.redirect(cluster[0].xds);
        }
        serves_once_synced(written.version).await;
    }
    assert_eq!(envoy.rejections().await, 0);
}
