// @ts-check
// Every write goes through one dialog, which says what will happen, and shows the refusal if there is one.

import { Problem, send } from "../core/api.js";
import { h } from "../core/dom.js";
import { redraw, refresh } from "../core/live.js";
import { button, notice } from "./widgets.js";

/**
 * @typedef {object} Proposal
 * @property {string} title
 * @property {string} effect
 * @property {string} verb
 * @property {string} done Said once it has succeeded.
 * @property {boolean} [dangerous]
 * @property {string} [method]
 * @property {string[]} path
 * @property {import("../core/api.js").Query} [query]
 * @property {object} [body]
 * @property {number} [ifMatch] The version that was on screen, so that the write is not made on one that was not.
 */

const TOAST_MS = 5000;

/** @type {Proposal & { reason: string, busy: boolean, error?: Problem } | null} */
let open = null;
let toast = "";

const element = () => document.querySelector("dialog");

/** @param {Proposal} proposal */
export function propose(proposal) {
  open = { ...proposal, reason: "", busy: false };
  redraw();
  queueMicrotask(() => element()?.showModal());
}

async function submit() {
  const mine = open;
  if (!mine || mine.busy) return;
  const { method = "POST", path, body, ifMatch, reason: message } = mine;
  const query = { ...mine.query, message, force: mine.error?.kind === "guard" };
  mine.busy = true;
  redraw();
  try {
    await send(method, path, { query, body, ifMatch });
    if (open === mine) element()?.close();
    say(mine.done);
  } catch (error) {
    if (!(error instanceof Problem)) throw error;
    if (open === mine) mine.error = error;
    else say(`${mine.verb} failed: ${error.message}`);
  }
  mine.busy = false;
  refresh();
  redraw();
}

/** @param {string} text */
function say(text) {
  toast = text;
  setTimeout(() => {
    if (toast === text) toast = "";
    redraw();
  }, TOAST_MS);
}

export function dialog() {
  const onclose = () => {
    // The event comes late, perhaps after the next proposal.
    if (!element()?.open) open = null;
    redraw();
  };
  return [
    h("dialog", { "aria-labelledby": "dialog-title", onclose }, open && form(open)),
    h("div.toast", { role: "status" }, toast),
  ];
}

/** @param {NonNullable<typeof open>} state */
function form(state) {
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    submit();
  };
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => (state.reason = target.value);
  const tone = state.dangerous ? "bad" : "active";
  const verb = state.error?.kind === "guard" ? `${state.verb} anyway` : state.verb;
  return h(
    "form.stack",
    { onsubmit },
    h("h2", { id: "dialog-title" }, state.title),
    h("p", {}, state.effect),
    h("label", {}, "Reason, for the audit trail", h("input", { autocomplete: "off", value: state.reason, oninput })),
    state.error && notice("bad", state.error.message),
    h(
      "div.actions",
      {},
      button("Cancel", () => element()?.close()),
      h("button.button.solid", { type: "submit", "data-tone": tone, "aria-disabled": state.busy }, verb),
    ),
  );
}
