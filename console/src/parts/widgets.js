// @ts-check
// The pieces that all pages share.

/** @import { Child } from "../core/dom.js" */
/** @import { Live } from "../core/live.js" */
/** @import { ProxyCounts, Counts } from "../types.js" */
import { h } from "../core/dom.js";
import { setQuery, current, href } from "../core/route.js";
import { count, number, own, span } from "../logic/format.js";
import { yamlLines } from "../logic/yaml.js";

export const STATES = /** @type {const} */ (["synced", "pending", "rejected", "waiting"]);
const COUNTED = /** @type {const} */ ([...STATES, "unknown"]);
const PAGE = 100;
const MAX_CODE_LINES = 2000;

const TONES = Object.entries({
  good: ["synced", "completed", "passed", "added", "healthy"],
  active: ["leader", "running", "delivering", "baking", "changed"],
  warn: ["pending", "paused", "aborted", "stopped", "draining", "degraded"],
  bad: ["rejected", "unreachable", "reverted", "failed", "removed", "unhealthy", "timeout"],
});

/** @param {string} state */
export function toneOf(state) {
  return TONES.find(([, states]) => states.includes(state))?.[0] ?? "plain";
}

/**
 * @param {string} text
 * @param {string} [tone]
 */
export function badge(text, tone = toneOf(text)) {
  return h("span.badge", { "data-tone": tone }, text);
}

/**
 * @param {"good" | "warn" | "bad" | "active" | "plain"} tone
 * @param {Child[]} children
 */
export function notice(tone, ...children) {
  return h("div.notice", { "data-tone": tone, role: tone === "bad" ? "alert" : "status" }, children);
}

/**
 * @param {Child} title
 * @param {Child[]} beside
 */
export function heading(title, ...beside) {
  return h("header.heading", {}, h("h1", {}, title), beside);
}

/**
 * @param {Child} title
 * @param {Child} aside
 * @param {Child[]} children
 */
export function card(title, aside, ...children) {
  return h("section.card", {}, h("header", {}, h("h2", {}, title), h("div.aside", {}, aside)), children);
}

/** @param {Child[]} children */
export function empty(...children) {
  return h("p.empty", {}, children);
}

/**
 * Shows data once it is there, and says so if it could not be fetched or has gone out of date.
 * @template T
 * @param {Live<T>} live
 * @param {(data: T) => Child} view
 * @returns {Child}
 */
export function loaded({ data, error }, view) {
  return [
    error && notice("bad", error.message, data !== undefined && " This is the last answer."),
    data === undefined ? !error && empty("Loading…") : view(data),
  ];
}

/**
 * @param {string[]} columns One that starts with `#` holds numbers.
 * @param {Child[]} rows
 */
export function table(columns, rows) {
  /** @param {string} name */
  const header = (name) => h(name.startsWith("#") ? "th.number" : "th", { scope: "col" }, name.replace("#", ""));
  const head = h("thead", {}, h("tr", {}, columns.map(header)));
  return h("div.scroller", {}, h("table.data", {}, head, h("tbody", {}, rows)));
}

/**
 * A button that keeps its place in the tab order while it cannot be used, and says why not.
 * @param {string} label
 * @param {() => unknown} act
 * @param {{ disabledReason?: string | null | false, tone?: string, key?: string }} [options]
 */
export function button(label, act, { disabledReason, tone, key } = {}) {
  const state = { "aria-disabled": Boolean(disabledReason), title: disabledReason, "data-tone": tone };
  return h("button.button", { type: "button", key, ...state, onclick: () => disabledReason || act() }, label);
}

/**
 * @param {string} label What it searches.
 * @param {string} [field] Of the address.
 */
export function searchBox(label, field = "q") {
  /** @param {{ target: HTMLInputElement }} event */
  const oninput = ({ target }) => setQuery({ [field]: target.value, page: null });
  const value = current().query[field] ?? "";
  return h("input.search", {
    type: "search",
    "aria-label": label,
    placeholder: label,
    spellcheck: "false",
    value,
    oninput,
  });
}

/**
 * A choice that is kept in the address.
 * @param {string} label
 * @param {string} field
 * @param {[value: string, text: string][]} options
 * @param {string} [value]
 */
export function choice(label, field, options, value = current().query[field] ?? "") {
  /** @param {{ target: HTMLSelectElement }} event */
  const onchange = ({ target }) => setQuery({ [field]: target.value, page: null });
  const all = options.some(([it]) => it === value) ? options : [...options, [value, value]];
  const items = all.map(([value, text]) => h("option", { key: value, value }, text));
  return h("select", { "aria-label": label, value, onchange }, items);
}

