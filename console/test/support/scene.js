// @ts-check
// A small company's fleet, to take the README's picture of.

import { Cluster, freePort } from "./cluster.js";
import { connectFleet } from "./fleet.js";
import { cluster, hosts, listener, routes, tcpListener } from "./resources.js";

const REGIONS = ["eu-west", "us-east", "ap-south"];
const SERVICES = ["storefront", "catalog", "checkout", "checkout-v2", "search", "orders-db"];

export async function stage() {
  const replicas = await Cluster.start({ a: "eu-west", b: "us-east", c: "ap-south" });
  const [web, database] = [await freePort(), await freePort()];
  /** @param {number} share Of checkouts that go to the new version. */
  const edge = (share) => [
    listener("web", web, "public"),
    tcpListener("postgres", database, "orders-db"),
    routes("public", {
      "shop.example": {
        "/checkout": { checkout: 100 - share, "checkout-v2": share },
        "/search": "search",
        "/": "storefront",
      },
      "api.example": { "/v1/products": "catalog", "/v1/search": "search" },
    }),
    ...SERVICES.map((name) => cluster(name)),
  ];
  /** @param {number} round */
  const mesh = (round) => SERVICES.map((name) => cluster(name, { connect_timeout: `${1 + (round % 5)}s` }));

  for (const [n, name] of SERVICES.entries())
    await replicas.call("PUT", `endpoints/${name}`, hosts(8001 + n, 8101 + n));
  await replicas.apply("edge", edge(1), { author: "ci", message: "Serve the shop and its API" });
  await replicas.apply("edge", edge(5), { author: "ci", message: "Send 5% of checkouts to v2" });
  await replicas.apply("mesh", mesh(0), { author: "ci" });
  await replicas.envoy("edge-local", "edge");
  /** @type {(cluster: string, length: number) => import("./fleet.js").Node[]} */
  const nodes = (cluster, length) =>
    Array.from({ length }, (_, n) => ({
      id: `${cluster}-${REGIONS[n % 3]}-${n}`,
      cluster,
      region: REGIONS[n % 3],
      services: SERVICES,
    }));
  connectFleet(replicas, [...nodes("edge", 239), ...nodes("mesh", 360)]);

  /** @param {number} round */
  const churn = async (round) => {
    await replicas.call("PUT", "endpoints/catalog", hosts(8002, 8200 + (round % 50)));
    await replicas.apply("mesh", mesh(round), { author: "ci", message: "Tune connect timeouts" });
  };
  return { replicas, edge, churn };
}
