// @ts-check
// One snapshot: its map, its history, and its rollout.

/** @import { Session } from "../core/session.js" */
/** @import { Census, Rollout, Version } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { watchCensus } from "../core/session.js";
import { count, own } from "../logic/format.js";
import { rollbackButton } from "../parts/actions.js";
import { comparison } from "../parts/comparison.js";
import { map } from "../parts/map.js";
import { rolloutCard, watchRollout } from "../parts/waves.js";
import { ago, badge, choice, empty, heading, loaded, total } from "../parts/widgets.js";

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
      census && h("a", { href: href(["proxies"], { snapshot: name }) }, count(total(census.all), "proxy")),
      rejected > 0 &&
        h(
          "a",
          { href: href(["proxies"], { snapshot: name, state: "rejected" }) },
          badge(`${rejected} rejected`, "bad"),
        ),
    ),
    h("nav.tabs", { "aria-label": "Snapshot" }, tabs),
    loaded(versions, (all) => {
      if (!newest) return null;
      if (tab === "history") return history(session, name, all, newest, census);
      return tab === "rollout" ? rollout(session, name, newest) : map(name, newest);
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
  const entry = ({ version, time, author, message }) => {
    const proxies = total(own(census?.versions, String(version)));
    const link = {
      href: href(["snapshots", name, "history"], { to: version }),
      "aria-current": version === to?.version,
    };
    const title = h(
      "span.row",
      {},
      h("b", {}, `v${version}`),
      h("span.muted", {}, ago(time)),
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

  const { data: latest, busy } = watchRollout(name);
  const before = (to === newest && wayBack(latest, newest)) || versions.find((it) => it.version < to.version)?.version;
  const from = Number(query.from ?? before) || 0;
  /** @type {[string, string][]} */
  const options = versions.map((it) => [String(it.version), `Version ${it.version}`]);
  // Who looks at the newest change most likely wants to undo it, unless it is itself the undoing of a bad version.
  const undone = latest?.undo_version ? latest.version : null;
  const isOffered = !busy && (from !== undone || query.from !== undefined);
  const target = to === newest ? versions.find((it) => isOffered && it.version === from && it !== newest) : to;
  const header = h(
    "header",
    {},
    choice("Compare from", "from", [...options, ["0", "Nothing"]], String(from)),
    "→",
    choice("Compare to", "to", options, String(to.version)),
    h(
      "div.aside",
      {},
      target &&
        rollbackButton(session, name, {
          from: newest.version,
          to: target.version,
          wasUndone: target.version === undone,
        }),
    ),
  );
  const message = to.message && h("p.message", {}, to.message);
  return h(
    "div.history",
    {},
    entries,
    h("section.card", { "aria-label": "Differences" }, header, message, comparison(name, from, to)),
  );
}

/**
 * The last good version, if the newest is this rollout's or has taken its place. Those between them never reached all.
 * @param {Rollout | null | undefined} rollout
 * @param {Version} newest
 */
function wayBack(rollout, { version }) {
  const isReplaced = rollout?.state === "aborted" && rollout.undo_version === null && rollout.version + 1 === version;
  return rollout && (rollout.version === version || isReplaced) ? rollout.last_good_version : null;
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {Version} newest
 */
function rollout(session, name, newest) {
  return loaded(watchRollout(name), (it) => {
    if (!it)
      return empty(
        "This snapshot has had no rollout. ",
        h("code", {}, "chancery apply --rollout 1,25%,100%"),
        " starts one.",
      );
    const stands = it.state === "completed" && it.version === newest.version;
    return rolloutCard(
      session,
      it,
      stands && rollbackButton(session, name, { from: it.version, to: it.last_good_version }),
    );
  });
}
