// @ts-check
// One rollout: its waves as they move, and why it waits or has ended.

/** @import { Child } from "../core/dom.js" */
/** @import { Session } from "../core/session.js" */
/** @import { Rollout, Wave } from "../types.js" */
import { find } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { href } from "../core/route.js";
import { count, number, sentence, span } from "../logic/format.js";
import { rolloutButtons } from "./actions.js";
import { ago, badge, meter, notice, snapshotLink, toneOf } from "./widgets.js";

/** @param {string | null | undefined} state */
export function isUnderWay(state) {
  return state === "running" || state === "paused";
}

/** @param {string} name */
export function watchRollout(name) {
  /** @type {(signal: AbortSignal) => Promise<Rollout | null>} */
  const load = (signal) => find(["snapshots", name, "rollout"], signal);
  return watch(["rollout", name], load, { every: 1000 });
}

/**
 * @param {Session} session
 * @param {Rollout} rollout
 * @param {Child} [afterwards] What can be done once it has ended.
 */
export function rolloutCard(session, rollout, afterwards) {
  const { name, state, version, last_good_version: good, author, started, ended, policy } = rollout;
  const versions = href(["snapshots", name, "history"], { from: good, to: version });
  return h(
    "section.card.rollout",
    { key: name, "aria-label": `Rollout of ${name}` },
    h(
      "header",
      {},
      h("h2", {}, snapshotLink(name, "rollout")),
      badge(state),
      h("a", { href: versions }, `v${good} → v${version}`),
      h(
        "span.muted",
        {},
        "started ",
        ago(started),
        author && ` by ${author}`,
        ended && [", ended ", ago(ended)],
        ` · bake ${policy.bake}`,
      ),
      h("div.aside", {}, isUnderWay(state) ? rolloutButtons(session, rollout) : afterwards),
    ),
    h(
      "ol.waves",
      {},
      rollout.waves.map((it, index) => wave(session, rollout, it, index + 1)),
    ),
    rollout.waiting_for && h("p.muted.footnote", {}, sentence(`waiting for ${rollout.waiting_for}`)),
    rollout.reason && verdict(rollout),
  );
}

/**
 * @param {Session} session
 * @param {Rollout} rollout
 * @param {Wave} wave
 * @param {number} position
 */
function wave({ cluster }, rollout, { wave: size, state, proxies, accepted, traffic, sample }, position) {
  const remaining = position === rollout.wave && state === "baking" ? rollout.bake_remaining_ms : null;
  const label = /^\d+$/.test(size) ? count(Number(size), "proxy") : size.replace(/^region:/, "region ");
  const isUnknown = state === "delivering" && accepted === null;
  const shown = isUnknown ? "open" : state === "waiting" && !isUnderWay(rollout.state) ? "not reached" : state;
  const all = count(proxies ?? 0, "proxy");
  // The others may have told a replica that does not answer.
  const isPartial = state === "delivering" && cluster.members.some((it) => it.streams === null);
  const counted =
    accepted === null ? all : `${number(accepted)} of ${all} ${isPartial ? "known to have " : ""}accepted`;
  const progress = proxies === null ? "Not opened" : isUnknown ? `${all}, acceptance unknown` : counted;
  const share = state === "passed" || state === "failed" ? 1 : (accepted ?? 0) / (proxies || 1);
  return h(
    "li.wave",
    { "data-tone": toneOf(state) },
    h("div.row", {}, h("span.muted", {}, `Wave ${position}`), h("b.name", {}, label), badge(shown)),
    meter(share, progress, toneOf(state)),
    h(
      "div.row",
      {},
      h("span", { title: sample.join("\n") }, progress),
      remaining !== null && h("b", {}, `${span(remaining + 999)} left`),
    ),
    traffic &&
      h(
        "div.muted",
        {},
        `Recent requests: ${number(traffic.successes)} succeeded, `,
        h(traffic.errors > 0 ? "b.failing" : "span", {}, `${number(traffic.errors)} failed`),
      ),
  );
}

/** @param {Rollout} rollout */
function verdict({ state, reason, proxy, error, undo_version: undo, last_good_version: good }) {
  return notice(
    state === "reverted" ? "bad" : "plain",
    h("p", {}, h("b", {}, sentence(reason ?? state)), undo !== null && ` Version ${undo} restores version ${good}.`),
    proxy && h("p", {}, "Proxy ", h("a.name", { href: href(["proxies"], { q: proxy, open: proxy }) }, proxy)),
    error && h("p.error", {}, error),
  );
}
