// @ts-check
// Envoy resources for the tests to write. Every address in them is on loopback.

const PREFIX = "type.googleapis.com/envoy.";
const ADS = { ads: {}, resource_api_version: "V3" };

export const TYPES = {
  cluster: `${PREFIX}config.cluster.v3.Cluster`,
  endpoints: `${PREFIX}config.endpoint.v3.ClusterLoadAssignment`,
  listener: `${PREFIX}config.listener.v3.Listener`,
  route: `${PREFIX}config.route.v3.RouteConfiguration`,
  secret: `${PREFIX}extensions.transport_sockets.tls.v3.Secret`,
};

/** @param {number} port_value */
const loopback = (port_value) => ({ socket_address: { address: "127.0.0.1", port_value } });

/**
 * @param {string} name
 * @param {number} port
 * @param {object} typed_config
 */
function listenerWith(name, port, typed_config) {
  return {
    "@type": TYPES.listener,
    name,
    address: loopback(port),
    filter_chains: [{ filters: [{ name: "main", typed_config }] }],
  };
}

/**
 * @param {string} name
 * @param {number} port
 * @param {string} route_config_name
 */
export function listener(name, port, route_config_name) {
  return listenerWith(name, port, {
    "@type": `${PREFIX}extensions.filters.network.http_connection_manager.v3.HttpConnectionManager`,
    stat_prefix: "http",
    rds: { route_config_name, config_source: ADS },
    http_filters: [{ name: "router", typed_config: { "@type": `${PREFIX}extensions.filters.http.router.v3.Router` } }],
  });
}

/**
 * @param {string} name
 * @param {number} port
 * @param {string} cluster
 */
export function tcpListener(name, port, cluster) {
  return listenerWith(name, port, {
    "@type": `${PREFIX}extensions.filters.network.tcp_proxy.v3.TcpProxy`,
    stat_prefix: "tcp",
    cluster,
  });
}

/**
 * @param {string} name
 * @param {Record<string, Record<string, string | Record<string, number>>>} hosts By domain and prefix, a cluster or several with weights.
 */
export function routes(name, hosts) {
  /** @param {string | Record<string, number>} to */
  const action = (to) =>
    typeof to === "string"
      ? { cluster: to }
      : { weighted_clusters: { clusters: Object.entries(to).map(([name, weight]) => ({ name, weight })) } };
  const virtual_hosts = Object.entries(hosts).map(([domain, paths]) => ({
    name: domain,
    domains: [domain],
    routes: Object.entries(paths).map(([prefix, to]) => ({ match: { prefix }, route: action(to) })),
  }));
  return { "@type": TYPES.route, name, virtual_hosts };
}

/**
 * @param {string} name
 * @param {object} [more]
 */
export function cluster(name, more) {
  return {
    "@type": TYPES.cluster,
    name,
    type: "EDS",
    eds_cluster_config: { eds_config: ADS },
    connect_timeout: "1s",
    ...more,
  };
}

/**
 * A cluster that only Envoy can tell is broken. Its error quotes the name and the path.
 * @param {string} name
 * @param {string} filename
 */
export function clusterWithoutItsFile(name, filename) {
  const common_tls_context = { validation_context: { trusted_ca: { filename } } };
  const typed_config = {
    "@type": `${PREFIX}extensions.transport_sockets.tls.v3.UpstreamTlsContext`,
    common_tls_context,
  };
  return cluster(name, { transport_socket: { name: "tls", typed_config } });
}

/** @param {number[]} ports */
export function hosts(...ports) {
  return { endpoints: [{ lb_endpoints: ports.map((port) => ({ endpoint: { address: loopback(port) } })) }] };
}
