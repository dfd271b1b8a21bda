// @ts-check
// Makes docs/console.png: the overview, after a minute of changes and in the middle of a rollout.

import { fileURLToPath } from "node:url";
import { launch, shows } from "./support/browser.js";
import { stage } from "./support/scene.js";

const PICTURE = fileURLToPath(new URL("../../docs/console.png", import.meta.url));

const [{ replicas, edge, churn }, browser] = await Promise.all([stage(), launch()]);
const page = await browser.newPage({ viewport: { width: 1280, height: 900 }, deviceScaleFactor: 1.25 });
await page.goto(replicas.url);
await replicas.apply("edge", edge(25), { rollout: "1,25%,100%", bake: "40s", author: "ci" });
for (let [round, end] = [1, Date.now() + 57_000]; Date.now() < end; round++) {
  await churn(round);
  await page.waitForTimeout(800);
}
await shows(page.locator(".wave").nth(1), "baking");
const bottom = await page
  .locator(".plot")
  .last()
  .evaluate((it) => it.getBoundingClientRect().bottom);
await page.screenshot({ path: PICTURE, clip: { x: 0, y: 0, width: 1280, height: bottom + 14 } });
await browser.close();
process.exit();
