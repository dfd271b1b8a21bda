// @ts-check
// Who is looking, and at which cluster. The server decides what is allowed; this only disables what it would refuse.

/** @import { ProxyCounts, Cluster, Identity } from "../types.js" */
import { get, link, token } from "./api.js";
import { forget, watch } from "./live.js";

/** @typedef {{ identity: Identity, cluster: Cluster }} Session */

/** A replica answers these two by itself. If it hangs, the page must soon stop calling itself live. */
const TIMEOUT_MS = 8000;

export function watchSession() {
  return watch(["session"], async (cancel) => {
    const signal = AbortSignal.any([cancel, AbortSignal.timeout(TIMEOUT_MS)]);
    /** @type {[Identity, Cluster]} */
    const [identity, cluster] = await Promise.all([get(["identity"], signal), get(["cluster"], signal)]);
    link.quorum = cluster.leader !== null;
    return { identity, cluster };
  });
}

/** @param {string} [snapshot] Without one, the whole fleet. */
export function watchProxyCounts(snapshot) {
  /** @type {(signal: AbortSignal) => Promise<ProxyCounts>} */
  const load = (signal) => get(["proxies", "counts"], signal, { snapshot });
  return watch(["proxyCounts", snapshot], load);
}

/** @param {string | null} secret */
export function useToken(secret) {
  token.set(secret);
  forget();
}

/**
 * What a token is limited to, if anything.
 * @param {Identity} identity
 */
export function limits({ prefixes, namespaces = [] }) {
  return [...prefixes, ...namespaces.map((it) => `namespace ${it}`)];
}

/** @param {Session} session */
export function mayRead({ identity }) {
  return identity.role !== "endpoints";
}

/**
 * Why an action is disabled, or null if it is not.
 * @param {Session} session
 * @param {"undo" | "advance" | "freeze"} kind What undoes or halts a change passes a freeze.
 */
export function disabledReason({ identity, cluster }, kind) {
  if (kind === "freeze" && (identity.role !== "admin" || limits(identity).length > 0)) {
    return "This needs an admin token that is not limited.";
  }
  if (identity.role !== "admin" && identity.role !== "write") return "This needs a token with the role write or admin.";
  if (!link.quorum) return "Nothing can be changed without a quorum.";
  return kind === "advance" && cluster.freeze ? "Configuration is frozen." : null;
}
