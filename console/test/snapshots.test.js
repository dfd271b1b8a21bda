// @ts-check
// The map, history, diffs and rollback; themes; and text that must stay text.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer, request } from "node:http";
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
import { Cluster, freePort } from "./support/cluster.js";
import { cluster, clusterWithoutItsFile, hosts, listener, routes, tcpListener, TYPES } from "./support/resources.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }), launch()]);
after(() => browser.close());

/** @type {(share: number, secret: string) => object[]} */
const shop = (share, secret) => [
  listener("web", 10_000, "public"),
  routes("public", { "shop.test": { "/pay": { stable: 100 - share, canary: share }, "/": "site" } }),
  ...["stable", "canary", "site"].map((name) => cluster(name)),
  { "@type": TYPES.endpoints, cluster_name: "site", ...hosts(8001) },
  { "@type": TYPES.secret, name: "key", generic_secret: { secret: { inline_string: secret } } },
];
await replicas.apply("shop", shop(5, "first-secret-value"), { author: "ada", message: "Start small" });
await replicas.apply("shop", shop(25, "second-secret-value"), { author: "ci", message: "Widen" });
await replicas.call("PUT", "endpoints/stable", hosts(8002, 8003));

test("the map leads from listener to hosts, and follows live endpoints", async (t) => {
  const page = await open(t, browser, `${replicas.url}/#/snapshots`);
  const column = (/** @type {string} */ name) => page.getByRole("group", { name });
  await press(page.getByRole("link", { name: "shop" }));
  await shows(column("Routes"), "/pay* 75% / 25% · shop.test /* shop.test");
  await shows(column("Clusters"), "stable EDS canary EDS site EDS");
  await shows(column("Endpoints"), "2 hosts live, shared No hosts no assignment 1 host 127.0.0.1:8001");
  assert.equal(await page.locator(".gutter path").count(), 2 + 3 + 3);

  await replicas.call("PUT", "snapshots/shop/endpoints/stable?force=true", hosts(8004));
  const [lb_endpoints = []] = hosts(8005, 8006).endpoints.map((it) => it.lb_endpoints);
  const down = lb_endpoints.map((it, n) => ({ ...it, health_status: ["UNHEALTHY", "DRAINING"][n] }));
  await replicas.call("PUT", "endpoints/canary", { endpoints: [{ lb_endpoints: down }] });
  await shows(column("Endpoints"), "1 host live No healthy host of 2 live, shared");
  await shows(column("Clusters").locator("[data-tone=bad]"), /^canary EDS$/);
  await press(page.getByRole("button", { name: "stable EDS" }));
  await shows(column("Routes"), /^Routes 1 \/pay\*/);
  await shows(page.getByRole("table"), "127.0.0.1:8004");
  await shows(page.locator("pre"), "name: stable");
  await assertAccessible(page);
});

test("a snapshot of thousands of routes is drawn in part, searched, and compared", async (t) => {
  const names = Array.from({ length: 2000 }, (_, n) => `svc-${n}`);
  const paths = Object.fromEntries(names.map((name) => [`/${name}/`, name]));
  const rest = [listener("web", 10_000, "all"), ...names.map((name) => cluster(name))];
  await replicas.apply("large", [...rest, routes("all", { "*": paths })]);
  await replicas.apply("large", [...rest, routes("all", { "*": { ...paths, "/svc-1500/": "svc-7" } })]);

  const page = await open(t, browser, `${replicas.url}/#/snapshots/large`);
  await shows(page.getByRole("group", { name: "Routes" }), "Routes 25 of 2,000");
  await page.keyboard.type("/svc-1999");
  await shows(page.getByRole("group", { name: "Clusters" }), /^Clusters 1 svc-1999 EDS$/);
  await press(page.getByRole("link", { name: "History" }));
  await shows(page.locator("del"), "cluster: svc-1500");
  await shows(page.locator(".fold").first(), /6,0\d\d unchanged lines, then in virtual_hosts/);
  assert.equal(await page.locator(".diff tbody tr").count(), 9);
});

