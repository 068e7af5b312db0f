// node main.mjs PI_FOLDER SECONDS_BETWEEN_BEATS HANG_TIMEOUT, with a socket for stdin.
import { access } from "node:fs";

import { Child, whoseCode } from "./child.mjs";
import { allowWorkersFor } from "./codemode.mjs";
import { CONTROL, Link, OUTPUT } from "./link.mjs";
import { loadPi } from "./load.mjs";
import { Sessions } from "./sessions.mjs";

const [folder, beatSeconds, hangSeconds] = process.argv.slice(2);
const sessions = new Sessions(await loadPi(folder));
const children = new Map();
const link = new Link(receive, quit);

function receive(number, kind, payload) {
  if (kind === OUTPUT) {
    children.get(number)?.shell.receive(payload.readUInt32BE(), payload.subarray(4));
    return;
  }
  const message = JSON.parse(payload);
  if (kind === CONTROL && message.type === "open") {
    const forget = () => children.delete(number);
    children.set(number, new Child(sessions, message, link.outlet(number), forget));
    allowWorkersFor(children.size);
  } else {
    children.get(number)?.obey(message);
  }
}

// The supervisor is done, or dead. A refreshed token that is not saved would log the user out.
async function quit() {
  for (const child of children.values()) child.abandon();
  await sessions.models.saveCredentials();
  process.exit(0);
}

// What would have crashed a Pi of the child's own must not take its siblings along.
process.on("uncaughtException", (error) => {
  console.error(error);
  const child = whoseCode.getStore();
  if (child === undefined) process.exit(1);
  child.fail("extension_error", `an extension threw ${error}`);
});

// A log that passes `ulimit -f` would otherwise end the host, through a handler of Pi's.
process.on("SIGXFSZ", () => {});

const pulse = link.outlet(0);
pulse.control({ type: "beat" });
// Node has four threads for files and names. A read of a pipe or a dead mount keeps one for good.
let beatsWithoutThread = 0;
setInterval(() => {
  if (beatsWithoutThread++ === 0) access("/", () => (beatsWithoutThread = 0));
  const isBlocked = (beatsWithoutThread - 1) * beatSeconds > Number(hangSeconds);
  if (link.isIdle) pulse.control({ type: isBlocked ? "blocked" : "beat" });
}, beatSeconds * 1000);
