// @ts-check
// Follows the stream of changes, so that what is stored is loaded again only when the store has moved on.

import { requestHeaders } from "./api.js";
import { storeIsAt, watch } from "./live.js";

/** Three keep-alives. */
const MAX_SILENCE_MS = 9000;

export function followChanges() {
  watch(["changes"], follow);
}

/**
 * Ends with the stream. `EventSource` would not do: it cannot send a token.
 * @param {AbortSignal} signal
 */
async function follow(signal) {
  // A browser has six connections to a replica for all its tabs.
  if (document.hidden) return;
  const silence = new AbortController();
  const expectMore = () => setTimeout(() => silence.abort(), MAX_SILENCE_MS);
  let timer = expectMore();
  try {
    const options = { headers: requestHeaders(), signal: AbortSignal.any([signal, silence.signal]) };
    const { ok, body } = await fetch("v1/watch", { ...options, redirect: "error" });
    if (!ok || !body) return;
    const reader = body.pipeThrough(new TextDecoderStream()).getReader();
    for (let rest = "", read; !(read = await reader.read()).done;) {
      clearTimeout(timer);
      timer = expectMore();
      const lines = (rest + read.value).split("\n");
      rest = lines.pop() ?? "";
      // A keep-alive's id also tells of what has no event, such as the mark on a rejected version.
      const id = lines.filter((line) => line.startsWith("id:")).pop();
      if (id) storeIsAt(id);
    }
  } finally {
    clearTimeout(timer);
    storeIsAt(null);
  }
}
