// @ts-check
// Rolling back. The server does a dry run first, and the dialog shows its result.

/** @import { Session } from "../core/session.js" */
/** @import { DryRun, Rejection, Version } from "../types.js" */
import { Problem, send } from "../core/api.js";
import { redraw, watch } from "../core/live.js";
import { disabledReason } from "../core/session.js";
import { AUTHOR } from "./actions.js";
import { rejection } from "./comparison.js";
import { propose, refusal } from "./dialog.js";
import { pastGuard, preview } from "./preview.js";
import { button, notice } from "./widgets.js";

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
 * @returns {Promise<DryRun>}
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
  const [reply, guard] = await pastGuard((force) => dryRun(name, { from, to, force }));
  const { changed, version } = reply;
  if (!changed) return { effect: `Nothing would change: version ${to} has the same content as version ${from}.` };
  const effect = `Its content becomes version ${version} and goes to all proxies at once. A rollout under way ends.`;
  const details = [
    wasUndone && notice("warn", `The rollout of version ${to} was undone.`),
    rejection(to, rejected),
    preview(reply, from),
  ];
  const request = { path: ["snapshots", name, "rollback"], query: AUTHOR, body: { version: to }, ifMatch: from };
  const done = `${name} is rolled back to version ${to}.`;
  return { effect, details, write: { ...request, verb: "Roll back", done, dangerous: true, guard } };
}
