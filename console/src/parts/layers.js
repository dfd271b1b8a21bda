// @ts-check
// What a snapshot is composed from, and what uses a layer.

/** @import { Snapshot, SnapshotSummary } from "../types.js" */
import { get, list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current, href } from "../core/route.js";
import { count, matcher } from "../logic/format.js";
import { badge, card, code, empty, facts, loaded, paged, searchBox, snapshotLink, table } from "./widgets.js";

/** @param {Snapshot} written */
export function isLayered({ layer, layers, patches }) {
  return Boolean(layer || layers || patches);
}

/** @param {string[]} names A pattern leads to a search for the layers that it matches. */
export function layerLinks(names = []) {
  return names.map((name, index) => [
    index > 0 && ", ",
    name.includes("*")
      ? h("a.name", { href: href(["snapshots"], { q: name.replaceAll("*", " ").trim() }) }, name)
      : snapshotLink(name, "layers"),
  ]);
}

/**
 * @param {string} name
 * @param {Snapshot} written
 */
export function layers(name, { layer, layers, shared_with, patches, revision }) {
  return [
    (layers || shared_with) &&
      card(
        "Composition",
        null,
        facts([
          ["Layers, in order", layers && layerLinks(layers)],
          ["Shared with", shared_with?.join(", ")],
        ]),
      ),
    patches && card("Patches", count(patches.length, "step"), code(patches)),
    layer ? users(name) : origins(name, revision),
  ];
}

/** @param {string} layer */
function users(layer) {
  /** @type {(signal: AbortSignal) => Promise<SnapshotSummary[]>} */
  const load = (signal) => list(["snapshots", layer, "users"], "snapshots", signal);
  /** @param {SnapshotSummary} user */
  const row = ({ name, version, rejected, layers }) =>
    h(
      "tr",
      { key: name },
      h("td", {}, snapshotLink(name, "layers")),
      h("td.number", {}, rejected && [badge("rejected"), " "], version),
      h("td", {}, layerLinks(layers)),
    );
  return loaded(watch(["users", layer], load, { stored: true }), (all) => {
    const [shown, pages] = paged(all);
    const rows = all.length > 0 && table(["Snapshot", "#Version", "Layers"], shown.map(row));
    return card(`Used by ${count(all.length, "snapshot")}`, pages, rows);
  });
}

/**
 * @param {string} name
 * @param {number} revision
 */
function origins(name, revision) {
  /** @type {(signal: AbortSignal) => Promise<NonNullable<Snapshot["origins"]>>} */
  const load = async (signal) => (await get(["snapshots", name], signal, { resolved: true })).origins ?? [];
  return loaded(watch(["origins", name], load, { variant: revision, every: Infinity }), (all) => {
    const finds = matcher(current().query.q);
    const [shown, pages] = paged(
      all.filter((it) => finds(it.type, it.name, it.from, ...(it.patched_by ?? []), ...(it.hosts_from ?? []))),
    );
    const rows = shown.map((it) =>
      h(
        "tr",
        { key: `${it.type} ${it.name}` },
        h("td.muted", {}, it.type),
        h("td.name", {}, it.name),
        [[it.from], it.patched_by, it.hosts_from].map((names) => h("td", {}, layerLinks(names))),
      ),
    );
    return card(
      "Where each resource comes from",
      null,
      h("div.toolbar", {}, searchBox("Search resources and layers"), pages),
      rows.length > 0
        ? table(["Type", "Name", "From", "Patched by", "Virtual hosts from"], rows)
        : empty("No resource matches."),
    );
  });
}