test("versions are compared side by side without their secrets, and rolled back by keyboard", async (t) => {
  const page = await open(t, browser, `${replicas.url}/#/snapshots/shop/history`);
  const differences = page.getByRole("region", { name: "Differences" });
  await shows(page.getByRole("list", { name: "Versions" }), /v2 .* Widen ci v1 .* Start small ada/);
  await shows(differences.locator("tr", { has: page.locator("del") }).first(), /weight: 95 \d+ weight: 75/);
  await shows(differences, "Changed, but not shown: generic_secret");
  assert.doesNotMatch(await page.content(), /secret-value/);
  await assertAccessible(page);

  await press(page.getByRole("link", { name: /^v1/ }));
  const rollBack = page.getByRole("button", { name: "Roll back to v1" });
  await press(rollBack);
  await page.getByRole("dialog").waitFor();
  await page.keyboard.press("Escape");
  assert.ok(await hasFocus(rollBack));

  // The page compares version 1 with nothing. The dialog has what going there from version 2 changes.
  await shows(await propose(page, "Roll back to v1"), /changed route public .*weight 75 95/);
  assert.doesNotMatch(await page.content(), /secret-value/);
  await assertAccessible(page);

  // A version that arrives while the dialog is open is not one that the operator has seen.
  await replicas.apply("shop", shop(50, "second-secret-value"));
  await assertOutdated(page, 'snapshot "shop" is at version 3');

  await page.getByRole("link", { name: /^v3/ }).waitFor();
  await confirm(page, "Roll back to v1", "Payments fail");
  await shows(page.getByRole("list", { name: "Versions" }), /^v4 \w+ ago Payments fail console/);
  const { versions } = await replicas.call("GET", "snapshots/shop/versions");
  assert.equal(versions[0].hash, versions[3].hash);

  const same = await propose(page, "Roll back to v1");
  await shows(same, /Nothing would change: version 1 has the same content as version 4. Close$/);
});

test("a rollback that a guard stops is forced by its own button, and by no number of Enters", async (t) => {
  await replicas.apply("guarded", [cluster("app")]);
  for (const port of [10_000, 10_001])
    await replicas.apply("guarded", [cluster("app"), tcpListener("in", port, "app")]);
  const page = await open(t, browser, `${replicas.url}/#/snapshots/guarded/history`);
  const rebinds = "rebinds the sockets of 1 listener: in";
  await shows(page.getByRole("region", { name: "Differences" }), rebinds);
  await shows(await propose(page, "Roll back to v2"), rebinds);
  await page.keyboard.press("Escape");

  await press(page.getByRole("link", { name: /^v1/ }));
  /** @type {string[]} */
  const writes = [];
  page.on("request", (it) => it.method() === "POST" && !it.url().includes("dry_run") && writes.push(it.url()));
  const dialog = await propose(page, "Roll back to v1");
  for (let times = 0; times < 3; times++) await page.keyboard.press("Enter");
  await shows(
    dialog,
    /drains the connections of 1 listener: in .*removed listener in .*removes the snapshot's last listener/,
  );
  assert.deepEqual(writes, []);
  await press(page.getByRole("button", { name: "Roll back anyway" }));
  await shows(page.getByRole("main"), "guarded version 4");
});

test("a version that Envoy rejected is marked, and is not the one offered to go back to", async (t) => {
  const good = [tcpListener("in", await freePort(), "app"), cluster("app")];
  await replicas.apply("edge", good);
  await replicas.envoy("edge-1", "edge");
  await replicas.apply("edge", [...good, clusterWithoutItsFile("pay", "/nonexistent/ca.pem")], { wait: "30s" });
  const page = await open(t, browser, `${replicas.url}/#/snapshots/edge`);
  const rejection = /Version 2 was rejected by edge-1 .*Invalid path: \/nonexistent\/ca.pem/;
  await shows(page.getByRole("region", { name: "Map" }), rejection);

  await replicas.apply("edge", [...good, cluster("pay")], { wait: "30s" });
  await press(page.getByRole("link", { name: "History" }));
  await shows(page.getByRole("list", { name: "Versions" }), /^v3 \w+ ago 1 proxy v2 \w+ ago rejected v1 \w+ ago$/);
  await shows(page.getByRole("region", { name: "Differences" }), rejection);
  await page.getByRole("button", { name: "Roll back to v1" }).waitFor();
  await press(page.getByRole("link", { name: /^v2/ }));
  await shows(await propose(page, "Roll back to v2"), rejection);
});

