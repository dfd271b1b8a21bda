// @ts-check
// One proxy: why it has, or lacks, the current version.

/** @import { Diagnosis, Process, Sighting } from "../types.js" */
import { get } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { count, number, sentence } from "../logic/format.js";
import {
  ago,
  badge,
  card,
  facts,
  heading,
  loaded,
  notice,
  snapshotLink,
  table,
  unreachable,
} from "../parts/widgets.js";

/** @type {Record<string, "good" | "active" | "bad">} */
const TONES = { current: "good", "held-back": "active", rejected: "bad", denied: "bad", "no-snapshot": "bad" };

/** @type {Record<string, [label: string, tone: string]>} */
const STANDINGS = {
  rejected: ["rejected", "bad"],
  unanswered: ["sent, not answered", "warn"],
  unsent: ["not sent", "warn"],
  missing: ["asked for, does not exist", "warn"],
  removed: ["removed, still held", "plain"],
  unrequested: ["not asked for", "plain"],
  held: ["held", "good"],
};

/** @param {string} id */
export function proxy(id) {
  /** @type {(signal: AbortSignal) => Promise<Diagnosis>} */
  const load = (signal) => get(["proxies", id, "diagnosis"], signal);
  return [heading(id), loaded(watch(["diagnosis", id], load), diagnosis)];
}

/** @param {Diagnosis} diagnosis */
function diagnosis({ cause, verdict, processes, omitted, last_seen, denied, unreachable: silent }) {
  return [
    notice(TONES[cause] ?? "warn", h("b", {}, verdict)),
    unreachable({ unreachable: silent }),
    last_seen && sighting("Last seen", last_seen),
    denied && sighting("Refused for its certificate", denied),
    processes.map((it) => process(it, processes.length > 1)),
    omitted > 0 && h("p.muted", {}, `And ${number(omitted)} more with this id, none of them worse off.`),
  ];
}

/**
 * @param {string} title
 * @param {Sighting} sighting
 */
function sighting(title, { replica, time, selection }) {
  return card(title, [ago(time), ` on replica ${replica}`], h("p.message", {}, sentence(selection)));
}

/**
 * @param {Process} process
 * @param {boolean} isShared Other processes have the same id.
 */
function process(process, isShared) {
  const { proxy, verdict, selection, rollout, waiting_for, resources, exchanges } = process;
  const { address, snapshot, wave } = proxy;
  const errors = new Set(Object.values(proxy.types).map((it) => it.error));
  return h(
    "section.card",
    { key: `${proxy.replica} ${proxy.process}`, "aria-label": `Process at ${address}` },
    h("header", {}, h("h2", {}, `Process at ${address}`), badge(proxy.state)),
    isShared && h("p.message", {}, h("b", {}, verdict)),
    facts([
      ["Replica", [proxy.replica, ", connected ", ago(proxy.connected_ms)]],
      ["Client", `${proxy.user_agent} ${proxy.envoy_version} ${proxy.protocol}`],
      ["Snapshot", snapshot && snapshotLink(snapshot)],
      ["Current version", process.current_version],
      ["Meant for it", process.target_version],
      ["Accepted in full", snapshot && (proxy.version ?? "none")],
      ["Rollout", rollout && [snapshotLink(rollout, "rollout"), wave && `, in wave ${wave}`]],
    ]),
    h("p.message", {}, sentence(selection), waiting_for && ` Its stream is waiting for ${waiting_for}.`),
    [...errors].map((text) => text && h("p.error.message", {}, text)),
    resources.length > 0 && table(["Type", "State", "#Count", "Names"], resources.map(group)),
    exchanges.length > 0 && table(["Last sent", "Type", "#Version", "Answer"], exchanges.map(exchange)),
  );
}

/** @param {Process["resources"][number]} group */
function group({ type, state, count: size, names }) {
  const [label, tone] = STANDINGS[state] ?? [state, "plain"];
  const rest = size > names.length && h("span.muted", {}, ` and ${count(size - names.length, "other")}`);
  return h(
    "tr",
    { key: `${type} ${state}` },
    h("td", {}, type),
    h("td.tight", {}, badge(label, tone)),
    h("td.number", {}, number(size)),
    h("td.name", {}, names.join(", "), rest),
  );
}

/** @param {Process["exchanges"][number]} exchange */
function exchange({ type, version, sent, answer, answered_after_ms: ms }) {
  const tone = answer === "accepted" ? "good" : answer === "rejected" ? "bad" : "warn";
  return h(
    "tr",
    { key: type },
    h("td.muted.tight", {}, ago(sent)),
    h("td", {}, type),
    h("td.number", {}, version),
    h("td", {}, badge(answer, tone), ms !== null && h("span.muted", {}, ` after ${number(ms)} ms`)),
  );
}
