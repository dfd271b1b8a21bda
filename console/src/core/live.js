// @ts-check
// Data that keeps itself current. A view names what it needs with `watch`; what no view names any more is dropped.

import { Problem } from "./api.js";

/**
 * @template T
 * @typedef {object} Live
 * @property {T} [data] Kept while the replica fails to answer, and while another variant loads.
 * @property {Problem} [error]
 * @property {boolean} busy What is here is not yet the answer to the variant asked for.
 */

/**
 * @typedef {Live<any> & {
 *   load: (signal: AbortSignal) => Promise<unknown>, variant: string, every: number, used: boolean, stop: () => void,
 *   stored: boolean, restsUntil?: number,
 * }} Slot
 */

const EVERY_MS = 2000;
/** Typing changes a variant with every key. */
const SETTLE_MS = 80;

/** @type {Map<string, Slot>} */
const slots = new Map();
let draw = () => {};
let isDue = false;
/** @type {string | null} Where the stream of changes stands, while there is one. */
let position = null;

/** @param {() => void} paint Draws the whole page. */
export function start(paint) {
  draw = paint;
  document.addEventListener("visibilitychange", refresh);
  redraw();
}

export function redraw() {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const slot of slots.values()) slot.used = false;
    draw();
    for (const [name, slot] of slots) {
      if (slot.used) continue;
      slot.stop();
      slots.delete(name);
    }
  });
}

/**
 * @template T
 * @param {unknown[]} subject Names the data. That of one subject is never shown for another.
 * @param {(signal: AbortSignal) => Promise<T>} load
 * @param {{ variant?: unknown, every?: number, stored?: boolean }} [options] A new `variant` loads again; `Infinity`
 *   loads only then. What is `stored` changes only with the store's revision, and is not loaded again before that does.
 * @returns {Live<T>}
 */
export function watch(subject, load, { variant = null, every = EVERY_MS, stored = false } = {}) {
  const [name, wanted] = [JSON.stringify(subject), JSON.stringify(variant)];
  const known = slots.get(name);
  const slot = known ?? { load, every, stored, variant: "", busy: true, used: true, stop() {} };
  slots.set(name, Object.assign(slot, { load, every, used: true }));
  if (slot.variant !== wanted) {
    Object.assign(slot, { variant: wanted, busy: true });
    schedule(slot, known ? SETTLE_MS : 0);
  }
  return slot;
}

/** Loads now whatever can have changed, as after a write. */
export function refresh() {
  for (const slot of slots.values()) if (slot.every < Infinity || slot.busy || slot.error) schedule(slot, 0);
}

/** @param {string | null} now Null if the stream of changes has ended, so that what is stored must be polled. */
export function storeIsAt(now) {
  if (now === position) return;
  position = now;
  for (const slot of slots.values()) if (slot.restsUntil) schedule(slot, slot.restsUntil - performance.now());
}

/** Drops all data, as when the token changes. */
export function forget() {
  for (const slot of slots.values()) slot.stop();
  slots.clear();
  redraw();
}

/**
 * A slot has one request under way at most, and rests for at least twice as long as that took.
 * @param {Slot} slot
 * @param {number} delay
 */
function schedule(slot, delay) {
  slot.stop();
  slot.restsUntil = undefined;
  const abort = new AbortController();
  const timer = setTimeout(async () => {
    if (document.hidden && !slot.busy) return;
    const [began, seen] = [performance.now(), position];
    const outcome = await slot.load(abort.signal).then(
      (data) => ({ data, error: undefined }),
      (thrown) => {
        const error = thrown instanceof Problem ? thrown : new Problem(500, "internal", String(thrown));
        return { data: error.status >= 400 && error.status < 500 ? undefined : slot.data, error };
      },
    );
    if (abort.signal.aborted) return;
    Object.assign(slot, outcome, { busy: false });
    const rest = Math.max(slot.error ? EVERY_MS : slot.every, Math.min(2 * (performance.now() - began), 10_000));
    if (slot.stored && !slot.error && seen !== null && seen === position) slot.restsUntil = performance.now() + rest;
    else if (rest < Infinity && slot.error?.status !== 401) schedule(slot, rest);
    redraw();
  }, delay);
  slot.stop = () => {
    clearTimeout(timer);
    abort.abort();
  };
}
