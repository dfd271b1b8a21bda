// @ts-check
// Values as people read them.

const UNPRINTABLE = /[\0-\x08\v-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;
const GROUPED = new Intl.NumberFormat("en");

/**
 * Shows control characters and overrides of the writing direction, with which one name could pose as another.
 * @param {string} text
 */
export function printable(text) {
  return text.replace(UNPRINTABLE, (char) => `\\u{${char.charCodeAt(0).toString(16)}}`);
}

/** @param {string} clause As the API words it, in lower case and without a full stop. */
export function sentence(clause) {
  return clause.charAt(0).toUpperCase() + clause.slice(1) + (/[.!?]$/.test(clause) ? "" : ".");
}

/** @param {number} value */
export function number(value) {
  return GROUPED.format(value);
}

/**
 * @param {number} value
 * @param {string} noun In the singular.
 */
export function count(value, noun) {
  return `${number(value)} ${value === 1 ? noun : noun.replace(/y$/, "ie") + "s"}`;
}

/** @param {import("../types.js").Version} version */
export function versionLabel({ version, rejected }) {
  return `Version ${version}${rejected ? " (rejected)" : ""}`;
}

/** @param {number} value */
export function bytes(value) {
  const power = Math.min(4, Math.floor(Math.log2(Math.max(1, value)) / 10));
  return `${Number((value / 1024 ** power).toFixed(1))} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** @param {number} ms */
export function latency(ms) {
  return ms < 995 ? `${Number(ms.toPrecision(2))} ms` : `${Number((ms / 1000).toPrecision(2))} s`;
}

/**
 * In its largest whole unit. A replica's clock may be ahead of the browser's, so less than nothing is nothing.
 * @param {number} ms
 */
export function span(ms) {
  const seconds = Math.max(0, Math.floor(ms / 1000));
  if (seconds < 60) return `${seconds}s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)}m`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)}h` : `${Math.floor(seconds / 86_400)}d`;
}

/**
 * A test that every word of `search` occurs in some of the texts, in either case.
 * @param {string} [search]
 * @returns {(...texts: string[]) => boolean}
 */
export function matcher(search = "") {
  const words = search.toLowerCase().split(/\s+/).filter(Boolean);
  return (...texts) => {
    const text = words.length > 0 ? texts.join(" ").toLowerCase() : "";
    return words.every((word) => text.includes(word));
  };
}

/**
 * Looks up a name that users chose, which may be `constructor`.
 * @template T
 * @param {Record<string, T> | undefined} table
 * @param {string} name
 */
export function own(table, name) {
  return table && Object.hasOwn(table, name) ? table[name] : undefined;
}
