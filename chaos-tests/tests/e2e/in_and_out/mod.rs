//! `import`, `export` and `bootstrap --from`, on a site that has every kind of resource.

mod bootstrap_from;
mod export;
mod import;

use chancery_chaos_tests::config::*;
use chancery_chaos_tests::*;
use serde_json::{Value, json};

const MUTATION: &str = "envoy.extensions.filters.http.header_mutation.v3.HeaderMutation";

struct Site {
    web: u16,
    tls: u16,
    scoped: u16,
    on_demand: u16,
    a: Backend,
    b: Backend,
    secret: Value,
}

impl Site {
    async fn new() -> Site {
        let [web, tls, scoped, on_demand] = [(); 4].map(|()| free_port());
        let (a, b) = (Backend::http1("a").await, Backend::http1("b").await);
        let secret = certificate_secret("site", &Certificate::new("site.test"));
        Site { web, tls, scoped, on_demand, a, b, secret }
    }

    /// All but the hosts of the clusters `a` and `b`. The proxy fetches the parts from `source`.
    fn resources(&self, source: &Value) -> Vec<Value> {
        let rds = |name: &str| json!({"rds": {"route_config_name": name, "config_source": source}});
        let eds =
            |name| with(eds_cluster(name), json!({"eds_cluster_config": {"eds_config": source}}));
        let stamp = json!({"mutations": {"response_mutations": [{"append": {"header": {"key": "x-stamp", "value": "yes"}}}]}});
        let filter = json!({"name": "stamp", "config_discovery": {"config_source": source, "type_urls": [type_url(MUTATION)]}});
        let fetch = extension(
            "on_demand",
            "envoy.extensions.filters.http.on_demand.v3.OnDemand",
            json!({}),
        );
        let fetching = json!({"http_filters": [fetch, router()]});

        // Requests for /tls pass through this listener, which shares its routes with a scope.
        let mut secure = listener("tls", self.tls, rds("to-b"));
        let certificates =
            json!({"tls_certificate_sds_secret_configs": [{"name": "site", "sds_config": source}]});
        secure["filter_chains"][0]["transport_socket"] =
            tls("Downstream", json!({"common_tls_context": certificates}));
        let mut shifted = route("/shifted", "b");
        shifted["match"]["runtime_fraction"] =
            json!({"default_value": {"numerator": 0}, "runtime_key": "shift"});
        let scopes = json!({"scoped_routes": {
            "name": "tenants",
            "scope_key_builder": {"fragments": [{"header_value_extractor": {"name": "x-tenant", "index": 0}}]},
            "rds_config_source": source,
            "scoped_rds": {"scoped_rds_config_source": source},
        }});
        let key = json!({"fragments": [{"string_key": "red"}]});
        let host = virtual_host("hosts/one", "one.test", &[route("/", "b")]);
        vec![
            listener(
                "web",
                self.web,
                with(rds("routes"), json!({"http_filters": [filter, router()]})),
            ),
            secure,
            listener("scoped", self.scoped, with(scopes, fetching.clone())),
            listener("on-demand", self.on_demand, with(rds("hosts"), fetching)),
            route_table("routes", &[route("/tls", "tls"), shifted, route("/", "a")]),
            routes("to-b", "b"),
            json!({"@type": xds::ROUTES, "name": "hosts", "vhds": {"config_source": source}}),
            with(host, json!({"@type": xds::VIRTUAL_HOST})),
            json!({"@type": xds::SCOPED_ROUTES, "name": "red", "route_configuration_name": "to-b", "key": key}),
            with(extension("stamp", MUTATION, stamp), json!({"@type": xds::EXTENSION})),
            json!({"@type": xds::RUNTIME, "name": "flags", "layer": {"shift": 100}}),
            self.secret.clone(),
            eds("a"),
            eds("b"),
            with(
                static_cluster("tls", loopback(self.tls)),
                json!({"transport_socket": tls("Upstream", json!({}))}),
            ),
        ]
    }

    async fn assert_served(&self) {
        for (port, path, header, expected) in [
            (self.web, "/", ("host", "test"), "a"),
            (self.web, "/tls", ("host", "test"), "b"),
            (self.scoped, "/", ("x-tenant", "red"), "b"),
            (self.scoped, "/", ("x-tenant", "blue"), "404"),
            (self.on_demand, "/", ("host", "one.test"), "b"),
            (self.on_demand, "/", ("host", "two.test"), "404"),
        ] {
            let answer = async || answered_by(port, path, &[header]).await;
            eventually_eq(&format!("the answer to {path} with {header:?}"), expected, answer).await;
        }
        assert_eq!(get(self.web, "/", &[]).await.unwrap().header("x-stamp"), Some("yes"));
    }
}
