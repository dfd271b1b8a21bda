// @ts-check
// Asks for a token.

import { token } from "../core/api.js";
import { h } from "../core/dom.js";
import { redraw } from "../core/live.js";
import { useToken } from "../core/session.js";
import { notice } from "../parts/widgets.js";

let signInError = "";

/** @param {string} refusal What the API said of the last request. */
export function login(refusal) {
  if (token.get() !== null) {
    signInError = refusal;
    token.set(null);
  }
  /** @param {SubmitEvent & { target: HTMLFormElement }} event */
  const onsubmit = (event) => {
    event.preventDefault();
    const secret = event.target.querySelector("input")?.value.trim() ?? "";
    signInError = /^[!-~]{1,1024}$/.test(secret) ? "" : "a token is one word of ASCII characters";
    if (signInError) redraw();
    else useToken(secret);
  };
  return h(
    "form.card.stack",
    { onsubmit },
    h("h1.brand", {}, h("img", { src: "console/icon.svg", alt: "" }), "Chancery"),
    h(
      "p.muted",
      {},
      "This cluster needs a token. ",
      h("code", {}, "chancery token create NAME --role read"),
      " makes one.",
    ),
    // Without a name, the field can never end up in an address.
    h("label", {}, "Token", h("input", { type: "password", autocomplete: "off", required: true, autofocus: true })),
    signInError && notice("bad", `Not signed in: ${signInError}.`),
    h("button.button.solid", { type: "submit", "data-tone": "active" }, "Sign in"),
    h("p.muted", {}, "It is kept in this tab until you sign out or close it."),
  );
}
