// @ts-check
// Headless Chromium, and what must hold of every page that a test opens.

import assert from "node:assert/strict";
import axe from "axe-core";
import { chromium } from "playwright-core";
import { DEADLINE_MS, eventually, program } from "./cluster.js";

/** @typedef {import("playwright-core").Page} Page */
/** @typedef {import("playwright-core").Locator} Locator */

/** @type {WeakSet<Page>} */
const cutOff = new WeakSet();

export function launch() {
  return chromium.launch({ executablePath: program("CHANCERY_CHROMIUM"), args: ["--disable-gpu", "--disable-quic"] });
}

/**
 * Opens the console in a fresh profile. The test fails if the page throws, breaks its content security policy, misses
 * a file, or asks for anything of another origin.
 * @param {Pick<import("node:test").TestContext, "after">} test
 * @param {import("playwright-core").Browser} browser
 * @param {string} url
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export async function open(test, browser, url, options) {
  const context = await browser.newContext({ viewport: { width: 1360, height: 900 }, ...options });
  context.setDefaultTimeout(DEADLINE_MS);
  const page = await context.newPage();
  /** @type {string[]} */
  const faults = [];
  page.on("pageerror", (error) => faults.push(String(error.stack)));
  page.on("console", (message) => {
    // Chromium logs each refusal of the API, and each request to a replica that is down.
    const mayFail = cutOff.has(page) || message.location().url.includes("/v1/");
    const isExpected = mayFail && /^Failed to load/.test(message.text());
    if (message.type() === "error" && !isExpected) faults.push(`${message.text()} ${message.location().url}`);
  });
  page.on("request", (request) => {
    if (new URL(request.url()).origin !== new URL(url).origin) faults.push(`asked for ${request.url()}`);
  });
  test.after(async () => {
    await context.close();
    assert.deepEqual(faults, []);
  });
  await page.goto(url);
  return page;
}

/**
 * Call it before the page's replica is stopped. Chromium fetches the icon when it likes, so that request can fail too.
 * @param {Page} page
 */
export function expectOutage(page) {
  cutOff.add(page);
}

/**
 * Waits until the element's text, with its white space collapsed, has this in it.
 * @param {Locator} locator
 * @param {string | RegExp} expected
 */
export function shows(locator, expected) {
  return eventually(async () => {
    const text = (await locator.innerText()).replace(/\s+/g, " ");
    assert.ok(
      typeof expected === "string" ? text.includes(expected) : expected.test(text),
      `no ${expected} in: ${text}`,
    );
  });
}

/** @param {Locator} locator */
export function hasFocus(locator) {
  return locator.evaluate((element) => element === document.activeElement);
}

/**
 * Reaches a control by the Tab key alone, and presses Enter on it.
 * @param {Locator} locator
 */
export async function press(locator) {
  const { keyboard } = locator.page();
  const isBehind = await locator.evaluate(
    (it) => (document.activeElement?.compareDocumentPosition(it) ?? 0) & Node.DOCUMENT_POSITION_PRECEDING,
  );
  for (let tabs = 0; !(await hasFocus(locator)); tabs++) {
    assert.ok(tabs < 60, `Tab does not reach ${locator}`);
    await keyboard.press(isBehind ? "Shift+Tab" : "Tab");
  }
  await keyboard.press("Enter");
}

/**
 * Presses a button that proposes a write, and returns the dialog once it is open.
 * @param {Page} page
 * @param {string | RegExp} name
 */
export async function propose(page, name) {
  await press(page.getByRole("button", { name }));
  await page.getByRole("dialog").waitFor();
  return page.getByRole("dialog");
}

/**
 * Confirms the open dialog, sees it refused because things have moved on, and closes it.
 * @param {Page} page
 * @param {string} why
 */
export async function assertOutdated(page, why) {
  await page.keyboard.press("Enter");
  await shows(page.getByRole("dialog"), `This has changed since it was shown: ${why}`);
  await shows(page.getByRole("dialog").getByRole("button"), /^Close$/);
  await page.keyboard.press("Escape");
}

/**
 * Presses a button that proposes a write, and confirms it, by keyboard. Returns once the page has the answer: a refresh
 * can show the write's effect while the dialog still holds the focus.
 * @param {Page} page
 * @param {string | RegExp} name
 */
export async function confirm(page, name, reason = "") {
  await propose(page, name);
  await page.keyboard.type(reason);
  await page.keyboard.press("Enter");
  await page.locator("dialog[open] [aria-disabled=true]").waitFor({ state: "detached" });
}

/**
 * Checks contrast, names, roles and structure against WCAG 2.1 AA, in both themes.
 * @param {Page} page
 */
export async function assertAccessible(page) {
  if (!(await page.evaluate(() => "axe" in window))) await page.evaluate(axe.source);
  for (const colorScheme of /** @type {const} */ (["dark", "light"])) {
    await page.emulateMedia({ colorScheme });
    const runOnly = colorScheme === "dark" ? ["color-contrast"] : ["wcag2a", "wcag2aa", "wcag21a", "wcag21aa"];
    /** @type {axe.Result[]} */
    const found = await page.evaluate(
      `axe.run(${JSON.stringify({ runOnly, preload: false, resultTypes: ["violations"] })}).then((it) => it.violations)`,
    );
    assert.deepEqual(
      found.flatMap((it) => it.nodes.map((node) => `${colorScheme}: ${node.html} ${node.failureSummary}`)),
      [],
    );
  }
}
