// @ts-check
// A list that the server filters and pages, so that the page holds little however long it is.

/** @import { Query } from "../core/api.js" */
/** @import { Child } from "../core/dom.js" */
/** @import { Live } from "../core/live.js" */
import { get } from "../core/api.js";
import { redraw, watch } from "../core/live.js";
import { pager } from "./widgets.js";

const PAGE = 100;

/** Where each page after the first began, for the list and filter that were shown last. */
let trail = { of: "", starts: /** @type {string[]} */ ([]) };

/**
 * @param {string} list Its path.
 * @param {Query} filter
 * @returns {[Live<any>, Child]} The page, and the controls that turn it.
 */
export function watchPage(list, filter) {
  const of = JSON.stringify([list, filter]);
  if (trail.of !== of) trail = { of, starts: [] };
  const { starts } = trail;
  const query = { ...filter, after: starts.at(-1), limit: PAGE };
  const page = watch([list], (signal) => get([list], signal, query), { variant: query });
  const next = page.data?.next;
  /** @param {string[]} starts */
  const turn = (starts) => () => {
    // While a page loads, `next` is still that of the one before.
    if (!page.busy) trail.starts = starts;
    redraw();
  };
  return [
    page,
    pager(
      `Page ${starts.length + 1}`,
      starts.length > 0 && turn(starts.slice(0, -1)),
      Boolean(next) && turn([...starts, next]),
    ),
  ];
}
