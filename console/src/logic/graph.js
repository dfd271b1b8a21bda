// @ts-check
// A snapshot as the paths that traffic takes: listener, route, cluster.

/** @import { Message, Snapshot } from "../types.js" */
import { matcher } from "./format.js";
import { addressText, index, typeName, walk } from "./resources.js";

/** @typedef {{ id: string, title: string, detail: string, source: Message | null }} Box */
/** @typedef {Box & { listeners: string[], targets: Map<string, string> }} Route Both by id; a target has its share. */
/** @typedef {Box & { service: string | null, assignment: Message | null }} Upstream `service` if it is by EDS. */
/** @typedef {{ listeners: Box[], routes: Route[], clusters: Upstream[] }} Graph */

/**
 * The clusters that a route or a filter sends to.
 * @param {Message} message
 */
function targetsOf(message) {
  /** @type {Route["targets"]} */
  const targets = new Map();
  /** @type {(name: string, note: string) => unknown} */
  const add = (name, note) => targets.has(`cluster:${name}`) || targets.set(`cluster:${name}`, note);
  walk(message, (field, value) => {
    if (field === "cluster" && typeof value === "string") add(value, "");
    if (field === "envoy_grpc") add(value.cluster_name, "");
    if (field === "request_mirror_policies") for (const it of value) if (it.cluster) add(it.cluster, "mirror");
    if (field === "weighted_clusters") {
      /** @type {Message[]} */
      const parts = value.clusters ?? [];
      const total = parts.reduce((sum, it) => sum + (it.weight ?? 0), 0) || 1;
      for (const { name, weight = 0 } of parts) if (name) add(name, `${Number(((100 * weight) / total).toFixed(1))}%`);
    }
    return field === "route_config";
  });
  return targets;
}

/** @param {Message} route */
function routeTitle({ match = {}, redirect, direct_response, route }) {
  const prefix = match.prefix ?? match.path_separated_prefix;
  const path = prefix === undefined ? (match.path ?? (match.safe_regex && `~${match.safe_regex.regex}`)) : `${prefix}*`;
  const conditions = [...(match.headers ?? []), ...(match.query_parameters ?? [])].map((it) => it.name);
  return [
    path ?? (match.connect_matcher ? "CONNECT" : "*"),
    conditions.length > 0 && `if ${conditions.join(", ")}`,
    redirect && "→ redirect",
    direct_response && `→ ${direct_response.status}`,
    route?.cluster_header && `→ by ${route.cluster_header}`,
  ]
    .filter(Boolean)
    .join(" ");
}

/**
 * @param {Pick<Snapshot, "resources" | "external_clusters">} snapshot
 * @returns {Graph}
 */
