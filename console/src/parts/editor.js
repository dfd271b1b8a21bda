// @ts-check
// Edits a snapshot as it was written. Saving what is resolved would cut the snapshot off from its layers.

/** @import { Session } from "../core/session.js" */
/** @import { Version } from "../types.js" */
import { link, Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { redraw, watch } from "../core/live.js";
import { disabledReason } from "../core/session.js";
import { count } from "../logic/format.js";
import { AUTHOR } from "./actions.js";
import { propose, refusal } from "./dialog.js";
import { pastGuard, preview } from "./preview.js";
import { button, card, empty, loaded, notice } from "./widgets.js";

/** A browser's text field is too slow for more. */
const MAX_CHARACTERS = 2_000_000;

/** @typedef {{ text: string, version: number, error?: Problem, busy?: boolean }} Draft `version` is what it edits. */

/** @type {Map<string, Draft>} By token and snapshot. They outlast a visit to another page. */
const drafts = new Map();

window.addEventListener("beforeunload", (event) => drafts.size > 0 && event.preventDefault());

/**
 * @param {Session} session
 * @param {string} name
 * @param {Version} newest
 */
export function editor(session, name, { version, revision }) {
  if (name.startsWith("@")) return empty("It is compiled: apply its manifests instead.");
  /** @type {(signal: AbortSignal) => Promise<Draft>} */
  const load = async (signal) => {
    const query = { format: "yaml", stale: !link.quorum };
    return { text: await send("GET", ["snapshots", name, "versions", version], { query, signal }), version };
  };
  return loaded(watch(["text", name], load, { variant: revision, every: Infinity }), (stored) => {
    if (stored.text.length > MAX_CHARACTERS) return empty("It is too large to edit here; use the CLI.");
    const key = JSON.stringify([session.identity.name, name]);
    const draft = drafts.get(key);
    /** @param {{ target: HTMLTextAreaElement }} event */
    const oninput = ({ target }) => {
      drafts.set(key, Object.assign(draft ?? { ...stored }, { text: target.value }));
      redraw();
    };
    const discard = () => (drafts.delete(key), redraw());
    const unchanged = !draft && "Nothing has been edited.";
    const why = disabledReason(session, "advance") ?? (unchanged || (draft?.busy && "It is being checked…"));
    const { text, version: base, error } = draft ?? stored;
    return card(
      `Version ${base}, as it was written`,
      [
        button("Discard", discard, { disabledReason: unchanged }),
        button("Review", () => draft && review(name, draft, discard), { disabledReason: why }),
      ],
      draft &&
        base !== version &&
        notice("warn", `Version ${version} was written meanwhile. Discard this to edit that.`),
      error && refusal(error),
      h("textarea.code", { "aria-label": `YAML of ${name}`, spellcheck: "false", wrap: "off", value: text, oninput }),
    );
  });
}

/**
 * @param {string} name
 * @param {Draft} draft
 * @param {() => void} then Called once it is written.
 */
async function review(name, draft, then) {
  const [page, request] = [location.hash, { path: ["snapshots", name], body: draft.text, ifMatch: draft.version }];
  Object.assign(draft, { busy: true, error: undefined });
  redraw();
  try {
    const [reply, guard] = await pastGuard((force) =>
      send("PUT", request.path, { ...request, query: { dry_run: true, force } }),
    );
    const [title, done] = [`Write version ${reply.version} of ${name}?`, `${name} is written.`];
    const effect = `It goes to ${count(reply.proxies ?? 0, "proxy")} ${reply.staged ? "in waves" : "at once"}.`;
    const write = { ...request, method: "PUT", query: AUTHOR, verb: "Write", done, guard, onDone: then };
    if (location.hash !== page) return;
    if (reply.changed) propose({ title, effect, details: preview(reply, draft.version), write });
    else propose({ title: "Nothing would change", effect: `This is the content of version ${draft.version}.` });
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    draft.error = error;
  } finally {
    draft.busy = false;
    redraw();
  }
}
