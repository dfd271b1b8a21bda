// @ts-check
// Layers, editing, a proxy's diagnosis, and pages that follow the stream of changes.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { assertAccessible, confirm, launch, open, propose, shows } from "./support/browser.js";
import { Cluster, eventually } from "./support/cluster.js";
import { connectFleet } from "./support/fleet.js";
import { cluster } from "./support/resources.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }), launch()]);
after(() => browser.close());

/** @type {(name: string, body: object, query?: string) => Promise<any>} */
const put = (name, body, query = "") => replicas.call("PUT", `snapshots/${name}?${query}`, body);

/**
 * Writes the layer `NAME`, with a user that inherits its cluster and one that patches it.
 * @param {string} name
 */
async function family(name) {
  await put(name, { layer: true, resources: [cluster("app"), cluster("auth")] });
  await put(`${name}-plain`, { layers: [name], resources: [cluster("own")] });
  const patches = [{ target: { type: "cluster", name: "app" }, merge: { connect_timeout: "7s" } }];
  await put(`${name}-patched`, { layers: [name], patches }, "file=1:regions/eu.yaml");
}

test("a layer shows its users, and a composed snapshot where its resources come from", async (t) => {
  await family("base");
  const page = await open(t, browser, `${replicas.url}/#/snapshots`);
  await shows(page.getByRole("row", { name: /^base layer/ }), "base layer");
  await page.goto(`${replicas.url}/#/snapshots/base/layers`);
  await shows(page.getByRole("main"), /Used by 2 snapshots .* base-patched 1 base base-plain 1 base/);
  await page.getByRole("link", { name: "base-patched" }).click();
  await shows(page.getByRole("main"), /connect_timeout: "?7s.* cluster app base base-patched cluster auth base/);
  await assertAccessible(page);
  await page.getByRole("link", { name: "Map" }).click();
  await shows(page.getByRole("group", { name: "Clusters" }), /app.*auth/);
});

test("an edit keeps a snapshot's layers, and that of a layer names what it changes or breaks", async (t) => {
  await family("core");
  const page = await open(t, browser, `${replicas.url}/#/snapshots/core-plain/edit`);
  /** @type {(name: string, from: string, to: string) => Promise<void>} */
  const replace = async (name, from, to) => {
    const field = page.getByRole("textbox", { name: `YAML of ${name}`, exact: true });
    await field.fill((await field.inputValue()).replace(from, to));
  };
  await replace("core-plain", "name: own", "name: mine");
  await confirm(page, "Review");
  await shows(page.getByRole("main"), "Version 2, as it was written");
  const { layers, resources } = await replicas.call("GET", "snapshots/core-plain");
  assert.deepEqual([layers, resources.map((/** @type {any} */ it) => it.name)], [["core"], ["mine"]]);

  await page.goto(`${replicas.url}/#/snapshots/core/edit`);
  await replace("core", "name: app", "name: renamed");
  await page.getByRole("button", { name: "Review" }).click();
  await shows(page.getByRole("alert"), /regions\/eu\.yaml:1/);
  await assertAccessible(page);
  await page.getByRole("button", { name: "Discard" }).click();
  await replace("core", "connect_timeout: 1s", "connect_timeout: 2s");
  await shows(await propose(page, "Review"), "It changes 1 of the 2 snapshots using it: core-plain");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("main"), "Version 2, as it was written");
});

test("a layer's rollout explains a proxy's version, and is steered from a snapshot's page", async (t) => {
  await family("edge");
  const ids = ["p0", "p1"];
  const disconnect = connectFleet(
    replicas,
    ids.map((id) => ({ id, cluster: "edge-plain" })),
  );
  t.after(disconnect);
  await eventually(async () => assert.equal((await replicas.call("GET", "proxies/counts")).all.synced, 2));
  const resources = [cluster("app"), cluster("auth", { connect_timeout: "2s" })];
  await put("edge", { layer: true, resources }, "rollout=1,100%25&bake=10m");
  const held = await eventually(async () => {
    const { proxies } = await replicas.call("GET", "proxies");
    const outside = proxies.filter((/** @type {any} */ it) => !it.wave);
    assert.equal(outside.length, 1);
    return outside[0].id;
  });

  const page = await open(t, browser, `${replicas.url}/#/proxies?open=${held}`);
  await page.getByRole("link", { name: "Diagnosis" }).click();
  await shows(page.getByRole("main"), /held back on version 1, because the running rollout of layer "edge"/);
  await shows(page.getByRole("main"), "cluster not sent 1 auth cluster held 2 app, own");
  await assertAccessible(page);
  await page.goto(`${replicas.url}/#/snapshots/edge-plain/rollout`);
  await shows(page.getByRole("main"), "This is the rollout of its layer edge");
  await confirm(page, "Abort");
  assert.equal((await replicas.call("GET", "snapshots/edge/rollout")).state, "aborted");
});

test("a list is loaded again after a change, and not in between", async (t) => {
  const page = await open(t, browser, `${replicas.url}/#/snapshots`);
  let loads = 0;
  page.on("request", (it) => (loads += Number(it.url().includes("/v1/snapshots"))));
  const poll = () => page.waitForResponse((it) => it.url().includes("/v1/proxies/counts"));
  await eventually(async () => {
    await poll();
    const before = loads;
    await poll().then(poll);
    assert.equal(loads, before);
  });
  await replicas.apply("fresh", [cluster("app")]);
  await shows(page.getByRole("main"), "fresh");
});
