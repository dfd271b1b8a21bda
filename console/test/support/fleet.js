// @ts-check
// More proxies than there is room for Envoys: real state-of-the-world ADS streams that accept or reject what they get.

import { connect } from "node:http2";
import { TYPES } from "./resources.js";

/** @typedef {{ id: string, cluster: string, region?: string, reject?: string, services?: string[] }} Node */

const STREAMS_A_CONNECTION = 20;
const PATH = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources";

/**
 * A length-delimited protobuf field.
 * @param {number} tag
 * @param {(string | Buffer)[]} parts
 */
function field(tag, ...parts) {
  const body = Buffer.concat(parts.map((it) => Buffer.from(it)));
  const head = [(tag << 3) | 2];
  let length = body.length;
  for (; length > 127; length >>= 7) head.push((length & 127) | 128);
  return Buffer.concat([Buffer.from([...head, length]), body]);
}

/**
 * A response's fields by tag. All are length-delimited.
 * @param {Buffer} message
 */
function fieldsOf(message) {
  /** @type {Buffer[]} */
  const fields = [];
  for (let at = 0; at < message.length;) {
    const tag = message.readUInt8(at++) >> 3;
    let length = 0;
    for (let [shift, byte] = [0, 128]; byte > 127; shift += 7)
      length |= ((byte = message.readUInt8(at++)) & 127) << shift;
    fields[tag] = message.subarray(at, (at += length));
  }
  return fields;
}

/**
 * @param {import("node:http2").ClientHttp2Session} session
 * @param {Node} node
 */
function follow(session, { id, cluster, region = "", reject, services = [] }) {
  const stream = session.request({
    ":method": "POST",
    ":path": PATH,
    "content-type": "application/grpc",
    te: "trailers",
  });
  /** @type {(type: string, ...fields: Buffer[]) => void} */
  const send = (type, ...fields) => {
    const names = type === TYPES.endpoints ? services.map((name) => field(3, name)) : [];
    const frame = Buffer.concat([Buffer.alloc(5), field(4, type), ...names, ...fields]);
    frame.writeUInt32BE(frame.length - 5, 1);
    stream.write(frame);
  };
  send(TYPES.cluster, field(2, field(1, id), field(2, cluster), field(4, field(1, region)), field(6, "simulated")));
  if (services.length > 0) send(TYPES.endpoints);

  let pending = Buffer.alloc(0);
  stream.on("data", (chunk) => {
    pending = Buffer.concat([pending, Buffer.from(chunk)]);
    while (pending.length >= 5 && pending.length >= 5 + pending.readUInt32BE(1)) {
      const end = 5 + pending.readUInt32BE(1);
      const { 1: version = "", 4: type = "", 5: nonce = "" } = fieldsOf(pending.subarray(5, end));
      pending = pending.subarray(end);
      send(String(type), field(5, nonce), reject ? field(6, field(2, reject)) : field(1, version));
    }
  });
  // Replicas are killed under their streams.
  stream.on("error", () => {});
}

/**
 * Spreads the proxies over the replicas.
 * @param {import("./cluster.js").Cluster} cluster
 * @param {Node[]} nodes
 * @returns {() => void} Disconnects them.
 */
export function connectFleet({ replicas }, nodes) {
  const sessions = Array.from({ length: Math.ceil(nodes.length / STREAMS_A_CONNECTION) }, (_, n) => {
    const session = connect(`http://${replicas[n % replicas.length]?.xds}`).on("error", () => {});
    nodes.slice(n * STREAMS_A_CONNECTION, (n + 1) * STREAMS_A_CONNECTION).forEach((node) => follow(session, node));
    session.unref();
    return session;
  });
  return () => sessions.forEach((session) => session.destroy());
}
