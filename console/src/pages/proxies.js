// @ts-check
// The proxies. The replicas search and count them, so the page holds a hundred however large the fleet is.

/** @import { Child } from "../core/dom.js" */
/** @import { Live } from "../core/live.js" */
/** @import { ProxyCounts, Counts, Proxy } from "../types.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { setQuery, current, href } from "../core/route.js";
import { watchProxyCounts } from "../core/session.js";
import { number, span } from "../logic/format.js";
import { watchPage } from "../parts/cursor.js";
import {
  ago,
  badge,
  choice,
  empty,
  facts,
  heading,
  reachableTotal,
  loaded,
  searchBox,
  snapshotLink,
  STATES,
  table,
  toneOf,
  unreachable,
} from "../parts/widgets.js";

const MAX_OPTIONS = 500;
/** As in the alert. */
const EXPIRY_WARNING_MS = 14 * 86_400_000;
const COLUMNS = ["Proxy", "State", "Snapshot", "#Version", "Region", "Replica", "Client", "Connected"];

export function proxies() {
  const { q: search, state, snapshot, region, replica } = current().query;
  const scope = { search, snapshot, region, replica };
  /** @type {[Live<{ proxies: Proxy[], unreachable: string[] }>, Child]} */
  const [page, pages] = watchPage("proxies", { ...scope, state });
  /** @type {(signal: AbortSignal) => Promise<ProxyCounts>} */
  const loadCounts = (signal) => get(["proxies", "counts"], signal, scope);
  const fleet = watchProxyCounts();
  const isNarrowed = Object.values(scope).some(Boolean);
  const counts = (isNarrowed ? watch(["matches"], loadCounts, { variant: scope }) : fleet).data?.all;

  /** @type {(label: string, field: string, groups?: object) => Child} */
  const select = (label, field, groups = {}) => {
    const names = Object.keys(groups).filter(Boolean).slice(0, MAX_OPTIONS);
    return choice(label, field, [
      ["", `All ${field}s`],
      ...names.map((it) => /** @type {[string, string]} */ ([it, it])),
    ]);
  };
  const filters = [
    searchBox("Search id, cluster, address, Envoy version"),
    select("Snapshot", "snapshot", fleet.data?.snapshots),
    select("Region", "region", fleet.data?.regions),
    select("Replica", "replica", fleet.data?.replicas),
  ];
  return [
    heading("Proxies"),
    unreachable(fleet.data ?? page.data),
    h(
      "section.card",
      { "aria-label": "Proxies", "aria-busy": page.busy },
      h("div.toolbar", {}, filters),
      h("div.toolbar", {}, states(counts, state), pages),
      loaded(page, ({ proxies }) => {
        if (proxies.length > 0)
          return table(
            COLUMNS,
            proxies.flatMap((it) => rows(it, proxies)),
          );
        if (isNarrowed || state) return empty("No connected proxy matches.");
        return empty(
          "No proxy is connected. ",
          h("code", {}, "chancery bootstrap --node-id ID"),
          " prints a bootstrap for one.",
        );
      }),
    ),
  ];
}

/**
 * @param {Counts | undefined} counts
 * @param {string} [chosen]
 */
function states(counts, chosen) {
  const chips = [undefined, ...STATES].map((state) =>
    h(
      "button.chip",
      { type: "button", "aria-pressed": state === chosen, onclick: () => setQuery({ state }) },
      state && h("i.dot", { "data-tone": toneOf(state) }),
      state ?? "all",
      " ",
      h("b", {}, counts ? number(state ? counts[state] : reachableTotal(counts)) : "…"),
    ),
  );
  const unknown = counts?.unknown
    ? h("span.muted", {}, `and ${number(counts.unknown)} unknown, which are not listed`)
    : null;
  return h("div.chips", { role: "group", "aria-label": "State" }, chips, unknown);
}

/**
 * @param {Proxy} proxy
 * @param {Proxy[]} page Processes that share a node id are told apart by their addresses.
 */
function rows(proxy, page) {
  const { id, state, error, snapshot, version, wave, region, replica, user_agent, envoy_version, connected_ms } = proxy;
  const isShared = page.some((it) => it !== proxy && it.id === id);
  const key = isShared ? `${id} ${proxy.process}` : id;
  const isOpen = current().query.open === key;
  const onclick = () => setQuery({ open: isOpen ? null : key });
  const label = [id, isShared && h("span.muted", {}, ` ${proxy.address}`)];
  const row = h(
    "tr",
    { key },
    h("td", {}, h("button.disclosure.name", { type: "button", "aria-expanded": isOpen, onclick }, label)),
    h("td", {}, badge(state), " ", expiry(proxy.certificate_expires)),
    h("td", {}, snapshot === null ? "–" : snapshotLink(snapshot)),
    h("td.number", {}, wave && h("span.muted", {}, `wave ${wave} · `), version ?? "–"),
    h("td", {}, region),
    h("td", {}, replica),
    h("td.muted", {}, `${user_agent} ${envoy_version}`),
    h("td.muted.tight", {}, ago(connected_ms)),
  );
  const more = isOpen ? details(proxy) : error && h("p.error.clamp", {}, error);
  return more ? [row, h("tr.more", { key }, h("td", { colspan: COLUMNS.length }, more))] : [row];
}

/** @param {string} [time] Of a proxy's certificate. */
function expiry(time) {
  const left = time ? Date.parse(time) - Date.now() : Infinity;
  if (left <= 0) return badge("certificate expired", "bad");
  return left < EXPIRY_WARNING_MS && badge(`certificate expires in ${span(left)}`, "warn");
}

/** @param {Proxy} proxy */
function details({ id, cluster, address, protocol, certificate_expires, state, error, types }) {
  const all = Object.entries(types);
  const errors = new Set([error, ...all.map(([, it]) => it.error)]);
  return [
    facts([
      ["node.cluster", cluster],
      ["Address", address],
      ["Protocol", protocol],
      ["Certificate expires", certificate_expires],
      ...all.map(([type, it]) => /** @type {[string, Child]} */ ([type, badge(it.state)])),
    ]),
    state === "waiting" && h("p.muted", {}, "No snapshot is named after its node.id or node.cluster."),
    [...errors].map((text) => text && h("p.error", {}, text)),
    id && h("p", {}, h("a", { href: href(["proxies", id]) }, "Diagnosis: what it holds and lacks, and why")),
  ];
}
