// @ts-check
// Times the proxies page over three replicas with many real streams. Nothing is asserted: docs/console.md has figures.

import assert from "node:assert/strict";
import { launch } from "./support/browser.js";
import { Cluster, eventually } from "./support/cluster.js";
import { connectFleet } from "./support/fleet.js";
import { cluster } from "./support/resources.js";

const [SIZE, ROUNDS, SNAPSHOTS, BATCH] = [Number(process.argv[2] ?? 15_000), 15, 20, 1500];
assert.ok(SIZE >= 1000, "the number of proxies must be 1000 or more");

const replicas = await Cluster.start({ a: "eu", b: "us", c: "ap" });
for (let n = 0; n < SNAPSHOTS; n++) await replicas.apply(`app${n}`, [cluster("backend")]);
const nodes = Array.from({ length: SIZE }, (_, n) => ({
  id: `proxy-${100_000 + n}`,
  cluster: `app${n % SNAPSHOTS}`,
  region: `region${n % 3}`,
  reject: n % 100 === 99 ? "this proxy rejects everything" : undefined,
  services: ["backend"],
}));
for (let from = 0; from < SIZE; from += BATCH) {
  connectFleet(replicas, nodes.slice(from, from + BATCH));
  await eventually(async () => {
    const { all } = await replicas.call("GET", "proxies/counts");
    assert.equal(all.synced + all.rejected, Math.min(SIZE, from + BATCH));
  });
}

const browser = await launch();
const page = await browser.newPage();
/** @type {Record<string, number[]>} */
const times = {};
/** @type {(what: string, act: () => Promise<unknown>, first: number) => Promise<void>} */
const time = async (what, act, first) => {
  const began = performance.now();
  await act();
  await page.waitForFunction((id) => document.querySelector(".disclosure")?.textContent === id, nodes[first]?.id);
  (times[what] ??= []).push(performance.now() - began);
};
for (let round = 1; round <= ROUNDS; round++) {
  await page.goto("about:blank");
  await time("Open the page", () => page.goto(`${replicas.url}/#/proxies`), 0);
  await time("Next page", () => page.locator(".pager button:last-child").dispatchEvent("click"), 100);
  await time("Only rejected", () => page.locator(".chip:nth-child(4)").dispatchEvent("click"), 99);
  await time(
    "Search",
    () => page.locator(".search").fill(String(100_000 + SIZE - 1 - (SIZE % 100))),
    SIZE - 1 - (SIZE % 100),
  );
}
console.log(`${SIZE} proxies, ${ROUNDS} rounds, from the action until its rows are on the page`);
for (const [what, all] of Object.entries(times)) {
  const [median, worst] = [ROUNDS >> 1, -1].map((at) =>
    all
      .sort((a, b) => a - b)
      .at(at)
      ?.toFixed(),
  );
  console.log(`${what.padEnd(14)} median ${median} ms, worst ${worst} ms`);
}
await browser.close();
process.exit();