/**
 * @param {string} position
 * @param {(() => void) | false} back
 * @param {(() => void) | false} on
 */
export function pager(position, back, on) {
  return h(
    "div.pager",
    {},
    h("span.muted", {}, position),
    button("Previous", () => back && back(), { disabledReason: !back && "This is the first page." }),
    button("Next", () => on && on(), { disabledReason: !on && "This is the last page." }),
  );
}

/**
 * The part of a list that the address asks for, and the controls to see the rest.
 * @template T
 * @param {T[]} items
 * @returns {[T[], Child]}
 */
export function paged(items, size = PAGE) {
  const last = Math.max(0, Math.ceil(items.length / size) - 1);
  const page = Math.max(0, Math.min(last, Math.floor(Number(current().query.page)) || 0));
  const shown = items.slice(page * size, (page + 1) * size);
  const position = `${number(page * size + 1)}–${number(page * size + shown.length)} of ${number(items.length)}`;
  /** @param {number} to */
  const turn = (to) => to >= 0 && to <= last && (() => setQuery({ page: to || null }));
  return [shown, last > 0 && pager(position, turn(page - 1), turn(page + 1))];
}

/** @param {Counts} [counts] */
export function total(counts) {
  return COUNTED.reduce((sum, state) => sum + (counts?.[state] ?? 0), 0);
}

/** @param {Counts} [counts] */
export function stateBar(counts) {
  const parts = COUNTED.map((state) => ({ state, size: counts?.[state] ?? 0 })).filter((it) => it.size > 0);
  const label = parts.map(({ state, size }) => `${number(size)} ${state}`).join(", ") || "no proxies";
  const spans = parts.map(({ state, size }) =>
    h("span", { key: state, "data-tone": toneOf(state), style: { "flex-grow": String(size / total(counts)) } }),
  );
  return h("span.bar", { role: "img", "aria-label": label, title: label }, spans);
}

/**
 * @param {number} share From 0 to 1.
 * @param {string} label
 * @param {string} tone
 */
export function meter(share, label, tone) {
  const fill = h("span", { "data-tone": tone, style: { width: `${Math.min(100, 100 * share)}%` } });
  return h("span.bar", { role: "img", "aria-label": label }, share > 0 && fill);
}

/** @param {string | number} when RFC 3339, or Unix milliseconds. */
export function ago(when) {
  const time = new Date(when);
  return h("time", { title: time.toJSON() }, `${span(Date.now() - time.getTime())} ago`);
}

/**
 * @param {string} name
 * @param {string} [tab]
 */
export function snapshotLink(name, tab) {
  return h("a.name", { href: href(tab ? ["snapshots", name, tab] : ["snapshots", name]) }, name);
}

/** @param {[string, Child][]} pairs Those without a value are left out. */
export function facts(pairs) {
  const items = pairs.map(([name, value]) => value && h("div", {}, h("dt", {}, name), h("dd", {}, value)));
  return h("dl.facts", {}, items);
}

/** @param {unknown} value */
export function code(value) {
  const lines = yamlLines(value);
  const rest = lines.length > MAX_CODE_LINES && `\n# and ${number(lines.length - MAX_CODE_LINES)} more lines`;
  return h("pre.code", { tabindex: 0 }, lines.slice(0, MAX_CODE_LINES).join("\n"), rest);
}

/** @param {Pick<ProxyCounts, "unreachable" | "last_had">} [reply] */
export function unreachable(reply) {
  const members = (reply?.unreachable ?? []).map((name) => {
    const streams = own(reply?.last_had, name);
    return typeof streams === "number" ? `${name} (last heard with ${count(streams, "stream")})` : name;
  });
  const text = `No answer from ${members.join(", ")}: the state of proxies there is unknown, and some may be missing here.`;
  return members.length > 0 && notice("warn", text);
}

/**
 * How many proxies there are. It is a lower bound while a replica does not answer.
 * @param {Counts | undefined} counts
 * @param {ProxyCounts} proxyCounts
 */
export function totalLabel(counts, { unreachable }) {
  return `${number(total(counts))}${unreachable.length > 0 ? "+" : ""}`;
}

/**
 * How many proxies are on replicas that answer.
 * @param {Counts} [counts]
 */
export function reachableTotal(counts) {
  return total(counts) - (counts?.unknown ?? 0);
}
