// @ts-check
// Buttons for the freeze and for rollouts. Each write is conditional on what its dialog shows.

/** @import { Session } from "../core/session.js" */
/** @import { Freeze, Rollout } from "../types.js" */
import { disabledReason } from "../core/session.js";
import { propose } from "./dialog.js";
import { ago, button } from "./widgets.js";

/** With a token, the server puts the token's name in its place. */
export const AUTHOR = { author: "console" };

/** @param {Freeze} freeze */
export function whoFroze({ author, time, message }) {
  return [author && ` by ${author}`, ", ", ago(time), message && `: ${message}`];
}

/** @param {Session} session */
export function freezeButton(session) {
  const { freeze } = session.cluster;
  const request = { path: ["freeze"], query: AUTHOR, ifMatch: freeze?.revision ?? 0 };
  const proposal = freeze
    ? {
        title: "Lift the freeze?",
        effect: ["Changes are accepted again, and rollouts go on. It was set", whoFroze(freeze)],
        write: { ...request, method: "DELETE", verb: "Lift freeze", done: "The freeze is lifted." },
      }
    : {
        title: "Freeze configuration?",
        effect:
          "Every change but endpoints and rollbacks is refused, and no rollout widens, until the freeze is lifted.",
        write: { ...request, method: "PUT", verb: "Freeze", done: "Configuration is frozen." },
      };
  return button(proposal.write.verb, () => propose(proposal), { disabledReason: disabledReason(session, "freeze") });
}

/**
 * A command that widens a rollout is conditional on its last step. One that halts it is conditional only on its
 * version, since it is still wanted if a wave opens meanwhile.
 * @param {Session} session
 * @param {Rollout} rollout One that has not ended.
 */
export function rolloutButtons(session, { name, state, version, revision, wave, waves, last_good_version: good }) {
  /** @type {(action: string, kind: "undo" | "advance", verb: string, effect: string, next?: true) => ReturnType<typeof button>} */
  const offer = (action, kind, verb, effect, next) => {
    const write = {
      verb,
      done: `${verb}: done for ${name}.`,
      dangerous: action === "abort",
      path: ["snapshots", name, "rollout", action],
      query: { ...AUTHOR, next, if_revision: kind === "advance" ? revision : null },
      ifMatch: version,
    };
    const proposal = { title: `${verb}: version ${version} of ${name}?`, effect, write };
    const tone = write.dangerous ? "bad" : undefined;
    return button(verb, () => propose(proposal), { disabledReason: disabledReason(session, kind), tone });
  };
  const position = `It is ${state} ${wave === 0 ? "before its first wave" : `in wave ${wave} of ${waves.length}`}.`;
  const passes = wave === 0 ? "No wave is open yet" : `Wave ${wave} passes without a verdict`;
  const follows = wave < waves.length ? `wave ${wave + 1} (${waves[wave]?.wave}) opens` : "the rollout completes";
  return [
    state === "paused"
      ? offer("resume", "advance", "Resume", `${position} Waves open again as they pass.`)
      : offer("pause", "undo", "Pause", "No further wave opens until it is resumed."),
    offer("promote", "advance", "Next wave", `${passes}, and ${follows}.`, true),
    offer("promote", "advance", "Promote", `${position} All proxies get this version now, without further checks.`),
    offer("abort", "undo", "Abort", `The proxies that have it return to version ${good}.`),
  ];
}
