// @ts-check
// The console's pure functions, without a browser.

import assert from "node:assert/strict";
import { test } from "node:test";
import { align, emphasis, fold } from "../src/logic/diff.js";
import { bytes, count, latency, printable, span } from "../src/logic/format.js";
import { graphOf, narrow } from "../src/logic/graph.js";
import { between, quantile } from "../src/logic/histogram.js";
import { outline, yamlLines } from "../src/logic/yaml.js";
import { cluster, hosts, listener, routes, tcpListener, TYPES } from "./support/resources.js";

/**
 * By the textbook table, to check the quick search against.
 * @param {string[]} a
 * @param {string[]} b
 */
function longestCommon(a, b) {
  let row = b.map(() => 0);
  for (const line of a) {
    let left = 0;
    row = row.map((up, at, above) => (left = line === b[at] ? (above[at - 1] ?? 0) + 1 : Math.max(left, up)));
  }
  return row.at(-1) ?? 0;
}

test("a diff shows every line once, pairs only equal ones, and is as short as can be", () => {
  let seed = 1;
  const below = (/** @type {number} */ limit) => (seed = (seed * 48271) % 2147483647) % limit;
  for (let round = 0; round < 3000; round++) {
    const [a = [], b = []] = [0, 1].map(() => Array.from({ length: below(14) }, () => String(below(4))));
    const [rows, texts] = [align(a, b), `${a} | ${b}`];
    assert.deepEqual(
      rows.flatMap((it) => it.left ?? []),
      [...a.keys()],
      texts,
    );
    assert.deepEqual(
      rows.flatMap((it) => it.right ?? []),
      [...b.keys()],
      texts,
    );
    const same = rows.filter((it) => it.same);
    assert.ok(
      same.every((it) => a[it.left ?? -1] === b[it.right ?? -1]),
      texts,
    );
    assert.equal(same.length, longestCommon(a, b), texts);
  }
});

test("texts too different to search are shown as replaced between their equal ends", () => {
  const [a = [], b = []] = ["a", "b"].map((side) => [
    "top",
    ...Array.from({ length: 5000 }, (_, n) => side + n),
    "end",
  ]);
  const rows = align(a, b);
  assert.deepEqual([rows.length, rows.filter((it) => it.same).length], [5002, 2]);
});

test("equal lines far from a change are folded, and the words that differ stand out", () => {
  const lines = Array.from({ length: 20 }, (_, n) => String(n));
  const shown = fold(align(lines, lines.with(10, "x"))).map((it) => (typeof it === "number" ? `(${it})` : it.left));
  assert.deepEqual(shown, ["(7)", 7, 8, 9, 10, 11, 12, 13, "(6)"]);
  assert.deepEqual(emphasis('timeout: "15s"', 'timeout: "1s"'), ['timeout: "', "15s", '"']);
});

test("YAML quotes what would read as something else", () => {
  const value = { "@type": "a.b/C", on: ["true", 1, { a: [], b: "x: y" }, [null]], script: "one\n  two\n" };
  const lines = ['"@type": a.b/C', '"on":', '  - "true"', "  - 1", "  - a: []", '    b: "x: y"', "  - - null"];
  assert.deepEqual(yamlLines(value), [...lines, "script: |", "  one", "    two"]);
});

test("a line of YAML knows where it stands", () => {
  const lines = yamlLines(routes("web", { "a.test": { "/": "x" }, "b.test": { "/": "y" } }));
  const path = outline(lines)(lines.findIndex((it) => it.endsWith('cluster: "y"')));
  assert.deepEqual(path, ["virtual_hosts", "b.test", "routes", "route"]);
});