test("names, messages and Envoy's errors stay text on every page", async (t) => {
  const markup = `<img src=x onerror=alert(1)>"'&amp;`;
  const [name, id] = [`${markup}/?#%2F\u202e`, `</td>${markup}`];
  const resources = [
    listener(markup, await freePort(), "__proto__"),
    routes("__proto__", { "*": { [`/${markup}`]: "constructor" } }),
    cluster("constructor"),
  ];
  await replicas.apply(name, resources);
  await replicas.envoy(id, name);
  await replicas.apply(name, [...resources, clusterWithoutItsFile(markup, `/${markup}`)], {
    author: markup,
    message: markup,
    wait: "30s",
  });
  await replicas.call("PUT", `freeze?${new URLSearchParams({ author: markup, message: markup })}`);
  t.after(() => replicas.call("DELETE", "freeze"));

  const page = await open(t, browser, replicas.url);
  /** @param {string} text */
  const showsAsText = async (text) => {
    await shows(page.getByRole("main"), text);
    assert.equal(await page.locator("main img").count(), 0);
  };
  const shown = `${markup}/?#%2F\\u{202e}`;
  await showsAsText(`Configuration is frozen by ${markup}`);
  await showsAsText(`${shown} snapshot.put v2 ${markup} ${markup}`);
  await page.getByRole("link", { name: shown }).first().click();
  await showsAsText(`added cluster ${markup}`);
  assert.equal(await page.title(), `${shown} · Snapshots · Chancery`);
  await page.getByRole("link", { name: "Map" }).click();
  await showsAsText(`/${markup}* * Clusters 2 constructor`);
  await page.getByRole("link", { name: "1 rejected" }).click();
  await showsAsText(`${id} rejected ${shown}`);
  await showsAsText(`Invalid path: /${markup}`);
  await page.goto(`${replicas.url}/#/snapshots/${encodeURIComponent(`no ${markup}`)}`);
  await showsAsText("no <img src=x onerror=alert(1)>");
  await showsAsText("does not exist");
  await page.goto(`${replicas.url}/#/snapshots/%ZZ/history?to=constructor`);
  await showsAsText('snapshot "%ZZ" does not exist');
});

test("the console works behind a gateway that adds a prefix", async (t) => {
  const gateway = createServer(({ url = "", headers }, response) => {
    if (!url.startsWith("/ops/")) return void response.writeHead(404).end();
    const upstream = request(replicas.url + url.slice("/ops".length), { headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    upstream.on("error", () => response.destroy()).end();
    // The stream of changes never ends by itself, and would keep this process alive.
    response.on("close", () => upstream.destroy());
  });
  const port = await freePort();
  await once(gateway.listen(port, "127.0.0.1").unref(), "listening");
  const page = await open(t, browser, `http://127.0.0.1:${port}/ops/#/snapshots/shop`);
  await shows(page.getByRole("group", { name: "Listeners" }), "web 127.0.0.1:10000");
});

test("the theme follows the system unless it is chosen, and the page fits a phone", async (t) => {
  const page = await open(t, browser, replicas.url, { colorScheme: "dark", viewport: { width: 390, height: 800 } });
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 100);
  await shows(page.getByRole("main"), "snapshot.put");
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  assert.ok(await isDark());
  await page.getByLabel("Theme").selectOption("Light");
  await page.reload();
  await shows(page.getByRole("main"), "Members");
  assert.ok(!(await isDark()));
});
