// @ts-check
// One snapshot: its map, its layers, its history, its rollout, and its text.

/** @import { Session } from "../core/session.js" */
/** @import { ProxyCounts, Snapshot, Version } from "../types.js" */
import { get, list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { watchProxyCounts } from "../core/session.js";
import { count, own, versionLabel } from "../logic/format.js";
import { comparison } from "../parts/comparison.js";
import { editor } from "../parts/editor.js";
import { isLayered, layerLinks, layers } from "../parts/layers.js";
import { map } from "../parts/map.js";
import { defaultRollbackButton, rollbackButton } from "../parts/rollback.js";
import { rolloutCard, watchRollout } from "../parts/waves.js";
import {
  ago,
  badge,
  choice,
  empty,
  totalLabel,
  heading,
  reachableTotal,
  loaded,
  notice,
  snapshotLink,
  total,
  unreachable,
} from "../parts/widgets.js";

/**
 * @param {Session} session
 * @param {string} name
 * @param {string} [tab]
 */
export function snapshot(session, name, tab = "map") {
  /** @type {(signal: AbortSignal) => Promise<Version[]>} */
  const load = (signal) => list(["snapshots", name, "versions"], "versions", signal);
  const [versions, proxyCounts] = [watch(["versions", name], load, { stored: true }), watchProxyCounts(name).data];
  const newest = versions.data?.[0];
  /** @type {(signal: AbortSignal) => Promise<Snapshot>} */
  const loadWritten = async (signal) => ({ ...(await get(["snapshots", name], signal)), resources: [] });
  const written = newest && watch(["written", name], loadWritten, { variant: newest.revision, every: Infinity });
  const { layer, layers: listed } = written?.data ?? {};
  const hasLayers = written?.data && isLayered(written.data);
  const tabs = ["Map", "History", "Rollout", "Edit", ...(hasLayers ? ["Layers"] : [])].map((label) => {
    const id = label.toLowerCase();
    return h("a", { href: href(["snapshots", name, id]), "aria-current": id === tab ? "page" : null }, label);
  });
  const rejected = proxyCounts?.all.rejected ?? 0;
  return [
    heading(
      name,
      layer && badge("layer"),
      listed && h("span.muted", {}, "on ", layerLinks(listed)),
      newest &&
        h("span.muted", {}, `version ${newest.version}, `, ago(newest.time), newest.author && ` by ${newest.author}`),
      !layer &&
        proxyCounts &&
        h(
          "a",
          { href: href(["proxies"], { snapshot: name }) },
          totalLabel(proxyCounts.all, proxyCounts),
          total(proxyCounts.all) === 1 ? " proxy" : " proxies",
        ),
      proxyCounts?.all.unknown ? badge(`${proxyCounts.all.unknown} unknown`) : null,
      rejected > 0 &&
        h(
          "a",
          { href: href(["proxies"], { snapshot: name, state: "rejected" }) },
          badge(`${rejected} rejected`, "bad"),
        ),
    ),
    unreachable(proxyCounts),
    h("nav.tabs", { "aria-label": "Snapshot" }, tabs),
    loaded(versions, (all) => {
      if (!newest) return null;
      if (tab === "edit") return editor(session, name, newest);
      if (tab === "layers") return written && loaded(written, (it) => layers(name, it));
      if (tab === "history") return history(session, name, all, newest, proxyCounts);
      return tab === "rollout" ? rollout(session, name, all) : map(name, all, proxyCounts);
    }),
  ];
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {Version[]} versions Newest first.
 * @param {Version} newest
 * @param {ProxyCounts} [proxyCounts]
 */
function history(session, name, versions, newest, proxyCounts) {
  const { query } = current();
  const to = query.to ? versions.find((it) => String(it.version) === query.to) : newest;
  /** @param {Version} version */
  const entry = ({ version, time, author, message, rejected }) => {
    const proxies = reachableTotal(own(proxyCounts?.versions, String(version)));
    const link = {
      href: href(["snapshots", name, "history"], { to: version }),
      "aria-current": version === to?.version,
    };
    const title = h(
      "span.row",
      {},
      h("b", {}, `v${version}`),
      h("span.muted", {}, ago(time)),
      rejected && badge("rejected"),
      proxies > 0 && badge(count(proxies, "proxy"), "good"),
    );
    return h(
      "li",
      { key: version },
      h("a", link, title, h("span.clamp", { title: message }, message), h("span.muted", {}, author)),
    );
  };
  const entries = h("ol.card.versions", { "aria-label": "Versions" }, versions.map(entry));
  if (!to) return h("div.history", {}, entries, empty(`Version ${query.to} is not in the history.`));

  const latest = watchRollout(name).data;
  const from = Number(query.from ?? versions.find((it) => it.version < to.version)?.version) || 0;
  /** @type {[string, string][]} */
  const options = versions.map((it) => [String(it.version), versionLabel(it)]);
  const undone = latest?.name === name && latest.undo_version ? latest.version : null;
  const chosen = to === newest ? versions.find((it) => String(it.version) === query.from && it !== newest) : to;
  const rollback = chosen
    ? rollbackButton(session, name, {
        from: newest.version,
        to: chosen.version,
        rejected: chosen.rejected,
        wasUndone: chosen.version === undone,
      })
    : defaultRollbackButton(session, name, versions);
  const header = h(
    "header",
    {},
    choice("Compare from", "from", [...options, ["0", "Nothing"]], String(from)),
    "→",
    choice("Compare to", "to", options, String(to.version)),
    h("div.aside", {}, rollback),
  );
  const message = to.message && h("p.message", {}, to.message);
  return h(
    "div.history",
    {},
    entries,
    h("section.card", { "aria-label": "Differences" }, header, message, comparison(name, from, to, versions)),
  );
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {Version[]} versions Newest first.
 */
function rollout(session, name, versions) {
  return loaded(watchRollout(name), (it) => {
    if (!it)
      return empty(
        "This snapshot has had no rollout. ",
        h("code", {}, "chancery apply --rollout 1,25%,100%"),
        " starts one.",
      );
    if (it.name !== name) {
      const whose = [
        "This is the rollout of its layer ",
        snapshotLink(it.name, "rollout"),
        ", with that layer's versions.",
      ];
      return [
        notice("plain", whose, " A command applies to every snapshot that takes part."),
        rolloutCard(session, it),
      ];
    }
    const isCurrent = it.state === "completed" && it.version === versions[0]?.version;
    const to = it.last_good_version;
    const rejected = versions.find(({ version }) => version === to)?.rejected;
    return rolloutCard(session, it, isCurrent && rollbackButton(session, name, { from: it.version, to, rejected }));
  });
}