test("latency is that of the time between two readings, whatever the replicas did meanwhile", () => {
  /** @type {(fast: number, slow: number) => Record<string, import("../src/types.js").Histogram>} */
  const lanes = (fast, slow) => ({
    full: { bounds_us: [1000, 11_000], within: [fast, fast + slow], count: fast + slow },
  });
  const before = { replicas: { a: lanes(900, 0), b: lanes(0, 0), restarted: lanes(50, 50) }, unreachable: [] };
  const after = {
    replicas: { a: lanes(950, 0), b: lanes(0, 50), restarted: lanes(1, 200), joined: lanes(0, 7000) },
    unreachable: [],
  };
  const stretch = between(before, after, "full");
  assert.deepEqual([stretch.count, quantile(stretch, 0.25), quantile(stretch, 0.75)], [100, 0.5, 6]);
  assert.equal(quantile(between(after, after, "full"), 0.5), null);
  assert.equal(quantile({ bounds_us: [1000], within: [0], count: 3 }, 0.5), 1);
});

test("values read well at their edges", () => {
  assert.deepEqual([0, 1536, 2 ** 31].map(bytes), ["0 B", "1.5 KiB", "2 GiB"]);
  assert.deepEqual([0.1, 12.34, 999, 60_000].map(latency), ["0.1 ms", "12 ms", "1 s", "60 s"]);
  assert.deepEqual([-5000, 59_999, 3_600_000, 3e8].map(span), ["0s", "59s", "1h", "3d"]);
  assert.deepEqual([count(1, "proxy"), count(15_000, "proxy")], ["1 proxy", "15,000 proxies"]);
  assert.equal(printable("a\u202eb\x1b\n\té"), "a\\u{202e}b\\u{1b}\n\té");
});

const inline = {
  virtual_hosts: [
    { name: "v", domains: ["*"], routes: [{ match: { path: "/up" }, direct_response: { status: 200 } }] },
  ],
};
const authz = { name: "authz", typed_config: { grpc_service: { envoy_grpc: { cluster_name: "sso" } } } };
const GRAPH = graphOf({
  external_clusters: ["sso"],
  resources: [
    listener("http", 80, "web"),
    listener("https", 443, "web"),
    tcpListener("db", 5432, "postgres"),
    {
      "@type": TYPES.listener,
      name: "own",
      filter_chains: [{ filters: [{ typed_config: { route_config: inline, http_filters: [authz] } }] }],
    },
    routes("web", { "shop.test": { "/api": { api: 3, canary: 1 }, "/": "site" } }),
    ...["site", "api", "canary", "idle"].map((name) => cluster(name, { metadata: { cluster: "none" } })),
    { "@type": "envoy.service.discovery.v3.Resource", ttl: "5s", resource: cluster("postgres") },
    { "@type": TYPES.endpoints, cluster_name: "api", ...hosts(1) },
  ],
});

test("the map follows named and inline routes, weights, TCP and filters", () => {
  const paths = GRAPH.routes.map((it) => `${it.listeners} | ${it.title} | ${[...it.targets].flat().join(" ")}`.trim());
  assert.deepEqual(paths, [
    "listener:db | TCP | cluster:postgres",
    "listener:own | authz | cluster:sso",
    "listener:http,listener:https | /api* | cluster:api 75% cluster:canary 25%",
    "listener:http,listener:https | /* | cluster:site",
    "listener:own | /up → 200 |",
  ]);
  assert.deepEqual(
    GRAPH.clusters.filter((it) => it.assignment).map((it) => it.title),
    ["api"],
  );
  assert.deepEqual(
    GRAPH.clusters.filter((it) => !it.source).map((it) => it.detail),
    ["in the proxies' bootstrap"],
  );
});

test("a chosen box or a search leaves only the paths through it", () => {
  /** @param {Parameters<typeof narrow>[1]} wanted */
  const left = (wanted) => Object.values(narrow(GRAPH, wanted)).map((boxes) => boxes.map((it) => it.title).join(" "));
  assert.deepEqual(left({ focus: "cluster:canary" }), ["http https", "/api*", "canary"]);
  assert.deepEqual(left({ focus: "listener:https" }), ["https", "/api* /*", "api canary site"]);
  assert.deepEqual(left({ search: "SHOP site" }), ["http https", "/*", "site"]);
  assert.deepEqual(left({ search: "idle" }), ["", "", "idle"]);
  assert.equal(left({})[2], "postgres sso api canary site idle");
});
