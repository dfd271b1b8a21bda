// @ts-check
// Two versions of a snapshot, side by side.

/** @import { Child } from "../core/dom.js" */
/** @import { Change, Diff, Rejection, Version } from "../types.js" */
/** @import { Row } from "../logic/diff.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { redraw, watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { align, emphasis, fold } from "../logic/diff.js";
import { count, matcher } from "../logic/format.js";
import { index } from "../logic/resources.js";
import { outline, yamlLines } from "../logic/yaml.js";
import { badge, button, empty, loaded, notice, paged, searchBox } from "./widgets.js";

/** @typedef {{ diff: Diff, sides: ReturnType<typeof index>[] }} Versions */
/**
 * @typedef {object} Panes
 * @property {string[]} old
 * @property {string[]} new
 * @property {ReturnType<typeof outline>} pathOf Of a line of `new`.
 * @property {Row[]} rows
 * @property {(Row | number)[]} folded
 * @property {boolean} whole Whether `rows` is shown rather than `folded`.
 * @property {number} limit How many of them.
 */

const CHANGES_A_PAGE = 10;
const ROWS_AT_ONCE = 200;

/** @type {WeakMap<Change, Panes>} */
const prepared = new WeakMap();

/**
 * @param {string} name
 * @param {number} from 0 is the empty snapshot.
 * @param {Version} to
 * @param {Version[]} versions The history, which has word of a rejection that comes after the comparison is loaded.
 */
export function comparison(name, from, { version: to, revision }, versions) {
  /** @type {(signal: AbortSignal) => Promise<Versions>} */
  const load = async (signal) => {
    /** @param {number} version */
    const side = async (version) =>
      index(version ? (await get(["snapshots", name, "versions", version], signal, { resolved: true })).resources : []);
    const [diff, ...sides] = await Promise.all([
      get(["snapshots", name, "diff"], signal, { from, to }),
      side(from),
      side(to),
    ]);
    return { diff, sides };
  };
  return [
    versions.filter((it) => it.version === from || it.version === to).map((it) => rejection(it.version, it.rejected)),
    loaded(watch(["diff", name, from, revision], load, { every: Infinity }), changes),
  ];
}

/**
 * @param {number} version
 * @param {Rejection | null} [rejected]
 */
export function rejection(version, rejected) {
  if (!rejected) return null;
  const proxy = h("a.name", { href: href(["proxies"], { q: rejected.proxy }) }, rejected.proxy);
  return notice(
    "bad",
    h("p", {}, h("b", {}, `Version ${version} was rejected`), " by ", proxy),
    h("p.error", {}, rejected.message),
  );
}

/**
 * What a change does to open and arriving connections.
 * @param {Diff} diff
 */
export function consequences({ draining_listeners: draining, rebound_listeners: rebound = [] }) {
  /** @param {string[]} names */
  const some = (names) =>
    `${count(names.length, "listener")}: ${names.slice(0, 5).join(", ")}${names.length > 5 ? ", …" : ""}`;
  return [
    draining.length > 0 && notice("warn", `This change drains the connections of ${some(draining)}`),
    rebound.length > 0 &&
      notice("warn", `New connections may be refused for a moment while it rebinds the sockets of ${some(rebound)}`),
  ];
}

/** @param {Versions} versions */
function changes(versions) {
  const { changes, omitted } = versions.diff;
  if (changes.length === 0) return empty("These versions have the same resources.");
  const finds = matcher(current().query.q);
  const [shown, pages] = paged(
    changes.filter((it) => finds(it.type, it.name, it.action)),
    CHANGES_A_PAGE,
  );
  return [
    changes.length > CHANGES_A_PAGE && h("div.toolbar", {}, searchBox("Search changed resources"), pages),
    consequences(versions.diff),
    omitted ? notice("warn", `${count(omitted, "further change")} are not listed.`) : null,
    shown.length === 0 && empty("No changed resource matches."),
    shown.map((it) => change(it, versions)),
  ];
}

/**
 * @param {Change} change
 * @param {Versions} versions
 * @returns {Panes}
 */
function prepare(change, { sides }) {
  const [old = [], now = []] = sides.map((of) => {
    const resource = of(change.type).get(change.name);
    return resource ? yamlLines(resource.written) : [];
  });
  const rows = align(old, now);
  const panes = { old, new: now, pathOf: outline(now), rows, folded: fold(rows), whole: false, limit: ROWS_AT_ONCE };
  prepared.set(change, panes);
  return panes;
}

/**
 * @param {Change} change
 * @param {Versions} versions
 */
function change(change, versions) {
  const panes = prepared.get(change) ?? prepare(change, versions);
  /** @param {Partial<Panes>} changes */
  const show = (changes) => () => {
    Object.assign(panes, changes);
    redraw();
  };
  const rows = panes.whole ? panes.rows : panes.folded;
  // Both sides show the same placeholder for a secret, so only the server's list of fields tells that it changed.
  const secrets = change.fields.filter((it) => JSON.stringify(it.old) === JSON.stringify(it.new)).map((it) => it.path);
  const sides = [versions.diff.from, versions.diff.to].map((it) =>
    h("th", { colspan: 2 }, it ? `Version ${it}` : "Nothing"),
  );
  return h(
    "section.change",
    { key: `${change.type} ${change.name}` },
    h(
      "header",
      {},
      badge(change.action),
      h("span.muted", {}, change.type),
      h("h3.name", {}, change.name),
      panes.folded.some((it) => typeof it === "number") &&
        button(panes.whole ? "Changes only" : "All lines", show({ whole: !panes.whole })),
    ),
    secrets.length > 0 && notice("plain", `Changed, but not shown: ${secrets.join(", ")}`),
    h(
      "table.diff",
      {},
      h(
        "colgroup",
        {},
        [0, 1].map(() => [h("col.numbers"), h("col")]),
      ),
      h("thead", {}, h("tr", {}, sides)),
      h(
        "tbody",
        {},
        rows
          .slice(0, panes.limit)
          .map((it, at) => (typeof it === "number" ? gap(it, rows[at + 1], panes) : row(it, panes))),
      ),
    ),
    rows.length > panes.limit &&
      h(
        "div.pager",
        {},
        button(`Show more of ${count(rows.length - panes.limit, "line")}`, show({ limit: panes.limit * 2 })),
      ),
  );
}

/**
 * @param {number} length
 * @param {Row | number | undefined} next
 * @param {Panes} panes
 */
function gap(length, next, panes) {
  const path = typeof next === "object" ? panes.pathOf(next.right ?? -1).join(" › ") : "";
  return h("tr.fold", {}, h("td", { colspan: 4 }, `⋯ ${count(length, "unchanged line")}`, path && `, then in ${path}`));
}

/**
 * @param {Row} row
 * @param {Panes} panes
 */
function row(row, panes) {
  const [old, now] = [panes.old[row.left ?? -1], panes.new[row.right ?? -1]];
  /** @type {(at: number | null, line: string | undefined, other: string | undefined, tag: string) => Child} */
  const side = (at, line, other, tag) => {
    if (at === null || line === undefined) return h("td.absent", { colspan: 2 });
    const [head, middle, tail] = row.same || other === undefined ? [line, "", ""] : emphasis(line, other);
    const text = row.same ? line : h(tag, {}, head, middle && h("mark", {}, middle), tail);
    const style = { "--hang": `${Math.min(line.search(/\S/) + 2, 30)}ch` };
    return [h("td.position", {}, at + 1), h("td", { "data-edit": !row.same && tag, style }, text)];
  };
  return h("tr", {}, side(row.left, old, now, "del"), side(row.right, now, old, "ins"));
}
