// @ts-check
// Certificates with their expiry.

import { execFileSync } from "node:child_process";
import { after, test } from "node:test";
import { assertAccessible, launch, open, shows } from "./support/browser.js";
import { Cluster } from "./support/cluster.js";

const [replicas, browser] = await Promise.all([Cluster.start({ a: "eu" }), launch()]);
after(() => browser.close());

/** @type {(name: string, days: number) => object} */
function authority(name, days) {
  const flags = `req -x509 -newkey rsa:2048 -nodes -keyout - -days ${days} -subj /CN=${name}`.split(" ");
  const pem = execFileSync("openssl", flags, { encoding: "utf8", stdio: "pipe" });
  return { trusted_ca: { inline_string: pem.slice(pem.indexOf("-----BEGIN CERTIFICATE")) } };
}

test("the first certificate to expire is on top, with who gets it", async (t) => {
  await replicas.call("PUT", "secrets/late?for=shop", JSON.stringify({ validation_context: authority("<b>", 90) }));
  const type = "type.googleapis.com/envoy.extensions.transport_sockets.tls.v3.Secret";
  const inline = { "@type": type, name: "soon", validation_context: authority("old", 5) };
  await replicas.call("PUT", "snapshots/shop", JSON.stringify({ resources: [inline] }));

  const page = await open(t, browser, `${replicas.url}/#/certificates`);
  const rows = /soon In a version's secret \S+ CN=old in 4d shop late Live, shared for shop \S+ CN=<b> in 89d/;
  await shows(page.getByRole("table"), rows);
  await assertAccessible(page);
});
