// @ts-check
// The page to keep open: the fleet, the members, push latency, and what is changing.

/** @import { Child } from "../core/dom.js" */
/** @import { Session } from "../core/session.js" */
/** @import { AuditEntry, ProxyCounts } from "../types.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { href } from "../core/route.js";
import { mayRead, watchProxyCounts } from "../core/session.js";
import { bytes, number, sentence } from "../logic/format.js";
import { latencyCard } from "../parts/latency.js";
import { membersCard } from "../parts/members.js";
import {
  ago,
  card,
  empty,
  totalLabel,
  heading,
  loaded,
  meter,
  notice,
  snapshotLink,
  stateBar,
  STATES,
  table,
  toneOf,
  unreachable,
} from "../parts/widgets.js";
import { rolloutCards, watchRollouts } from "./rollouts.js";

const RECENT = 8;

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
  const rollouts = reads ? watchRollouts() : undefined;
  return [
    heading("Overview"),
    cluster.warnings.map((warning) => notice("warn", sentence(warning))),
    h(
      "div.split.wide-first",
      {},
      reads && h("section.card.summary", { "aria-label": "Fleet" }, loaded(watchProxyCounts(), fleet)),
      store,
    ),
    rollouts?.error && notice("bad", `Rollouts are not known: ${rollouts.error.message}`),
    rolloutCards(session, rollouts?.data ?? [], 3),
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

/** @param {ProxyCounts} proxyCounts */
function fleet(proxyCounts) {
  const { all } = proxyCounts;
  const states = STATES.map((state) =>
    h(
      "a",
      { href: href(["proxies"], { state }) },
      figure([h("i.dot", { "data-tone": toneOf(state) }), state], number(all[state])),
    ),
  );
  const unknown = all.unknown > 0 && figure([h("i.dot", { "data-tone": "plain" }), "unknown"], number(all.unknown));
  return [
    h(
      "div.figures",
      {},
      h("a", { href: href(["proxies"]) }, figure("Proxies", totalLabel(all, proxyCounts))),
      states,
      unknown,
    ),
    stateBar(all),
    unreachable(proxyCounts),
  ];
}

function recent() {
  /** @type {(signal: AbortSignal) => Promise<AuditEntry[]>} */
  const load = async (signal) => {
    const trails = [{ trail: "configuration" }, { trail: "administration", action: "freeze" }];
    const pages = await Promise.all(trails.map((it) => get(["audit"], signal, { ...it, limit: RECENT })));
    const entries = pages.flatMap((it) => it.entries);
    return entries.sort((a, b) => b.revision - a.revision).slice(0, RECENT);
  };
  /** @param {AuditEntry} entry */
  const row = ({ revision, time, action, snapshot, name, version, identity, author, message }) =>
    h(
      "tr",
      { key: revision },
      h("td.muted.tight", {}, ago(time)),
      h(
        "td",
        {},
        snapshot === null
          ? (name ?? (action.startsWith("freeze") && "All configuration"))
          : snapshotLink(snapshot, "history"),
      ),
      h("td.tight", {}, action, version !== null && h("span.muted", {}, ` v${version}`)),
      h("td", {}, identity ?? author),
      h("td.muted", {}, message),
    );
  return loaded(watch(["audit"], load, { stored: true }), (entries) =>
    entries.length === 0
      ? empty("Nothing has been applied yet.")
      : table(["When", "Subject", "Action", "By", "Message"], entries.map(row)),
  );
}
