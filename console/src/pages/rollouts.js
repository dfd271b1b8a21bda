// @ts-check
// The latest rollout of every snapshot.

/** @import { Session } from "../core/session.js" */
/** @import { Rollout } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { href } from "../core/route.js";
import { number, sentence } from "../logic/format.js";
import { isUnderWay, rolloutCard, watchRollout } from "../parts/waves.js";
import { ago, badge, card, empty, heading, loaded, paged, snapshotLink, table } from "../parts/widgets.js";

/** Each costs a request a second. */
const MAX_FOLLOWED = 5;
const SHOW_REVERTED_MS = 900_000;

/**
 * A reverted rollout stays in view for a while, so that someone who looked away still sees it.
 * @param {Rollout} rollout
 */
function isWorthShowing({ state, ended }) {
  return isUnderWay(state) || (state === "reverted" && Date.now() - Date.parse(ended ?? "") < SHOW_REVERTED_MS);
}

export function watchRollouts() {
  /** @type {(signal: AbortSignal) => Promise<Rollout[]>} */
  const load = async (signal) =>
    (await list(["rollouts"], "rollouts", signal)).sort(
      (a, b) => Number(isUnderWay(b.state)) - Number(isUnderWay(a.state)) || b.started.localeCompare(a.started),
    );
  return watch(["rollouts"], load, { stored: true });
}

/**
 * @param {Session} session
 * @param {Rollout[]} rollouts
 * @param {number} most
 */
export function rolloutCards(session, rollouts, most) {
  const open = rollouts.filter(isWorthShowing);
  // The list has what is stored; only a rollout's own route has its live figures.
  const cards = open
    .slice(0, most)
    .map((it) => rolloutCard(session, (isUnderWay(it.state) && watchRollout(it.name).data) || it));
  return [cards, open.length > most && h("a", { href: href(["rollouts"]) }, `${number(open.length - most)} more`)];
}

/** @param {Session} session */
export function rollouts(session) {
  /** @param {Rollout[]} all */
  const view = (all) => {
    if (all.length === 0)
      return empty("No rollout yet. ", h("code", {}, "chancery apply --rollout 1,25%,100%"), " starts one.");
    const [shown, pages] = paged(all);
    const columns = ["Snapshot", "State", "Versions", "Wave", "Started", "Why"];
    return [
      rolloutCards(session, all, MAX_FOLLOWED),
      card("Latest of each snapshot", pages, table(columns, shown.map(row))),
    ];
  };
  return [heading("Rollouts"), loaded(watchRollouts(), view)];
}

/** @param {Rollout} rollout */
function row({ name, state, version, last_good_version: good, wave, waves, started, reason }) {
  return h(
    "tr",
    { key: name },
    h("td", {}, snapshotLink(name, "rollout")),
    h("td", {}, badge(state)),
    h("td.tight", {}, `v${good} → v${version}`),
    h("td.tight", {}, `${wave} of ${waves.length}`),
    h("td.muted.tight", {}, ago(started)),
    h("td.muted", {}, reason && sentence(reason)),
  );
}
