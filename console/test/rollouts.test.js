// @ts-check
// A rollout's waves as they move, and steering it by keyboard.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import {
  assertAccessible,
  assertOutdated,
  confirm,
  hasFocus,
  launch,
  open,
  press,
  propose,
  shows,
} from "./support/browser.js";
import { Cluster, eventually, freePort } from "./support/cluster.js";
import { connectFleet } from "./support/fleet.js";
import { cluster, clusterWithoutItsFile, tcpListener } from "./support/resources.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }), launch()]);
after(() => browser.close());

/**
 * Gives eight proxies a first version, and starts to roll out a second, whose waves bake for longer than any test.
 * @param {string} name
 */
async function startRollout(name) {
  await replicas.apply(name, [cluster("app")]);
  connectFleet(
    replicas,
    Array.from({ length: 8 }, (_, n) => ({ id: `${name}-${n}`, cluster: name })),
  );
  await holding(name, { 1: 8 });
  await replicas.apply(name, [cluster("app", { connect_timeout: "2s" })], { rollout: "1,50%,100%", bake: "10m" });
}

/**
 * Waits until the proxies hold these versions.
 * @param {string} name
 * @param {Record<number, number>} expected
 */
function holding(name, expected) {
  return eventually(async () => {
    const { versions } = await replicas.call("GET", `proxies/counts?snapshot=${name}`);
    assert.deepEqual(
      Object.fromEntries(Object.entries(versions).map(([version, it]) => [version, it.synced])),
      expected,
    );
  });
}

test("a rollout is paused, resumed, widened and aborted from the overview", async (t) => {
  await startRollout("web");
  const page = await open(t, browser, replicas.url);
  const card = page.getByRole("region", { name: "Rollout of web" });
  const wave = (/** @type {number} */ n) => card.getByRole("listitem").nth(n - 1);
  await shows(wave(1), /baking 1 of 1 proxy accepted \d+m left/);
  await shows(wave(2), "50% waiting");

  await confirm(page, "Pause", "Looking into it");
  await shows(card, /web paused .* Waiting for /);
  assert.ok(await hasFocus(page.getByRole("button", { name: "Resume" })));
  await propose(page, "Resume");
  for (const verb of ["resume", "pause"]) await replicas.call("POST", `snapshots/web/rollout/${verb}`);
  await assertOutdated(page, 'a rollout of snapshot "web"');
  assert.equal((await replicas.call("GET", "snapshots/web/rollout")).state, "paused");
  await page.reload();
  await confirm(page, "Resume");
  await shows(card, "web running");
  await confirm(page, "Next wave");
  await shows(wave(2), "3 of 3 proxies accepted");
  await holding("web", { 1: 4, 2: 4 });
  await assertAccessible(page);

  await replicas.call("PUT", "freeze");
  t.after(() => replicas.call("DELETE", "freeze"));
  await page.getByRole("button", { name: "Promote", disabled: true }).waitFor();
  await confirm(page, "Abort", "Latency is up");
  await card.waitFor({ state: "detached" });
  await page.keyboard.type("gr");
  await shows(page.getByRole("table").filter({ hasText: "Wave" }), /web aborted v1 → v2 2 of 3 .*Latency is up/);
  await holding("web", { 3: 8 });
});

test("a wave that opens while the dialog is open is not passed, and an abort still goes through", async (t) => {
  await startRollout("pay");
  await holding("pay", { 1: 7, 2: 1 });
  const page = await open(t, browser, `${replicas.url}/#/snapshots/pay`);
  await shows(
    page.getByRole("region", { name: "Map" }),
    /^Map of version 2 the newest · version 1 is on 7 proxies .* Proxies outside its open waves get version 1/,
  );
  await press(page.getByRole("link", { name: "version 1 is on 7 proxies" }));
  await shows(page.getByRole("region", { name: "Map" }), "Map of version 1 not the newest, which is 2");

  await press(page.getByRole("link", { name: "Rollout", exact: true }));
  const passWave = () => replicas.call("POST", "snapshots/pay/rollout/promote?next=true");
  await shows(await propose(page, "Next wave"), "Wave 1 passes without a verdict, and wave 2 (50%) opens.");
  await passWave();
  await holding("pay", { 1: 4, 2: 4 });
  await assertOutdated(page, 'a rollout of snapshot "pay"');
  const { wave, waves } = await replicas.call("GET", "snapshots/pay/rollout");
  assert.deepEqual([wave, waves[1].state === "skipped"], [2, false]);

  await propose(page, "Abort");
  await passWave();
  await holding("pay", { 2: 8 });
  await page.keyboard.press("Enter");
  await holding("pay", { 3: 8 });
});

test("a rollout is promoted, and then rolled back", async (t) => {
  await startRollout("api");
  await holding("api", { 1: 7, 2: 1 });
  const page = await open(t, browser, `${replicas.url}/#/snapshots/api/rollout`);
  await confirm(page, "Promote");
  await shows(page.getByRole("region", { name: "Rollout of api" }), "api completed");
  await shows(page.getByRole("listitem").first(), /^Wave 1 1 proxy skipped 1 proxy$/);
  await holding("api", { 2: 8 });
  await confirm(page, "Roll back to v1");
  await holding("api", { 3: 8 });
});

test("the history offers the last good version to go back to, and not one that was undone", async (t) => {
  await startRollout("db");
  await replicas.apply("db", [cluster("app", { connect_timeout: "3s" })], { rollout: "none" });
  const page = await open(t, browser, `${replicas.url}/#/snapshots/db/history`);
  await page.getByRole("button", { name: "Roll back to v1" }).waitFor();

  await replicas.apply("db", [cluster("app", { connect_timeout: "4s" })], { rollout: "1", bake: "10m" });
  await replicas.call("POST", "snapshots/db/rollout/abort");
  await shows(page.getByRole("region", { name: "Differences" }), "Undo version 4");
  await page.getByRole("button", { name: /^Roll back/ }).waitFor({ state: "detached" });
  await press(page.getByRole("link", { name: /^v4/ }));
  await shows(await propose(page, "Roll back to v4"), "The rollout of version 4 was undone.");
});

test("a rollout that Envoy rejects shows why it was undone, as text", async (t) => {
  const good = [tcpListener("in", await freePort(), "app"), cluster("app")];
  await replicas.apply("edge", good);
  await replicas.envoy("<b>canary</b>", "edge");
  const page = await open(t, browser, `${replicas.url}/#/snapshots/edge/rollout`);
  const main = page.getByRole("main");
  await shows(main, "This snapshot has had no rollout");

  await replicas.apply("edge", [...good, clusterWithoutItsFile("pay", "/<i>no</i>")], {
    rollout: "1,100%",
    bake: "10m",
  });
  await shows(main, /edge reverted .* Wave 1 1 proxy failed .* 100% not reached/);
  await shows(page.getByRole("alert"), /Version 3 restores version 1\. .*Invalid path: \/<i>no<\/i>/);
  await assertAccessible(page);
  await press(page.getByRole("link", { name: "<b>canary</b>" }));
  await shows(main, "<b>canary</b> synced edge 3");
  await page.keyboard.type("go");
  await shows(page.getByRole("region", { name: "Rollout of edge" }), "edge reverted");
});
