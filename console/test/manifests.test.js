// @ts-check
// Manifests with their conditions.

import assert from "node:assert/strict";
import { after, test } from "node:test";
import { assertAccessible, launch, open, press, shows } from "./support/browser.js";
import { Cluster } from "./support/cluster.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }), launch()]);
after(() => browser.close());

/** @type {(name: string, service: string) => string} */
const route = (name, service) => `
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata: {name: ${name}, namespace: shop, annotations: {note: "<img src=x>"}}
spec:
  parentRefs: [{name: edge}]
  rules: [{matches: [{path: {value: /${name}}}], backendRefs: [{name: ${service}, port: 80}]}]
`;
const SITE = `
apiVersion: gateway.networking.k8s.io/v1
kind: GatewayClass
metadata: {name: chancery}
spec: {controllerName: chancery/gateway-controller}
---
apiVersion: gateway.networking.k8s.io/v1
kind: Gateway
metadata: {name: edge, namespace: shop}
spec: {gatewayClassName: chancery, listeners: [{name: http, port: 8080, protocol: HTTP}]}
---
apiVersion: v1
kind: Service
metadata: {name: web, namespace: shop}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: discovery.k8s.io/v1
kind: EndpointSlice
metadata: {name: web, namespace: shop, labels: {kubernetes.io/service-name: web}}
addressType: IPv4
ports: [{name: http, port: 8000}]
endpoints: [{addresses: [127.0.0.1]}]
`;
await replicas.call("POST", "manifests", [SITE, route("home", "web"), route("cart", "missing")].join("\n---\n"));

test("a faulty object is found by keyboard, explains itself, and recovers", async (t) => {
  const page = await open(t, browser, `${replicas.url}/#/manifests`);
  const table = page.getByRole("table");
  await shows(table, /home HTTPRoute shop Accepted ResolvedRefs/);
  await press(page.getByRole("button", { name: "Only with faults" }));
  await shows(table, /Conditions cart HTTPRoute shop Accepted not ResolvedRefs .*BackendNotFound: [^:]*missing[^:]*$/);
  await assertAccessible(page);

  await press(page.getByRole("link", { name: "cart" }));
  await shows(table, "Gateway edge ResolvedRefs False BackendNotFound");
  await shows(page.locator("pre"), 'note: "<img src=x>"');
  await assertAccessible(page);
  await replicas.call("POST", "manifests", route("cart", "web"));
  await shows(table, "ResolvedRefs True");
});

test("an object that serves nothing says why", async (t) => {
  await replicas.call("POST", "manifests", route("typo", "web").replace("name: edge", "name: egde"));
  const page = await open(t, browser, `${replicas.url}/#/manifests?faulty=true`);
  await shows(page.getByRole("table"), /typo HTTPRoute shop serves nothing .*egde/);
  await press(page.getByRole("link", { name: "typo" }));
  await shows(page.getByRole("main"), /It serves nothing: .*egde.* Conditions/);
});

test("a Gateway leads to the snapshot that it compiles to, which cannot be rolled back", async (t) => {
  await replicas.call("POST", "manifests", route("blog", "web"));
  const page = await open(t, browser, `${replicas.url}/#/manifests?kind=gateway&namespace=shop`);
  await press(page.getByRole("link", { name: "edge" }));
  await shows(page.getByRole("table"), "listener http Accepted True");
  await press(page.getByRole("link", { name: "@gateway/shop/edge" }));
  await shows(page.getByRole("group", { name: "Routes" }), "/home");
  await shows(page.getByRole("group", { name: "Endpoints" }), "1 host");
  await page.goto(`${replicas.url}/#/snapshots/%40gateway%2Fshop%2Fedge/history?to=1`);
  assert.ok(await page.getByRole("button", { name: "Roll back to v1" }).isDisabled());
});
