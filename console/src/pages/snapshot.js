// @ts-check
// One snapshot: its map, its history, and its rollout.

/** @import { Session } from "../core/session.js" */
/** @import { Census, Version } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { watchCensus } from "../core/session.js";
import { count, own, versionLabel } from "../logic/format.js";
import { comparison } from "../parts/comparison.js";
import { map } from "../parts/map.js";
import { defaultRollbackButton, rollbackButton } from "../parts/rollback.js";
import { rolloutCard, watchRollout } from "../parts/waves.js";
import { ago, badge, choice, empty, headcount, heading, heard, loaded, total, unreachable } from "../parts/widgets.js";

/**
 * @param {Session} session
 * @param {string} name
 * @param {string} [tab]
 */
export function snapshot(session, name, tab = "map") {
  /** @type {(signal: AbortSignal) => Promise<Version[]>} */
  const load = (signal) => list(["snapshots", name, "versions"], "versions", signal);
  const [versions, census] = [watch(["versions", name], load), watchCensus(name).data];
  const newest = versions.data?.[0];
  const tabs = ["Map", "History", "Rollout"].map((label) => {
    const id = label.toLowerCase();
    return h("a", { href: href(["snapshots", name, id]), "aria-current": id === tab ? "page" : null }, label);
  });
  const rejected = census?.all.rejected ?? 0;
  return [
    heading(
      name,
      newest &&
        h("span.muted", {}, `version ${newest.version}, `, ago(newest.time), newest.author && ` by ${newest.author}`),
      census &&
        h(
          "a",
          { href: href(["proxies"], { snapshot: name }) },
          headcount(census.all, census),
          total(census.all) === 1 ? " proxy" : " proxies",
        ),
      census?.all.unknown ? badge(`${census.all.unknown} unknown`) : null,
      rejected > 0 &&
        h(
          "a",
          { href: href(["proxies"], { snapshot: name, state: "rejected" }) },
          badge(`${rejected} rejected`, "bad"),
        ),
    ),
    unreachable(census),
    h("nav.tabs", { "aria-label": "Snapshot" }, tabs),
    loaded(versions, (all) => {
      if (!newest) return null;
      if (tab === "history") return history(session, name, all, newest, census);
      return tab === "rollout" ? rollout(session, name, all) : map(name, all, census);
    }),
  ];
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {Version[]} versions Newest first.
 * @param {Version} newest
 * @param {Census} [census]
 */
function history(session, name, versions, newest, census) {
  const { query } = current();
  const to = query.to ? versions.find((it) => String(it.version) === query.to) : newest;
  /** @param {Version} version */
  const entry = ({ version, time, author, message, rejected }) => {
    const proxies = heard(own(census?.versions, String(version)));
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
    const stands = it.state === "completed" && it.version === versions[0]?.version;
    const to = it.last_good_version;
    const rejected = versions.find(({ version }) => version === to)?.rejected;
    return rolloutCard(session, it, stands && rollbackButton(session, name, { from: it.version, to, rejected }));
  });
}
