// @ts-check
// The page to keep open: the fleet, the members, push latency, and what is changing.

/** @import { Child } from "../core/dom.js" */
/** @import { Session } from "../core/session.js" */
/** @import { AuditEntry, Census } from "../types.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { href } from "../core/route.js";
import { mayRead, watchCensus } from "../core/session.js";
import { bytes, number, sentence } from "../logic/format.js";
import { latencyCard } from "../parts/latency.js";
import { membersCard } from "../parts/members.js";
import {
  ago,
  card,
  empty,
  heading,
  loaded,
  meter,
  notice,
  snapshotLink,
  stateBar,
  STATES,
  table,
  toneOf,
  total,
} from "../parts/widgets.js";
import { rolloutCards, watchRollouts } from "./rollouts.js";

/** @param {Session} session */
export function overview(session) {
  const { cluster } = session;
  const used = cluster.used_bytes / cluster.quota_bytes;
  const usage = `${bytes(cluster.used_bytes)} of ${bytes(cluster.quota_bytes)}`;
  const store = h(
    "section.card.summary",
    { "aria-label": "Store" },
    h(
      "div.figures",
      {},
      figure("Revision", number(cluster.revision)),
      figure("Store", bytes(cluster.used_bytes), `of ${bytes(cluster.quota_bytes)}`),
    ),
    meter(used, usage, used > 0.8 ? "bad" : "active"),
  );
  const reads = mayRead(session);
  return [
    heading("Overview"),
    cluster.warnings.map((warning) => notice("warn", sentence(warning))),
    h(
      "div.split.wide-first",
      {},
      reads && h("section.card.summary", { "aria-label": "Fleet" }, loaded(watchCensus(), fleet)),
      store,
    ),
    reads && rolloutCards(session, watchRollouts().data ?? [], 3),
    membersCard(cluster),
    h("div.split", {}, latencyCard("partial", "Endpoint pushes"), latencyCard("full", "Configuration pushes")),
    reads && card("Recent changes", null, recent()),
  ];
}

/**
 * @param {Child} label
 * @param {string} value
 * @param {string} [unit]
 */
function figure(label, value, unit) {
  return h(
    "div.figure",
    {},
    h("span.muted", {}, label),
    h("span", {}, h("b", {}, value), unit && h("span.muted", {}, ` ${unit}`)),
  );
}

/** @param {Census} census */
function fleet({ all, unreachable }) {
  const states = STATES.map((state) =>
    h(
      "a",
      { href: href(["proxies"], { state }) },
      figure([h("i.dot", { "data-tone": toneOf(state) }), state], number(all[state])),
    ),
  );
  const missing = unreachable.length > 0 ? `not counting those on ${unreachable.join(", ")}` : undefined;
  return [
    h("div.figures", {}, h("a", { href: href(["proxies"]) }, figure("Proxies", number(total(all)), missing)), states),
    stateBar(all),
  ];
}

function recent() {
  /** @type {(signal: AbortSignal) => Promise<{ entries: AuditEntry[] }>} */
  const load = (signal) => get(["audit"], signal, { trail: "configuration", limit: 8 });
  /** @param {AuditEntry} entry */
  const row = ({ revision, time, action, snapshot, name, version, identity, author, message }) =>
    h(
      "tr",
      { key: revision },
      h("td.muted.tight", {}, ago(time)),
      h("td", {}, snapshot === null ? name : snapshotLink(snapshot, "history")),
      h("td.tight", {}, action, version !== null && h("span.muted", {}, ` v${version}`)),
      h("td", {}, identity ?? author),
      h("td.muted", {}, message),
    );
  return loaded(watch(["audit"], load, { every: 5000 }), ({ entries }) =>
    entries.length === 0
      ? empty("Nothing has been applied yet.")
      : table(["When", "Subject", "Action", "By", "Message"], entries.map(row)),
  );
}
