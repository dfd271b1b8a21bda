// @ts-check
// Members, latency and proxies, over three replicas.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { assertAccessible, expectOutage, hasFocus, launch, open, press, shows } from "./support/browser.js";
import { Cluster, eventually, freePort } from "./support/cluster.js";
import { connectFleet } from "./support/fleet.js";
import { cluster, clusterWithoutItsFile, hosts, tcpListener } from "./support/resources.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu", b: "eu", c: "us" }), launch()]);
after(() => browser.close());

const edge = [tcpListener("in", await freePort(), "app"), cluster("app")];
await replicas.apply("edge", edge);
await replicas.apply("mesh", [cluster("app")]);
await replicas.envoy("envoy-1", "edge");
const mesh = Array.from({ length: 250 }, (_, n) => ({
  id: `mesh-${1000 + n}`,
  cluster: "mesh",
  region: n < 50 ? "us" : "eu",
}));
after(connectFleet(replicas, [...mesh, { id: "stray", cluster: "nothing" }]));
await eventually(async () => assert.equal((await replicas.call("GET", "proxies/counts")).all.synced, 251));

test("the overview has the members by region, the fleet, and the latency of both lanes as it happens", async (t) => {
  const page = await open(t, browser, replicas.url);
  await shows(page.getByRole("group", { name: "Region eu" }), /^eu a \w+ lag 0 \d+ streams b \w+ lag 0 \d+ streams$/);
  await shows(page.getByRole("group", { name: "Region us" }), /^us c /);
  await shows(page.locator("[data-role=leader] b"), (await replicas.call("GET", "cluster")).leader);
  await shows(page.getByRole("region", { name: "Fleet" }), "Proxies 252 Synced 251 Pending 0 Rejected 0 Waiting 1");
  await shows(page.getByRole("main"), "does not survive losing a region");

  const [partial, full] = ["Endpoint pushes", "Configuration pushes"].map((hasText) =>
    page.locator(".card", { hasText }),
  );
  assert.ok(partial && full);
  await page.waitForResponse(async (it) => it.url().includes("latency") && (await it.json()).unreachable.length === 0);
  await replicas.call("PUT", "snapshots/edge/endpoints/app?wait=30s", hosts(1));
  await replicas.apply("mesh", [cluster("app", { connect_timeout: "2s" })]);
  await shows(partial, /p50 ?[\d.]+ m?s p99 ?[\d.]+ m?s ACKs ?1 /);
  // Two thirds of these are counted by other replicas than the page's.
  await shows(full, /ACKs ?250 /);
  assert.match((await full.locator("[data-series=p99] .line").getAttribute("d")) ?? "", /^M[\d.]+ [\d.]+/);
  await assertAccessible(page);
});

test("proxies are paged, searched and filtered by keyboard, and refreshes leave the focus alone", async (t) => {
  const page = await open(t, browser, replicas.url);
  const [rows, ids] = [page.getByRole("table"), page.locator(".disclosure")];
  await page.getByRole("heading", { name: "Overview" }).waitFor();
  await page.keyboard.type("gp");
  await shows(rows, "mesh-1098");
  assert.equal(await ids.count(), 100);
  await press(page.getByRole("button", { name: "Next" }));
  await shows(ids.first(), "mesh-1099");
  await press(page.getByRole("button", { name: "Previous" }));
  await shows(ids.first(), "envoy-1");

  await page.keyboard.type("/MESH-104 us");
  await shows(page.getByRole("group", { name: "State" }), "all 10 synced 10");
  await eventually(async () => assert.equal(await ids.count(), 10));
  const focused = page.getByRole("button", { name: "mesh-1043" });
  await press(focused);
  await shows(rows, "node.cluster mesh");
  t.after(connectFleet(replicas, [{ id: "mesh-1040-new", cluster: "mesh", region: "us" }]));
  await shows(rows, "mesh-1040-new");
  assert.ok(await hasFocus(focused));

  await page.reload();
  await shows(rows, "node.cluster mesh");
  assert.equal(await page.getByRole("searchbox").inputValue(), "MESH-104 us");
});

