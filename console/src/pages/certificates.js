// @ts-check
// Live secrets and the certificates within versions, with the first to expire on top.

/** @import { SecretSummary } from "../types.js" */
import { list } from "../core/api.js";
import { h } from "../core/dom.js";
import { watch } from "../core/live.js";
import { current } from "../core/route.js";
import { matcher, number, span } from "../logic/format.js";
import { badge, empty, heading, loaded, paged, searchBox, snapshotLink, table } from "../parts/widgets.js";

/** As in the alert. */
const SOON_MS = 14 * 86_400_000;
const EVERY_MS = 5000;
const MAX_USERS = 3;

/** @param {SecretSummary} secret */
const end = ({ expires }) => (expires ? Date.parse(expires) : Number.MAX_SAFE_INTEGER);

export function certificates() {
  /** @type {(signal: AbortSignal) => Promise<SecretSummary[]>} */
  const load = async (signal) => (await list(["secrets"], "secrets", signal)).sort((a, b) => end(a) - end(b));
  /** @param {SecretSummary[]} all */
  const view = (all) => {
    if (all.length === 0)
      return empty("No certificate or live secret yet. ", h("code", {}, "chancery secrets set"), " writes one.");
    const finds = matcher(current().query.q);
    const [shown, pages] = paged(all.filter((it) => finds(it.name, it.subject ?? "", ...it.used_by)));
    const columns = ["Name", "Stored", "Type", "Subject", "Expires", "Used by"];
    return h(
      "section.card",
      {},
      h("div.toolbar", {}, searchBox("Search certificates"), pages),
      shown.length === 0 ? empty("Nothing matches.") : table(columns, shown.map(row)),
    );
  };
  return [heading("Certificates and secrets"), loaded(watch(["secrets"], load, { every: EVERY_MS }), view)];
}

/** @param {SecretSummary} secret */
function place(secret) {
  if (secret.source === "version") return `In a version's ${secret.resource}`;
  if (secret.source === "snapshot") return `Live, of ${secret.snapshot}`;
  return secret.for.length > 0 ? `Live, shared for ${secret.for.join(", ")}` : "Live, shared";
}

/** @param {SecretSummary} secret */
function expiry(secret) {
  const left = end(secret) - Date.now();
  if (left < 0) return badge(`expired ${span(-left)} ago`, "bad");
  return left < SOON_MS ? badge(`in ${span(left)}`, "warn") : `in ${span(left)}`;
}

/** @param {SecretSummary} secret */
function row(secret) {
  const { name, type, field, subject, expires, users } = secret;
  const named = secret.used_by.slice(0, MAX_USERS).map((user, index) => [index > 0 && ", ", snapshotLink(user)]);
  return h(
    "tr",
    {},
    h("td", {}, name),
    h("td.muted", { title: field }, place(secret)),
    h("td.muted", {}, type),
    h("td", {}, subject),
    h("td.tight", { title: expires }, expires && expiry(secret)),
    h("td", {}, users === 0 ? "–" : named, users > MAX_USERS && ` and ${number(users - MAX_USERS)} more`),
  );
}
