// The shared host's program. Its stdin is a socket to the supervisor.
// Usage: node main.mjs PI_FOLDER SECONDS_BETWEEN_HEARTBEATS HANG_TIMEOUT
import { access } from "node:fs";

import { Child, currentChild } from "./child.mjs";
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
    children.get(number)?.receiveOutput(payload.readUInt32BE(), payload.subarray(4));
    return;
  }
  const message = JSON.parse(payload);
  if (kind === CONTROL && message.type === "open") {
    const onClosed = () => children.delete(number);
    children.set(number, new Child(sessions, message, link.outlet(number), onClosed));
    allowWorkersFor(children.size);
  } else {
    children.get(number)?.handleMessage(message);
  }
}

// Exit, because the supervisor has finished or died. Credentials are saved first, since losing a
// refreshed token would log the user out.
async function quit() {
  for (const child of children.values()) child.abandon();
  await sessions.models.saveCredentials();
  process.exit(0);
}

// An error that would have crashed a child's own Pi process fails that child, and not its siblings.
process.on("uncaughtException", (error) => {
  console.error(error);
  const child = currentChild.getStore();
  if (child === undefined) process.exit(1);
  child.fail("extension_error", `an extension threw ${error}`);
});

// A log that passes `ulimit -f` would otherwise end the host, through a handler of Pi's.
process.on("SIGXFSZ", () => {});

const hostOutlet = link.outlet(0);
hostOutlet.control({ type: "beat" });
// The heartbeat also tests Node's four threads for files and host names. A read of a pipe or of a
// dead mount keeps a thread forever, and the host is blocked once no thread is left.
let beatsWithoutThread = 0;
setInterval(() => {
  if (beatsWithoutThread === 0) {
    access("/", () => {
      beatsWithoutThread = 0;
    });
  }
  beatsWithoutThread += 1;
  const isBlocked = (beatsWithoutThread - 1) * beatSeconds > Number(hangSeconds);
  if (link.isIdle) hostOutlet.control({ type: isBlocked ? "blocked" : "beat" });
}, beatSeconds * 1000);
