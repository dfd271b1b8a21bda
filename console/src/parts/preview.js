// @ts-check
// What the dry run of a write says.

/** @import { Change, Diff, DryRun } from "../types.js" */
import { Problem } from "../core/api.js";
import { h } from "../core/dom.js";
import { count, number, sentence } from "../logic/format.js";
import { yamlLines } from "../logic/yaml.js";
import { consequences } from "./comparison.js";
import { badge, notice } from "./widgets.js";

const MAX_CHANGES = 50;
const MAX_FIELDS = 20;
const MAX_WARNINGS = 3;
const MAX_USERS = 20;

/**
 * Forces a dry run if a guard stops it, and then also gives what the guard objects to.
 * @param {(force: boolean) => Promise<DryRun>} dryRun
 * @returns {Promise<[DryRun, string?]>}
 */
export async function pastGuard(dryRun) {
  try {
    return [await dryRun(false)];
  } catch (error) {
    if (!(error instanceof Problem) || error.kind !== "guard") throw error;
    return [await dryRun(true), error.message.replace(/; force it .*/, "")];
  }
}

/**
 * @param {DryRun} reply
 * @param {number} from The version that it replaces.
 */
export function preview({ diff, warnings, snapshots }, from) {
  return [
    snapshots && users(snapshots),
    consequences(diff),
    warnings.slice(0, MAX_WARNINGS).map((it) => notice("warn", sentence(it))),
    warnings.length > MAX_WARNINGS && h("p.muted", {}, `And ${count(warnings.length - MAX_WARNINGS, "more warning")}.`),
    changes(diff, `What changes from version ${from}`),
  ];
}

/** @param {NonNullable<DryRun["snapshots"]>} all The snapshots that use the layer. */
function users(all) {
  const names = all.filter((it) => it.changed).map((it) => it.name);
  const some = names.slice(0, MAX_USERS).join(", ") + (names.length > MAX_USERS ? ", …" : "");
  const summary = `It changes ${number(names.length)} of the ${count(all.length, "snapshot")} using it`;
  return notice("active", h("b", {}, summary), some && `: ${some}`);
}

/**
 * @param {Diff} diff
 * @param {string} label
 */
function changes({ changes, omitted = 0 }, label) {
  if (changes.length === 0) return h("p", {}, "No resource changes, only external clusters, layers or patches.");
  const rest = Math.max(0, changes.length - MAX_CHANGES) + omitted;
  return h(
    "div.preview",
    { role: "region", "aria-label": label, tabindex: 0 },
    changes.slice(0, MAX_CHANGES).map(change),
    rest > 0 && h("p.empty", {}, `And ${count(rest, "more resource")}.`),
  );
}

/** @param {Change} change */
function change({ type, name, action, fields, truncated }) {
  /** @type {(tag: string, value: unknown) => ReturnType<typeof h>} */
  const side = (tag, value) =>
    value === undefined ? h("td.absent") : h("td", { "data-edit": tag }, h(tag, {}, yamlLines(value).join("\n")));
  const rows = fields
    .slice(0, MAX_FIELDS)
    .map(({ path, old, new: now }) => [
      h("tr.fold", {}, h("td", { colspan: 2 }, path)),
      h("tr", {}, side("del", old), side("ins", now)),
    ]);
  const more = (truncated || fields.length > MAX_FIELDS) && h("tr.fold", {}, h("td", { colspan: 2 }, "⋯ and more"));
  return h(
    "section.change",
    {},
    h("header", {}, badge(action), h("span.muted", {}, type), h("h3.name", {}, name)),
    rows.length > 0 && h("table.diff", {}, h("tbody", {}, rows, more)),
  );
}