test("Envoys that share a node id are listed, counted and opened one by one", async (t) => {
  await replicas.apply("twins", [tcpListener("in", await freePort(), "app"), cluster("app")]);
  t.after(connectFleet(replicas, Array(2).fill({ id: "twin", cluster: "twins" })));
  const page = await open(t, browser, `${replicas.url}/#/proxies?snapshot=twins`);
  await shows(page.getByRole("group", { name: "State" }), "all 2 synced 2");
  await press(page.getByRole("button", { name: /^twin 127/ }).nth(1));
  await shows(page.getByRole("table"), /Connected twin [^/]* ago twin .* ago node.cluster twins/);
});

test("a certificate that is about to expire shows beside its proxy", async (t) => {
  const page = await open(t, browser, replicas.url);
  // These replicas have no TLS, so the times are added to their answer.
  await page.route("**/v1/proxies?*", async (route) => {
    const json = await (await route.fetch()).json();
    [-1, 3.5, 90].forEach((days, n) => (json.proxies[n].certificate_expires = new Date(Date.now() + days * 864e5)));
    await route.fulfill({ json });
  });
  await page.goto(`${replicas.url}/#/proxies?q=mesh-100`);
  await shows(
    page.getByRole("table").filter({ hasText: "Client" }),
    /mesh-1000 synced certificate expired .* mesh-1001 synced certificate expires in 3d .* mesh-1002 synced mesh /,
  );
  await page.unrouteAll({ behavior: "ignoreErrors" });
});

test("a proxy that rejects a version shows with Envoy's own error", async (t) => {
  await replicas.apply("edge", [...edge, clusterWithoutItsFile("pay", "/nonexistent/ca.pem")], { wait: "30s" });
  const page = await open(t, browser, replicas.url);
  await press(page.getByRole("link", { name: "rejected 1" }));
  await shows(
    page.getByRole("table").filter({ hasText: "Client" }),
    /envoy-1 rejected edge 1 a envoy 1\.\d+.* Invalid path: \/nonexistent\/ca.pem$/,
  );
  await assertAccessible(page);
});

test("without a quorum the console still answers and says that it may be out of date", async (t) => {
  await replicas.apply("mesh", [cluster("app", { connect_timeout: "3s" })], { rollout: "1", bake: "10m" });
  const page = await open(t, browser, `${replicas.url}/#/snapshots/mesh/rollout`);
  const main = page.getByRole("main");
  await shows(main, "1 of 1 proxy accepted");
  replicas.kill("b");
  replicas.kill("c");
  await shows(main, "No quorum. This is replica a's own copy");
  await shows(main, "Wave 1 1 proxy open 1 proxy, acceptance unknown");

  await page.goto(`${replicas.url}/#/snapshots/mesh/history?to=1`);
  await page.reload();
  await shows(main, 'connect_timeout: "1s"');
  assert.ok(await page.getByRole("button", { name: "Roll back to v1" }).isDisabled());
  await page.keyboard.type("gp");
  // Without a leader, a soon ends its own streams too, and the 90 simulated proxies there do not come back.
  await shows(main, /No answer from b \(last heard with \d+ streams\), c .* and 250 unknown/);
  await page.keyboard.type("gs");
  await shows(page.getByRole("table"), /mesh 3 1 250\+ 250 unknown/);
  await page.keyboard.type("go");
  await shows(page.getByRole("region", { name: "Fleet" }), /^Proxies \d+\+ .* Unknown 250 /);
  await shows(page.getByRole("group", { name: "Region us" }), "c unreachable");

  expectOutage(page);
  replicas.kill("a");
  await shows(main, /The replica does not answer. This page is out of date.* Members/);
  await page.keyboard.type("gs");
  await shows(main, /This page is out of date.* Snapshots .*The replica does not answer/);
});
