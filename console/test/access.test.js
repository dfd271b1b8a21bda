// @ts-check
// Tokens, what each may see and do, and the freeze.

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
import { Cluster } from "./support/cluster.js";
import { connectFleet } from "./support/fleet.js";
import { cluster } from "./support/resources.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }, { tokens: true }), launch()]);
after(() => browser.close());

for (const name of ["shop", "bank"]) {
  await replicas.apply(name, [cluster("one")]);
  await replicas.apply(name, [cluster("two")]);
  after(connectFleet(replicas, [{ id: `${name}-1`, cluster: name }]));
}

/**
 * @param {import("playwright-core").Page} page
 * @param {string} secret
 */
async function signIn(page, secret) {
  await page.locator("input:focus").waitFor();
  await page.keyboard.insertText(secret);
  await page.keyboard.press("Enter");
}

/**
 * @param {import("node:test").TestContext} t
 * @param {{ name: string, role: string, prefixes?: string[], namespaces?: string[] }} grant
 */
async function openAs(t, grant, hash = "") {
  const { token } = await replicas.call("POST", "tokens", grant);
  const page = await open(t, browser, `${replicas.url}/${hash}`);
  await signIn(page, token);
  await page.getByRole("button", { name: "Sign out" }).waitFor();
  return page;
}

test("a token is asked for, kept for the tab alone, and dropped when it is revoked", async (t) => {
  const { token } = await replicas.call("POST", "tokens", { name: "ada", role: "read" });
  const page = await open(t, browser, `${replicas.url}/#/snapshots`);
  const main = page.getByRole("main");
  /** @type {string[]} */
  const addresses = [];
  page.on("request", (request) => addresses.push(request.url()));
  await signIn(page, "wrong");
  await shows(main, "Not signed in: the token is not known here");
  await assertAccessible(page);
  await signIn(page, ` ${token} `);
  await shows(main, /bank .* shop/);
  await page.reload();
  await shows(page.getByRole("banner"), "ada (read)");
  const elsewhere = [addresses, page.url(), await page.content(), await page.context().storageState()];
  assert.ok(!JSON.stringify(elsewhere).includes(token));

  await replicas.call("DELETE", "tokens/ada");
  await shows(main, /^Chancery This cluster needs a token.* Not signed in/);
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a limited token sees its own snapshots and proxies, and signing out leaves nothing behind", async (t) => {
  const page = await openAs(t, { name: "team", role: "read", prefixes: ["shop"] });
  const main = page.getByRole("main");
  for (const [keys, text] of Object.entries({
    go: /Proxies 1 .* shop snapshot.put/,
    gs: /shop 2 1 1/,
    gp: /shop-1/,
    gr: /No rollout yet/,
  })) {
    await page.keyboard.type(keys);
    await shows(main, text);
    assert.doesNotMatch(await page.content(), /bank|role="alert"/);
  }
  await page.goto(`${replicas.url}/#/snapshots/bank`);
  await shows(main, 'does not cover "bank"');
  await page.goto(`${replicas.url}/#/snapshots/shop/history?to=1`);
  for (const name of ["Roll back to v1", "Freeze"]) assert.ok(await page.getByRole("button", { name }).isDisabled());

  await press(page.getByRole("button", { name: "Sign out" }));
  await shows(main, /^Chancery This cluster needs a token/);
  assert.equal(await page.evaluate(() => sessionStorage.length), 0);
});

test("a token for a namespace sees its own manifests, and cannot freeze even as an admin", async (t) => {
  for (const namespace of ["shop", "bank"]) {
    const service = {
      apiVersion: "v1",
      kind: "Service",
      metadata: { name: "web", namespace },
      spec: { ports: [{ port: 80 }] },
    };
    await replicas.call("POST", "manifests", service);
  }
  const page = await openAs(t, { name: "owner", role: "admin", namespaces: ["shop"] }, "#/manifests");
  await shows(page.getByRole("table"), /Conditions web Service shop ?$/);
  await shows(page.getByRole("banner"), "owner (admin on namespace shop)");
  assert.ok(await page.getByRole("button", { name: "Freeze" }).isDisabled());
});

test("a token for endpoints gets the members and no error", async (t) => {
  const page = await openAs(t, { name: "registrar", role: "endpoints" });
  await shows(page.getByRole("main"), /^Overview .*Members .* Endpoint pushes/);
  await shows(page.getByRole("navigation"), /^Overview$/);
  assert.equal(await page.getByRole("alert").count(), 0);
});

test("an admin freezes, rolls back and lifts the freeze that was shown, and a reader sees that", async (t) => {
  const page = await openAs(t, { name: "oncall", role: "admin" }, "#/snapshots/bank/history?to=1");
  await confirm(page, "Freeze", "Incident in eu");
  await shows(page.getByRole("main"), /Configuration is frozen by oncall, \w+ ago: Incident in eu/);
  assert.ok(await hasFocus(page.getByRole("button", { name: "Lift freeze" })));
  await assert.rejects(replicas.apply("bank", [cluster("three")]), /409.*Incident in eu/);

  await confirm(page, "Roll back to v1");
  await shows(page.getByRole("main"), /version 3, \w+ ago by oncall/);
  await shows(await propose(page, "Lift freeze"), /It was set by oncall, \w+ ago: Incident in eu/);
  await assertAccessible(page);
  await replicas.call("DELETE", "freeze");
  await replicas.call("PUT", "freeze?message=Incident%20in%20us");
  await assertOutdated(page, "the freeze is at revision");
  await assert.rejects(replicas.apply("bank", [cluster("three")]), /409.*Incident in us/);

  await shows(page.getByRole("main"), "Incident in us");
  await confirm(page, "Lift freeze", "All is well");
  await page.getByText("Configuration is frozen", { exact: true }).waitFor({ state: "detached" });
  await replicas.apply("bank", [cluster("three")]);

  const watching = await openAs(t, { name: "wall", role: "read" });
  await shows(
    watching.getByRole("table"),
    /snapshot.put v4 .* All configuration freeze.lift oncall All is well .* freeze.set root Incident in us .* snapshot.rollback/,
  );
});
