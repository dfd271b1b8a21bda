// @ts-check
// Real replicas and real Envoys on loopback, for one test file.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, openSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";

export const DEADLINE_MS = 30_000;
const ROOT_TOKEN = "the-root-token-of-tests";

/** @param {string} variable */
export function program(variable) {
  const path = process.env[variable];
  if (!path) throw new Error(`set ${variable}, or run scripts/test-console`);
  return path;
}

/**
 * Tries until `check` stops throwing.
 * @template T
 * @param {() => Promise<T>} check
 * @returns {Promise<T>}
 */
export async function eventually(check) {
  for (const deadline = Date.now() + DEADLINE_MS; ; await sleep(30)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Below the range that outgoing connections take their ports from, so none can take one before its server does. */
const PORTS = { first: 20_000, end: 32_000, block: 100 };

/**
 * @param {number} port
 * @returns {Promise<import("node:net").Server | null>} Null if the port is taken.
 */
function hold(port) {
  const server = createServer().listen(port, "127.0.0.1").unref();
  return once(server, "listening").then(
    () => server,
    () => null,
  );
}

/**
 * Test files run side by side. Each takes its ports from a block, which is its own while it holds the first. The Rust
 * tests fill the same range from the other end.
 */
async function* unusedPorts() {
  for (let first = PORTS.end - PORTS.block; first >= PORTS.first; first -= PORTS.block) {
    if (!(await hold(first))) continue;
    for (let port = first + 1; port < first + PORTS.block; port++) {
      const server = await hold(port);
      if (server) yield await once(server.close(), "close").then(() => port);
    }
  }
}

const ports = unusedPorts();

export async function freePort() {
  const { value } = await ports.next();
  if (!value) throw new Error(`no port between ${PORTS.first} and ${PORTS.end} is free`);
  return value;
}

export class Cluster {
  folder = mkdtempSync(join(tmpdir(), "chancery-console-"));
  /** @type {Map<string, import("node:child_process").ChildProcess>} */
  processes = new Map();
  /** @type {{ name: string, url: string, xds: string }[]} */
  replicas = [];
  /** The first replica's admin address. */
  url = "";
  /** @type {string | undefined} */
  token;

  /**
   * @param {Record<string, string>} regions By member.
   * @param {{ tokens?: boolean }} [options]
   */
  static async start(regions, { tokens = false } = {}) {
    const cluster = new Cluster();
    process.on("exit", () => cluster.stop());
    for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => process.exit(1));
    const address = async () => `127.0.0.1:${await freePort()}`;
    const members = [];
    for (const name of Object.keys(regions)) {
      members.push({ name, admin: await address(), xds: await address(), peer: await address() });
    }
    // Simulated proxies do not come back after they are sent away.
    const shared = ["--rebalance-percent=0", `--initial-cluster=${members.map((it) => `${it.name}=${it.peer}`)}`];
    if (tokens) shared.push(`--root-token-file=${cluster.write("root.token", (cluster.token = ROOT_TOKEN))}`);
    for (const { name, admin, xds, peer } of members) {
      const addresses = [`--admin-addr=${admin}`, `--xds-addr=${xds}`, `--peer-addr=${peer}`];
      const own = [`--name=${name}`, `--region=${regions[name]}`, `--data-dir=${join(cluster.folder, name)}`];
      cluster.run(name, program("CHANCERY_BIN"), ["serve", ...own, ...addresses, ...shared]);
      cluster.replicas.push({ name, url: `http://${admin}`, xds });
      cluster.url ||= `http://${admin}`;
    }
    await eventually(async () => {
      const { leader, members } = await cluster.call("GET", "cluster");
      if (!leader || members.some((/** @type {any} */ it) => !it.region || it.streams === null)) {
        throw new Error(`the cluster has not formed:\n${cluster.logs()}`);
      }
    });
    return cluster;
  }

  /**
   * @param {string} name
   * @param {string} text
   */
  write(name, text) {
    writeFileSync(join(this.folder, name), text, { mode: 0o600 });
    return join(this.folder, name);
  }

  /**
   * @param {string} name
   * @param {string} path
   * @param {string[]} args
   */
  run(name, path, args) {
    const log = openSync(join(this.folder, "log"), "a");
    const child = spawn(path, args, { stdio: ["ignore", log, log], env: {} });
    child.unref();
    this.processes.set(name, child);
  }

  logs() {
    return readFileSync(join(this.folder, "log"), "utf8").slice(-4000);
  }

  /**
   * Starts an Envoy, and waits until it has accepted the snapshot.
   * @param {string} id
   * @param {string} snapshot
   */
  async envoy(id, snapshot) {
    const node = [`--node-id=${id}`, `--node-cluster=${snapshot}`, `--xds=${this.replicas[0]?.xds}`];
    const bootstrap = execFileSync(program("CHANCERY_BIN"), ["bootstrap", ...node], { encoding: "utf8", env: {} });
    const file = this.write(`envoy-${this.processes.size}.yaml`, bootstrap);
    this.run(id, program("CHANCERY_ENVOY"), ["-c", file, "--concurrency", "1", "--disable-hot-restart", "-l", "warn"]);
    await eventually(async () => {
      const { proxies } = await this.call("GET", `proxies?id=${encodeURIComponent(id)}&state=synced`);
      if (!proxies[0]?.types.listener) throw new Error(`${id} is not in sync:\n${this.logs()}`);
    });
  }

  /**
   * A request that must succeed.
   * @param {string} method
   * @param {string} path After `/v1/`.
   * @param {object | string} [body]
   * @returns {Promise<any>}
   */
  async call(method, path, body) {
    const headers = new Headers(this.token ? { authorization: `Bearer ${this.token}` } : {});
    const text = typeof body === "object" ? JSON.stringify(body) : body;
    const response = await fetch(`${this.url}/v1/${path}`, { method, headers, body: text });
    if (!response.ok) throw new Error(`${method} ${path}: ${response.status} ${await response.text()}`);
    return response.json();
  }

  /**
   * @param {string} name
   * @param {object[]} resources
   * @param {Record<string, string>} [query]
   */
  apply(name, resources, query = {}) {
    return this.call("PUT", `snapshots/${encodeURIComponent(name)}?${new URLSearchParams(query)}`, { resources });
  }

  /** @param {string} name */
  kill(name) {
    this.processes.get(name)?.kill("SIGKILL");
  }

  stop() {
    for (const name of this.processes.keys()) this.kill(name);
    rmSync(this.folder, { recursive: true, force: true, maxRetries: 5 });
  }
}