export function graphOf({ resources, external_clusters }) {
  const of = index(resources);
  /** @type {Graph} */
  const graph = { listeners: [], routes: [], clusters: [] };
  /** @type {Map<string, { hosts: Message[], listeners: string[] }>} Route tables, of which inline ones have no name. */
  const tables = new Map();
  for (const [name, { body }] of of("route"))
    tables.set(name, { hosts: [...(body.virtual_hosts ?? [])], listeners: [] });
  for (const [name, { body }] of of("virtual-host")) tables.get(name.replace(/\/[^/]*$/, ""))?.hosts.push(body);

  for (const [name, { body, written }] of of("listener")) {
    const id = `listener:${name}`;
    graph.listeners.push({ id, title: name, detail: addressText(body.address) || "no address", source: written });
    let serial = 0;
    /** @type {Parameters<typeof walk>[1]} */
    const findTables = (field, value) => {
      if (field === "route_config") {
        tables.set(`\0${id}:${serial++}`, { hosts: value.virtual_hosts ?? [], listeners: [id] });
      } else if (field === "route_config_name" || field === "route_configuration_name") {
        const users = tables.get(value)?.listeners;
        if (users && users.at(-1) !== id) users.push(id);
      } else if (field === "scoped_rds") {
        for (const scope of of("scoped-route").values()) walk(scope.body, findTables);
      }
      return field === "route_config";
    };
    walk(body, findTables);

    /** @type {(filter: Message, detail: string) => void} */
    const addFilter = (filter, detail) => {
      const config = filter.typed_config ?? of("extension").get(filter.name)?.body.typed_config ?? {};
      const { http_filters = [], ...rest } = config;
      const targets = targetsOf(rest);
      if (targets.size > 0) {
        const title = typeName(config) === "TcpProxy" ? "TCP" : String(filter.name ?? typeName(config));
        graph.routes.push({
          id: `filter:${name}:${serial++}`,
          title,
          detail,
          source: filter,
          listeners: [id],
          targets,
        });
      }
      for (const inner of http_filters) addFilter(inner, "HTTP filter");
    };
    for (const chain of [...(body.filter_chains ?? []), body.default_filter_chain ?? {}]) {
      const names = chain.filter_chain_match?.server_names?.join(", ");
      for (const filter of chain.filters ?? []) addFilter(filter, names ?? "any connection");
    }
    for (const filter of body.listener_filters ?? []) addFilter(filter, "listener filter");
  }

  for (const [table, { hosts, listeners }] of tables) {
    for (const host of hosts) {
      const detail = (host.domains ?? []).join(", ");
      (host.routes ?? [host]).forEach((/** @type {Message} */ route, /** @type {number} */ position) => {
        const [id, title] = [`route:${table}:${host.name}:${position}`, host.routes ? routeTitle(route) : host.name];
        graph.routes.push({ id, title, detail, source: route, listeners, targets: targetsOf(route) });
      });
    }
  }

  for (const [name, { body, written }] of of("cluster")) {
    const service = body.type === "EDS" ? body.eds_cluster_config?.service_name || name : null;
    const assignment = service === null ? body.load_assignment : of("endpoints").get(service)?.body;
    const detail = [body.cluster_type?.name ?? body.type ?? "STATIC", body.lb_policy, body.transport_socket && "TLS"];
    const box = { id: `cluster:${name}`, title: name, detail: detail.filter(Boolean).join(" · "), source: written };
    graph.clusters.push({ ...box, service, assignment: assignment ?? null });
  }
  const known = new Set(graph.clusters.map((it) => it.id));
  for (const id of new Set(graph.routes.flatMap((it) => [...it.targets.keys()]))) {
    const title = id.slice("cluster:".length);
    const detail = external_clusters.includes(title) ? "in the proxies' bootstrap" : "not in this snapshot";
    if (!known.has(id)) graph.clusters.push({ id, title, detail, source: null, service: null, assignment: null });
  }
  return graph;
}

/**
 * The paths through the box `focus` that have the words of `search` on them. Clusters come in the order of their
 * routes, so that few lines cross.
 * @param {Graph} graph
 * @param {{ focus?: string, search?: string }} wanted
 * @returns {Graph}
 */
export function narrow(graph, { focus, search }) {
  const finds = matcher(search);
  const boxes = new Map([...graph.listeners, ...graph.clusters].map((it) => [it.id, it]));
  /** @type {(ids: string[]) => string} */
  const words = (ids) => ids.map((id) => `${boxes.get(id)?.title} ${boxes.get(id)?.detail}`).join(" ");
  /** @type {(ids: string[]) => string[]} Where the focus is among alternatives, the others are off the path. */
  const onPath = (ids) => (focus && ids.includes(focus) ? [focus] : ids);
  /** @type {(box: Box) => boolean} */
  const standsAlone = (box) => (!focus || box.id === focus) && finds(box.title, box.detail);

  const routes = graph.routes.filter(({ id, title, detail, listeners, targets }) => {
    if (focus && id !== focus && !listeners.includes(focus) && !targets.has(focus)) return false;
    return !search || finds(title, detail, words(listeners), words([...targets.keys()]));
  });
  const used = new Set([...new Set(routes.map((it) => it.listeners))].flatMap(onPath));
  const reached = new Set(routes.flatMap((it) => onPath([...it.targets.keys()])));
  for (const cluster of graph.clusters.filter(standsAlone)) reached.add(cluster.id);
  return {
    listeners: graph.listeners.filter((it) => used.has(it.id) || standsAlone(it)),
    routes,
    clusters: [...reached].map((id) => /** @type {Upstream} */ (boxes.get(id))),
  };
}
