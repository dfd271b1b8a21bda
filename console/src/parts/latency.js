// @ts-check
// The live plot of push latency. Samples are taken on every page, so that the plot has a past when it is opened.

/** @import { Histogram, Latency } from "../types.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { latency, number, span } from "../logic/format.js";
import { between, quantile, sum } from "../logic/histogram.js";
import { card } from "./widgets.js";

/** @typedef {{ at: number, partial: Histogram, full: Histogram }} Sample */

const [MIN_WINDOW_MS, MAX_WINDOW_MS] = [60_000, 600_000];
/** What was counted during a longer gap, as while the tab was hidden, has no place on the time axis. */
const MAX_GAP_MS = 15_000;
const SERIES = /** @type {const} */ ([
  ["p50", 0.5],
  ["p99", 0.99],
]);

/** @type {Sample[]} */
let samples = [];
/** @type {{ at: number, reading: Latency } | undefined} */
let last;

export function sampleLatency() {
  watch(["latency"], async (signal) => {
    const reading = await get(["cluster", "latency"], signal);
    const [at, before] = [Date.now(), last];
    if (before && at - before.at < MAX_GAP_MS) {
      const lane = (/** @type {string} */ name) => between(before.reading, reading, name);
      samples = samples.filter((it) => it.at > at - MAX_WINDOW_MS);
      samples.push({ at, partial: lane("partial"), full: lane("full") });
    }
    // A replica that missed this reading is compared with its last one next time, so that nothing is lost.
    const known = Object.entries(before?.reading.replicas ?? {}).filter(([name]) => reading.unreachable.includes(name));
    last = { at, reading: { ...reading, replicas: { ...Object.fromEntries(known), ...reading.replicas } } };
  });
}

/**
 * @param {"partial" | "full"} lane
 * @param {string} title
 */
export function latencyCard(lane, title) {
  const whole = sum(samples.map((it) => it[lane]));
  const figures = SERIES.map(([name, share]) => {
    const value = quantile(whole, share);
    return h("span.legend", { "data-series": name }, name, h("b", {}, value === null ? "–" : latency(value)));
  });
  const acks = h("span.legend", {}, "ACKs", h("b", {}, number(whole.count)));
  return card(title, [figures, acks], plot(lane, title, whole.count));
}

/**
 * @param {"partial" | "full"} lane
 * @param {string} title
 * @param {number} acks
 */
function plot(lane, title, acks) {
  const end = samples.at(-1)?.at ?? 0;
  const width = Math.max(MIN_WINDOW_MS, Math.ceil((end - (samples[0]?.at ?? 0)) / MIN_WINDOW_MS) * MIN_WINDOW_MS);
  const [low, high] = scale();
  const ticks = Array.from({ length: high - low + 1 }, (_, index) => 10 ** (high - index));
  /** @type {(ms: number) => number} */
  const y = (ms) => (100 * (high - Math.log10(ms))) / (high - low);

  const lines = SERIES.map(([name, share]) => {
    const points = samples.map((it) => {
      const value = quantile(it[lane], share);
      return value !== null && `${(100 - (100 * (end - it.at)) / width).toFixed(2)} ${y(value).toFixed(2)}`;
    });
    const line = points.map((point, index) => (point ? `${points[index - 1] ? "L" : "M"}${point}` : "")).join("");
    const dots = points.map((point, index) =>
      point && !(points[index - 1] && points[index + 1]) ? `M${point}h0` : "",
    );
    return h("g", { "data-series": name }, h("path.line", { d: line }), h("path.dots", { d: dots.join("") }));
  });
  const grid = h("path.grid", { d: ticks.map((tick) => `M0 ${y(tick)}H100`).join("") });
  const label = `${title}: time from commit to ACK over the last ${span(width)}`;
  return h(
    "div.plot",
    {},
    h(
      "div.y-axis",
      { "aria-hidden": true },
      ticks.map((tick) => h("span", {}, latency(tick))),
    ),
    h("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": label }, grid, lines),
    acks === 0 && h("p.idle", {}, "No push in this time"),
    h(
      "div.x-axis",
      { "aria-hidden": true },
      [`${span(width)} ago`, "commit to ACK, all replicas", "now"].map((text) => h("span", {}, text)),
    ),
  );
}

/**
 * The powers of ten, in milliseconds, at the bottom and the top. Both lanes share them, so that they can be compared.
 * @returns {[number, number]}
 */
function scale() {
  const parts = samples.flatMap((it) => [it.partial, it.full]);
  const powers = parts.flatMap((part) => SERIES.flatMap(([, share]) => quantile(part, share) ?? [])).map(Math.log10);
  return [Math.floor(Math.min(0, ...powers)), Math.ceil(Math.max(2, ...powers))];
}
