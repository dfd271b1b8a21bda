// @ts-check
// Requests to the admin API of the replica that served the page.

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

const TOKEN = "chancery.token";
/** Longer than a replica waits for a quorum, so that its own answer arrives. */
const TIMEOUT_MS = 30_000;
const MAX_PAGES = 50;

/** While there is no quorum, reads take the replica's own copy instead of waiting for one. */
export const link = { quorum: true };

export class Problem extends Error {
  /**
   * @param {number} status 0 if no answer came.
   * @param {string} kind The end of the problem's `type`, such as `frozen`.
   * @param {string} detail
   * @param {import("../types.js").Finding[]} [findings] The problem's `errors`.
   */
  constructor(status, kind, detail, findings = []) {
    super(detail);
    this.status = status;
    this.kind = kind;
    this.findings = findings;
  }
}

/** The token lives as long as the tab. It is no cookie, so no other page's request can carry it. */
export const token = {
  get: () => sessionStorage.getItem(TOKEN),
  /** @param {string | null} secret */
  set: (secret) => (secret === null ? sessionStorage.removeItem(TOKEN) : sessionStorage.setItem(TOKEN, secret)),
};

/** An idempotency key. `crypto.randomUUID` is missing on a page without TLS. */
export function freshKey() {
  return crypto.getRandomValues(new Uint32Array(4)).join("-");
}

export function requestHeaders() {
  const secret = token.get();
  return new Headers({ accept: "application/json", ...(secret !== null && { authorization: `Bearer ${secret}` }) });
}

/**
 * @param {string} method
 * @param {(string | number)[]} path The segments after `/v1`.
 * @param {{ query?: Query, body?: object | string, ifMatch?: number, key?: string, signal?: AbortSignal }} options
 *   An `ifMatch` of 0 stands for "does not exist". With the query `format=yaml`, the reply is text.
 * @returns {Promise<any>}
 */
export async function send(method, path, { query = {}, body, ifMatch, key, signal }) {
  if (path.some((segment) => segment === "." || segment === "..")) {
    throw new Problem(400, "unreadable", 'A browser cannot address the names "." and ".."; use the CLI.');
  }
  const given = Object.entries(query).filter(([, value]) => ![undefined, null, "", false].some((it) => it === value));
  const search = new URLSearchParams(given.map(([name, value]) => [name, String(value)]));
  const headers = requestHeaders();
  if (ifMatch) headers.set("if-match", `"${ifMatch}"`);
  if (ifMatch === 0) headers.set("if-none-match", "*");
  if (key) headers.set("idempotency-key", key);

  let response, reply;
  try {
    // Relative, so that the console works behind a gateway that adds a prefix.
    response = await fetch(`v1/${path.map(encodeURIComponent).join("/")}${search.size > 0 ? "?" : ""}${search}`, {
      method,
      headers,
      body: typeof body === "object" ? JSON.stringify(body) : body,
      redirect: "error",
      signal: AbortSignal.any([AbortSignal.timeout(TIMEOUT_MS), ...(signal ? [signal] : [])]),
    });
    reply = await (response.ok && query.format === "yaml" ? response.text() : response.json());
  } catch {
    const what = response ? `The answer (${response.status}) cannot be read.` : "The replica does not answer.";
    throw new Problem(
      0,
      "unreachable",
      method === "GET" || query.dry_run ? what : `${what} The change may have been applied.`,
    );
  }
  if (response.ok) return reply;
  const kind = String(reply?.type).split(":").pop() ?? "";
  throw new Problem(response.status, kind, String(reply?.detail ?? response.statusText), reply?.errors);
}

/**
 * @param {(string | number)[]} path
 * @param {AbortSignal} [signal]
 * @param {Query} [query]
 * @returns {Promise<any>}
 */
export async function get(path, signal, query = {}) {
  const stale = !link.quorum;
  try {
    return await send("GET", path, { query: { ...query, stale }, signal });
  } catch (error) {
    if (stale || !(error instanceof Problem) || error.kind !== "unavailable") throw error;
    link.quorum = false;
    return get(path, signal, query);
  }
}

/**
 * Like `get`, but null if there is no such thing.
 * @param {Parameters<typeof get>} request
 */
export async function find(...request) {
  try {
    return await get(...request);
  } catch (error) {
    if (error instanceof Problem && error.kind === "not-found") return null;
    throw error;
  }
}

/**
 * All pages of a list, whose items are in `field`.
 * @param {(string | number)[]} path
 * @param {string} field
 * @param {AbortSignal} signal
 * @param {Query} [query]
 * @returns {Promise<any[]>}
 */
export async function list(path, field, signal, query = {}) {
  const items = [];
  for (let pages = 0, after = null; pages < MAX_PAGES; pages++) {
    const page = await get(path, signal, { ...query, limit: 1000, after });
    items.push(...page[field]);
    after = page.next;
    if (!after) return items;
  }
  throw new Problem(413, "too-large", `There are over ${items.length} ${field}, which is more than the console lists.`);
}
