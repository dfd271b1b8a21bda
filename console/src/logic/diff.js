// @ts-check
// Two texts side by side: which lines pair up, and which equal ones can be folded away.

/** @typedef {{ same: boolean, left: number | null, right: number | null }} Row Indexes into the two texts. */

/** The search takes memory in the square of this. Beyond it, what lies between the equal ends counts as replaced. */
const MAX_EDITS = 2000;
const CONTEXT = 3;

/**
 * How many items are equal at the start, and how many of the rest at the end.
 * @param {string[]} a
 * @param {string[]} b
 * @returns {[number, number]}
 */
function equalEnds(a, b) {
  const shorter = Math.min(a.length, b.length);
  let [head, tail] = [0, 0];
  while (head < shorter && a[head] === b[head]) head++;
  while (head + tail < shorter && a.at(-1 - tail) === b.at(-1 - tail)) tail++;
  return [head, tail];
}

/**
 * The equal lines of a shortest edit, in order, by Myers's algorithm.
 * @param {string[]} a
 * @param {string[]} b
 * @returns {[number, number][]}
 */
function commonLines(a, b) {
  /** @type {Int32Array[]} How many lines of `a` are done after so many edits, of which so many are removals. */
  const reach = [];
  /** @type {(edits: number, removed: number) => [start: number, removedBefore: number]} */
  const origin = (edits, removed) => {
    const [byAdding = -1, byRemoving = -2] = [reach[edits - 1]?.[removed], reach[edits - 1]?.[removed - 1]];
    return byAdding > byRemoving ? [Math.max(byAdding, 0), removed] : [byRemoving + 1, removed - 1];
  };
  for (let edits = 0; edits <= MAX_EDITS; edits++) {
    const row = new Int32Array(edits + 1);
    reach.push(row);
    for (let removed = 0; removed <= edits; removed++) {
      const shift = edits - 2 * removed;
      let [x] = origin(edits, removed);
      while (x < a.length && a[x] === b[x + shift]) x++;
      row[removed] = x;
      if (x < a.length || x + shift < b.length) continue;

      /** @type {[number, number][]} */
      const pairs = [];
      for (let [e, r] = [edits, removed]; e >= 0; e--) {
        const [start, before] = origin(e, r);
        for (let end = reach[e]?.[r] ?? 0; end > start; end--) pairs.push([end - 1, end - 1 + e - 2 * r]);
        r = before;
      }
      return pairs.reverse();
    }
  }
  return [];
}

/**
 * @param {string[]} a
 * @param {string[]} b
 * @returns {Row[]}
 */
export function align(a, b) {
  const [head, tail] = equalEnds(a, b);
  /** @type {Row[]} */
  const rows = [];
  let [left, right] = [0, 0];
  /** @type {(toLeft: number, toRight: number, equal: number) => void} */
  const advance = (toLeft, toRight, equal) => {
    while (left < toLeft || right < toRight) {
      rows.push({ same: false, left: left < toLeft ? left++ : null, right: right < toRight ? right++ : null });
    }
    for (let n = 0; n < equal; n++) rows.push({ same: true, left: left++, right: right++ });
  };
  advance(0, 0, head);
  if (head + tail < Math.min(a.length, b.length)) {
    const middle = commonLines(a.slice(head, a.length - tail), b.slice(head, b.length - tail));
    for (const [x, y] of middle) advance(head + x, head + y, 1);
  }
  advance(a.length - tail, b.length - tail, tail);
  return rows;
}

/**
 * Puts a number in place of each run of equal rows that is far from any change.
 * @param {Row[]} rows
 * @returns {(Row | number)[]}
 */
export function fold(rows) {
  /** @type {(Row | number)[]} */
  const shown = [];
  rows.forEach((row, index) => {
    const last = shown.at(-1);
    if (rows.slice(Math.max(0, index - CONTEXT), index + CONTEXT + 1).some((it) => !it.same)) shown.push(row);
    else if (typeof last === "number") shown[shown.length - 1] = last + 1;
    else shown.push(1);
  });
  return shown;
}

/**
 * Splits a line into what it shares with the other at its start, what differs, and what it shares at its end. Words
 * stay whole.
 * @param {string} line
 * @param {string} other
 * @returns {[string, string, string]}
 */
export function emphasis(line, other) {
  const [a = [], b = []] = [line, other].map((text) => text.match(/\w+|\W/gu) ?? []);
  const [head, tail] = equalEnds(a, b);
  const end = a.length - tail;
  return [a.slice(0, head).join(""), a.slice(head, end).join(""), a.slice(end).join("")];
}
