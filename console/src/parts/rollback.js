// @ts-check
// Rolling back. The server does a dry run first, and the dialog shows its result.

/** @import { Session } from "../core/session.js" */
/** @import { Change, Diff, RollbackDryRun, Rejection, Version } from "../types.js" */
import { Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { redraw, watch } from "../core/live.js";
import { disabledReason } from "../core/session.js";
import { count, sentence } from "../logic/format.js";
import { yamlLines } from "../logic/yaml.js";
import { AUTHOR } from "./actions.js";
import { consequences, rejection } from "./comparison.js";
import { propose, refusal } from "./dialog.js";
import { badge, button, notice } from "./widgets.js";

const MAX_CHANGES = 50;
const MAX_FIELDS = 20;
const MAX_WARNINGS = 3;

let isDryRunning = false;

/**
 * @param {Session} session
 * @param {string} name
 */
function rollbackDisabledReason(session, name) {
  return name.startsWith("@")
    ? "It is compiled: apply the earlier manifests instead."
    : disabledReason(session, "undo");
}

/**
 * @param {string} name
 * @param {{ from: number, to?: number, force?: boolean, signal?: AbortSignal }} options
 * @returns {Promise<RollbackDryRun>}
 */
function dryRun(name, { from, to, force, signal }) {
  const request = { query: { dry_run: true, force }, body: { version: to }, ifMatch: from, signal };
  return send("POST", ["snapshots", name, "rollback"], request);
}

/**
 * The button for the version that the server picks when none is named, if it picks one.
 * @param {Session} session
 * @param {string} name
 * @param {Version[]} versions Newest first.
 */
export function defaultRollbackButton(session, name, versions) {
  const [newest, earlier] = versions;
  if (!newest || !earlier) return null;
  const why = rollbackDisabledReason(session, name);
  if (why) return button("Roll back", () => {}, { disabledReason: why, tone: "bad" });
  /** @param {AbortSignal} signal */
  const load = (signal) =>
    dryRun(name, { from: newest.version, force: true, signal }).then(
      (reply) => reply.restored_version,
      (error) => ([404, 409, 412, 422].includes(error.status) ? null : Promise.reject(error)),
    );
  const variant = [newest.revision, versions.filter((it) => it.rejected).map((it) => it.version)];
  const { data: to, busy, error } = watch(["rollback target", name], load, { variant, every: Infinity });
  if (error) return button("Roll back", () => {}, { disabledReason: error.message, tone: "bad" });
  const rejected = versions.find((it) => it.version === to)?.rejected;
  return to && !busy ? rollbackButton(session, name, { from: newest.version, to, rejected }) : null;
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {{ from: number, to: number, wasUndone?: boolean, rejected?: Rejection | null }} versions
 */
export function rollbackButton(session, name, versions) {
  const act = async () => {
    const [page, title] = [location.hash, `Roll ${name} back to version ${versions.to}?`];
    isDryRunning = true;
    redraw();
    try {
      const proposal = await proposalFor(name, versions).catch((error) => {
        if (!(error instanceof Problem)) throw error;
        return { effect: refusal(error) };
      });
      if (location.hash === page) propose({ title, ...proposal });
    } finally {
      isDryRunning = false;
      redraw();
    }
  };
  const why = rollbackDisabledReason(session, name) ?? (isDryRunning && "Finding out what it would change…");
  return button(`Roll back to v${versions.to}`, act, { disabledReason: why, tone: "bad" });
}

/**
 * @param {string} name
 * @param {Parameters<typeof rollbackButton>[2]} versions
 */
async function proposalFor(name, { from, to, wasUndone, rejected }) {
  /** @type {string | undefined} */
  let guard;
  const { changed, version, diff, warnings } = await dryRun(name, { from, to }).catch((error) => {
    if (error.kind !== "guard") throw error;
    guard = error.message.replace(/; force it .*/, "");
    return dryRun(name, { from, to, force: true });
  });
  if (!changed) return { effect: `Nothing would change: version ${to} has the same content as version ${from}.` };
  const effect = `Its content becomes version ${version} and goes to all proxies at once. A rollout under way ends.`;
  const details = [
    wasUndone && notice("warn", `The rollout of version ${to} was undone.`),
    rejection(to, rejected),
    consequences(diff),
    warnings.slice(0, MAX_WARNINGS).map((it) => notice("warn", sentence(it))),
    warnings.length > MAX_WARNINGS && h("p.muted", {}, `And ${count(warnings.length - MAX_WARNINGS, "more warning")}.`),
    changes(diff, `What changes from version ${from}`),
  ];
  const request = { path: ["snapshots", name, "rollback"], query: AUTHOR, body: { version: to }, ifMatch: from };
  const done = `${name} is rolled back to version ${to}.`;
  return { effect, details, write: { ...request, verb: "Roll back", done, dangerous: true, guard } };
}

/**
 * @param {Diff} diff
 * @param {string} label
 */
function changes({ changes, omitted = 0 }, label) {
  if (changes.length === 0) return h("p", {}, "No resource changes, only the list of external clusters.");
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
