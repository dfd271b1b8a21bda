// Calls an xds:/// target over and over, and prints the answer or the failure whenever it differs from the last.

const { setTimeout: sleep } = require("node:timers/promises");
const grpc = require("@grpc/grpc-js");
require("@grpc/grpc-js-xds").register();

const PAUSE_MS = 10;
// The test ends this process; the limit is for when the test itself is killed.
const LIFETIME_MS = 300_000;

async function main(target) {
  const client = new grpc.Client(target, grpc.credentials.createInsecure());
  const who = () =>
    new Promise((resolve) => {
      const options = { deadline: Date.now() + 60_000 };
      const done = (error, answer) => resolve(error?.message ?? answer);
      client.makeUnaryRequest("/test.Backend/Who", Buffer.from, String, "", options, done);
    });
  let last;
  for (const end = Date.now() + LIFETIME_MS; Date.now() < end; await sleep(PAUSE_MS)) {
    const answer = await who();
    if (answer !== last) console.log(`answer: ${answer}`);
    last = answer;
  }
  process.exit();
}

main(process.argv[2]);
