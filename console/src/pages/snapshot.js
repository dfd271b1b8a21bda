// @ts-check
// One snapshot: its map, its history, and its rollout.

/** @import { Session } from "../core/session.js" */
/** @import { ProxyCounts, Version } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { watchProxyCounts } from "../core/session.js";
import { count, own, versionLabel } from "../logic/format.js";
import { comparison } from "../parts/comparison.js";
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
  const [versions, proxyCounts] = [watch(["versions", name], load), watchProxyCounts(name).data];
  const newest = versions.data?.[0];
  const tabs = ["Map", "History", "Rollout"].map((label) => {
    const id = label.toLowerCase();
    return h("a", { href: href(["snapshots", name, id]), "aria-current": id === tab ? "page" : null }, label);
  });
  const rejected = proxyCounts?.all.rejected ?? 0;
  return [
    heading(
      name,
      newest &&
        h("span.muted", {}, `version ${newest.version}, `, ago(newest.time), newest.author && ` by ${newest.author}`),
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
  const undone = latest?.undo_version ? latest.version : null;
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
    const isCurrent = it.state === "completed" && it.version === versions[0]?.version;
    const to = it.last_good_version;
    const rejected = versions.find(({ version }) => version === to)?.rejected;
    return rolloutCard(session, it, isCurrent && rollbackButton(session, name, { from: it.version, to, rejected }));
  });
}
