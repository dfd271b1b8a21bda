// @ts-check
// The writes that the console can make, as buttons.

/** @import { Session } from "../core/session.js" */
/** @import { Rollout } from "../types.js" */
import { obstacle } from "../core/session.js";
import { propose } from "./dialog.js";
import { button } from "./widgets.js";

/** With a token, the server puts the token's name in its place. */
const AUTHOR = { author: "console" };

/** @param {Session} session */
export function freezeButton(session) {
  const request = { path: ["freeze"], query: AUTHOR };
  const freeze = {
    title: "Freeze configuration?",
    effect: "Every change but endpoints and rollbacks is refused, and no rollout widens, until the freeze is lifted.",
    verb: "Freeze",
    done: "Configuration is frozen.",
    method: "PUT",
  };
  const lift = {
    title: "Lift the freeze?",
    effect: "Changes are accepted again, and rollouts go on.",
    verb: "Lift freeze",
    done: "The freeze is lifted.",
    method: "DELETE",
  };
  const proposal = { ...request, ...(session.cluster.freeze ? lift : freeze) };
  return button(proposal.verb, () => propose(proposal), { obstacle: obstacle(session, "freeze") });
}

/**
 * @param {Session} session
 * @param {string} name
 * @param {{ from: number, to: number, wasUndone?: boolean }} versions
 */
export function rollbackButton(session, name, { from, to, wasUndone = false }) {
  const caution = wasUndone ? `The rollout of version ${to} was undone. ` : "";
  const proposal = {
    title: `Roll ${name} back to version ${to}?`,
    effect: `${caution}Its content becomes version ${from + 1} and goes to all proxies at once. A rollout under way ends.`,
    verb: "Roll back",
    done: `${name} is rolled back to version ${to}.`,
    dangerous: true,
    path: ["snapshots", name, "rollback"],
    query: AUTHOR,
    body: { version: to },
    ifMatch: from,
  };
  const why = name.startsWith("@") ? "It is compiled: apply the earlier manifests instead." : obstacle(session, "undo");
  return button(`Roll back to v${to}`, () => propose(proposal), { obstacle: why, tone: "bad" });
}

/**
 * @param {Session} session
 * @param {Rollout} rollout One that has not ended.
 */
export function rolloutButtons(session, { name, state, version, last_good_version: good }) {
  /** @type {(action: string, kind: "undo" | "advance", verb: string, effect: string, more?: object) => ReturnType<typeof button>} */
  const offer = (action, kind, verb, effect, more) => {
    const proposal = {
      title: `${verb}: version ${version} of ${name}?`,
      effect,
      verb,
      done: `${verb}: done for ${name}.`,
      dangerous: action === "abort",
      path: ["snapshots", name, "rollout", action],
      query: AUTHOR,
      ifMatch: version,
      ...more,
    };
    const tone = proposal.dangerous ? "bad" : undefined;
    return button(verb, () => propose(proposal), { obstacle: obstacle(session, kind), tone });
  };
  return [
    state === "paused"
      ? offer("resume", "advance", "Resume", "Waves open again as they pass.")
      : offer("pause", "undo", "Pause", "No further wave opens until it is resumed."),
    offer("promote", "advance", "Next wave", "The open wave passes without a verdict.", {
      query: { ...AUTHOR, next: true },
    }),
    offer("promote", "advance", "Promote", "All proxies get this version now, without further checks."),
    offer("abort", "undo", "Abort", `The proxies that have it return to version ${good}.`),
  ];
}
