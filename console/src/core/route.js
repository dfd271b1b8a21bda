// @ts-check
// The address after `#` holds what is shown, so that any view can be linked to. No address ever causes a write.

import { redraw } from "./live.js";

/** @typedef {{ path: string[], query: Record<string, string | undefined> }} Route */
/** @typedef {Record<string, string | number | null | undefined>} Changes */

/** @returns {Route} */
export function current() {
  const [path = "", ...query] = location.hash.replace(/^#\/?/, "").split("?");
  return { path: path.split("/").map(decode), query: Object.fromEntries(new URLSearchParams(query.join("?"))) };
}

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

/**
 * @param {string[]} path
 * @param {Changes} [query] Empty values are left out.
 */
export function href(path, query = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  return `#/${path.map(encodeURIComponent).join("/")}${search.size > 0 ? "?" : ""}${search}`;
}

/**
 * The present address with some of its query changed.
 * @param {Changes} changes
 */
export function hrefWith(changes) {
  const { path, query } = current();
  return href(path, { ...query, ...changes });
}

/**
 * Changes the query without adding to the browser's history.
 * @param {Changes} changes
 */
export function setQuery(changes) {
  history.replaceState(null, "", hrefWith(changes));
  redraw();
}
