// @ts-check
// The members, by region.

/** @import { Cluster, Member } from "../types.js" */
import { h } from "../core/dom.js";
import { href } from "../core/route.js";
import { count, number } from "../logic/format.js";
import { badge, card } from "./widgets.js";

/** @param {Cluster} cluster */
export function membersCard({ members, preferred_region, survives_region_loss }) {
  const newest = Math.max(...members.map((it) => it.applied ?? 0));
  const regions = [...new Set(members.map((it) => it.region))].sort().map((region) =>
    h(
      "div.region",
      { key: region, role: "group", "aria-label": `Region ${region}` },
      h("h3", {}, region || "No region", region === preferred_region && h("span.muted", {}, " · preferred")),
      members.filter((it) => it.region === region).map((it) => member(it, newest)),
    ),
  );
  const verdict = `${survives_region_loss ? "Survives" : "Does not survive"} losing a region`;
  return card("Members", verdict, h("div.regions", {}, regions));
}

/**
 * @param {Member} member
 * @param {number} newest The furthest log entry that any member has applied.
 */
function member({ name, role, applied, streams, peer_addr, disk_full, reachable }, newest) {
  const lag = applied === null ? "lag unknown" : `lag ${number(newest - applied)}`;
  return h(
    "div.member",
    { key: name, "data-role": role, title: peer_addr },
    h("b.name", {}, name),
    badge(role),
    disk_full && badge("disk full", "bad"),
    h(
      "span.figures",
      {},
      h("span", { title: "Log entries that it has yet to apply" }, lag),
      reachable && streams !== null && h("a", { href: href(["proxies"], { replica: name }) }, count(streams, "stream")),
    ),
  );
}
