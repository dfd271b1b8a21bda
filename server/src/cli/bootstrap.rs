//! `bootstrap`: what a proxy or a gRPC client needs to find the replicas, and to leave a dead or frozen one quickly.

use std::net::IpAddr;

use clap::builder::NonEmptyStringValueParser;
use serde_json::{Value, json};

use super::failure::{Exit, Failure, Outcome};
use super::values::HostPort;
use super::{output, term};

pub const XDS_CLUSTER: &str = "chancery_xds";

#[derive(Default, clap::Args)]
pub struct Bootstrap {
    /// xDS addresses of the replicas: IPs, or DNS names that may stand for several
    #[arg(
        long,
        value_name = "HOST:PORT,...",
        value_delimiter = ',',
        default_value = "127.0.0.1:18000"
    )]
    pub xds: Vec<HostPort>,
    /// The proxy's id; it gets the snapshot of this name if there is one
    #[arg(long, value_name = "ID", value_parser = NonEmptyStringValueParser::new())]
    pub node_id: String,
    /// The proxy's group; otherwise it gets the snapshot of this name [default: the id]
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub node_cluster: Option<String>,
    /// The proxy's region
    #[arg(long)]
    pub region: Option<String>,
    /// Use state-of-the-world xDS instead of delta
    #[arg(long)]
    pub sotw: bool,
    /// Open Envoy's admin interface on this port of 127.0.0.1
    #[arg(long, value_name = "PORT")]
    pub admin_port: Option<u16>,
    /// Add a runtime layer from the snapshot's Runtime resource of this name
    #[arg(long, value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub runtime: Vec<String>,
    /// Print a bootstrap for proxyless gRPC instead of Envoy
    #[arg(long, conflicts_with_all = ["admin_port", "runtime"])]
    pub grpc: bool,
    /// Output format [default: yaml, or json with --grpc]
    #[arg(short = 'o', long = "output", value_name = "FORMAT", value_parser = ["yaml", "json"], env = "CHANCERY_BOOTSTRAP_OUTPUT")]
    pub format: Option<String>,
}

impl Bootstrap {
    pub fn run(self) -> Outcome {
        let text = match (self.grpc, self.format.as_deref()) {
            (true, Some("yaml")) => {
                return Err(Failure::usage("gRPC reads its bootstrap only as JSON"));
            }
            (true, _) => output::json(&self.for_grpc()),
            (false, Some("json")) => output::json(&self.for_envoy()),
            (false, _) => chancery_proto::to_yaml(&self.for_envoy()),
        };
        term::data(&text)?;
        Ok(Exit::Done)
    }

    fn node(&self) -> Value {
        let mut node = json!({"id": self.node_id, "cluster": self.node_cluster.as_ref().unwrap_or(&self.node_id)});
        if let Some(region) = &self.region {
            node["locality"] = json!({"region": region});
        }
        node
    }

    pub fn for_envoy(&self) -> Value {
        // By default a cold Envoy that reaches no replica reports itself ready after a while, with no listeners.
        let until_served =
            json!({"ads": {}, "resource_api_version": "V3", "initial_fetch_timeout": "0s"});
        let mut bootstrap = json!({
            "node": self.node(),
            "dynamic_resources": {
                "ads_config": {
                    "api_type": if self.sotw { "GRPC" } else { "DELTA_GRPC" },
                    "transport_api_version": "V3",
                    "set_node_on_first_message_only": true,
                    "grpc_services": [{"envoy_grpc": {
                        "cluster_name": XDS_CLUSTER,
                        "retry_policy": {"retry_back_off": {"base_interval": "0.1s", "max_interval": "1s"}},
                    }}],
                },
                "cds_config": until_served,
                "lds_config": until_served,
            },
            "static_resources": {"clusters": [self.xds_cluster()]},
        });
        if !self.runtime.is_empty() {
            // These keep Envoy's default time-out: a snapshot that lacks the layer must not hold a proxy back for ever.
            let layer = |name: &String| {
                let source = json!({"ads": {}, "resource_api_version": "V3"});
                json!({"name": format!("rtds:{name}"), "rtds_layer": {"name": name, "rtds_config": source}})
            };
            // Naming any layer drops the admin layer that Envoy has by default.
            let layers = distinct(&self.runtime)
                .map(layer)
                .chain([json!({"name": "admin", "admin_layer": {}})]);
            bootstrap["layered_runtime"] = json!({"layers": layers.collect::<Value>()});
        }
        if let Some(port) = self.admin_port {
            bootstrap["admin"] = json!({"address": {"socket_address": {"address": "127.0.0.1", "port_value": port}}});
        }
        bootstrap
    }

