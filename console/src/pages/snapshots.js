// @ts-check
// The list of snapshots.

/** @import { ProxyCounts, SnapshotSummary } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { watchProxyCounts } from "../core/session.js";
import { matcher, number, own } from "../logic/format.js";
import { layerLinks } from "../parts/layers.js";
import {
  ago,
  badge,
  empty,
  totalLabel,
  heading,
  loaded,
  paged,
  searchBox,
  snapshotLink,
  stateBar,
  table,
  unreachable,
} from "../parts/widgets.js";

export function snapshots() {
  /** @type {(signal: AbortSignal) => Promise<SnapshotSummary[]>} */
  const load = (signal) => list(["snapshots"], "snapshots", signal);
  const proxyCounts = watchProxyCounts().data;
  /** @param {SnapshotSummary[]} all */
  const view = (all) => {
    if (all.length === 0)
      return empty("No snapshot yet. ", h("code", {}, "chancery apply -f envoy.yaml"), " writes one.");
    const finds = matcher(current().query.q);
    const [shown, pages] = paged(all.filter((it) => finds(it.name, it.author, it.message)));
    const columns = ["Name", "#Version", "#Resources", "#Proxies", "Sync", "Rollout", "Changed", "Message"];
    return h(
      "section.card",
      {},
      h("div.toolbar", {}, searchBox("Search snapshots"), pages),
      shown.length === 0
        ? empty("No snapshot matches.")
        : table(
            columns,
            shown.map((it) => row(it, proxyCounts)),
          ),
    );
  };
  return [heading("Snapshots"), unreachable(proxyCounts), loaded(watch(["snapshots"], load, { stored: true }), view)];
}

/**
 * @param {SnapshotSummary} snapshot
 * @param {ProxyCounts} [proxyCounts]
 */
function row({ name, layer, layers, version, resources, rollout, time, author, message, rejected }, proxyCounts) {
  const proxies = own(proxyCounts?.snapshots, name);
  const isNone = layer || (proxyCounts && !proxies && proxyCounts.unreachable.length === 0);
  const size = proxyCounts ? totalLabel(proxies, proxyCounts) : "…";
  return h(
    "tr",
    { key: name },
    h(
      "td",
      {},
      snapshotLink(name),
      layer && [" ", badge("layer")],
      layers && h("div.muted", {}, "on ", layerLinks(layers)),
    ),
    h("td.number", {}, rejected && [badge("rejected"), " "], version),
    h("td.number", {}, number(resources)),
    h("td.number", {}, isNone ? "–" : h("a", { href: href(["proxies"], { snapshot: name }) }, size)),
    h(
      "td.sync",
      {},
      !layer && stateBar(proxies),
      proxies?.rejected ? h("span.failing", {}, `${number(proxies.rejected)} rejected`) : null,
      proxies?.unknown ? h("div.muted", {}, `${number(proxies.unknown)} unknown`) : null,
    ),
    h("td", {}, rollout && h("a", { href: href(["snapshots", name, "rollout"]) }, badge(rollout))),
    h("td.muted", {}, ago(time), author && ` by ${author}`),
    h("td.muted", {}, h("span.clamp", { title: message }, message)),
  );
}