    /// One priority and round robin: each retry goes to the next replica, with no health check to wait for.
    fn xds_cluster(&self) -> Value {
        let endpoint = |replica: &HostPort| json!({"endpoint": {"address": {"socket_address": {"address": replica.host, "port_value": replica.port}}}});
        let has_names = self.xds.iter().any(|replica| replica.ip().is_none());
        let mut cluster = json!({
            "name": XDS_CLUSTER,
            "type": if has_names { "STRICT_DNS" } else { "STATIC" },
            "connect_timeout": "1s",
            "lb_policy": "ROUND_ROBIN",
            "typed_extension_protocol_options": {
                "envoy.extensions.upstreams.http.v3.HttpProtocolOptions": {
                    "@type": "type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions",
                    // Only pings find a replica that is frozen or cut off.
                    "explicit_http_config": {"http2_protocol_options": {"connection_keepalive": {"interval": "1s", "timeout": "1s"}}},
                },
            },
            "load_assignment": {
                "cluster_name": XDS_CLUSTER,
                "endpoints": [{"lb_endpoints": distinct(&self.xds).map(endpoint).collect::<Value>()}],
            },
        });
        if has_names {
            // The default asks for IPv6 alone whenever a name has both, and replicas often listen on IPv4 only.
            cluster["dns_lookup_family"] = "V4_PREFERRED".into();
        }
        cluster
    }

    /// gRPC moves to the next entry of `xds_servers` only while it lacks a resource, but a channel fails over among
    /// the addresses of its own target at any time. So addresses share one target as far as its syntax allows.
    fn for_grpc(&self) -> Value {
        let family = |scheme: &str, belongs: fn(&IpAddr) -> bool| {
            let members =
                distinct(&self.xds).filter(|replica| replica.ip().as_ref().is_some_and(belongs));
            match &members.map(HostPort::to_string).collect::<Vec<_>>()[..] {
                [] => None,
                // The plain form is one that every implementation knows.
                [only] => Some(only.clone()),
                several => Some(format!("{scheme}:{}", several.join(","))),
            }
        };
        let names = distinct(&self.xds)
            .filter(|replica| replica.ip().is_none())
            .map(|name| format!("dns:///{name}"));
        let targets: Vec<String> = names
            .chain(family("ipv4", IpAddr::is_ipv4))
            .chain(family("ipv6", IpAddr::is_ipv6))
            .collect();
        if targets.len() > 1 {
            term::warn(
                "a gRPC client that has its configuration does not move between several names or address families; \
                 for failover give IPs of one family, or one name that resolves to all replicas",
            );
        }
        let server = |target| json!({"server_uri": target, "channel_creds": [{"type": "insecure"}], "server_features": ["xds_v3"]});
        json!({"xds_servers": targets.into_iter().map(server).collect::<Value>(), "node": self.node()})
    }
}

fn distinct<T: PartialEq>(items: &[T]) -> impl Iterator<Item = &T> {
    items
        .iter()
        .enumerate()
        .filter(|(index, item)| !items[..*index].contains(item))
        .map(|(_, item)| item)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn with(xds: &str) -> Bootstrap {
        Bootstrap {
            xds: xds.split(',').map(|text| text.parse().unwrap()).collect(),
            node_id: "n".into(),
            ..Bootstrap::default()
        }
    }

    #[test]
    fn the_default_is_delta_and_waits_for_its_configuration() {
        let bootstrap = with("127.0.0.1:1,[::1]:2,127.0.0.1:1").for_envoy();
        assert_eq!(bootstrap["node"], json!({"id": "n", "cluster": "n"}));
        let dynamic = &bootstrap["dynamic_resources"];
        assert_eq!(dynamic["ads_config"]["api_type"], "DELTA_GRPC");
        assert_eq!(
            [
                &dynamic["cds_config"]["initial_fetch_timeout"],
                &dynamic["lds_config"]["initial_fetch_timeout"]
            ],
            ["0s"; 2]
        );
        let cluster = &bootstrap["static_resources"]["clusters"][0];
        assert_eq!(cluster["type"], "STATIC");
        let hosts = output::items(&cluster["load_assignment"]["endpoints"][0]["lb_endpoints"]);
        assert_eq!(
            (hosts.len(), &hosts[1]["endpoint"]["address"]["socket_address"]["address"]),
            (2, &json!("::1"))
        );
        assert!(bootstrap.get("admin").is_none());
    }

    #[test]
    fn one_name_makes_the_cluster_resolve() {
        assert_eq!(
            with("127.0.0.1:1,localhost:2").for_envoy()["static_resources"]["clusters"][0]["type"],
            "STRICT_DNS"
        );
    }

    #[test]
    fn grpc_gets_addresses_of_one_family_in_one_target() {
        let targets = |xds| {
            output::items(&with(xds).for_grpc()["xds_servers"])
                .iter()
                .map(|server| output::cell(&server["server_uri"]))
                .collect::<Vec<_>>()
        };
        assert_eq!(targets("127.0.0.1:1"), ["127.0.0.1:1"]);
        assert_eq!(targets("127.0.0.1:1,127.0.0.1:2"), ["ipv4:127.0.0.1:1,127.0.0.1:2"]);
        assert_eq!(
            targets("[::1]:1,localhost:3,[::1]:2"),
            ["dns:///localhost:3", "ipv6:[::1]:1,[::1]:2"]
        );
    }
}
