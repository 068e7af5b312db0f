// Hands Pi's own package to `main.mjs`. Pi resolves this import only in a file that it
// compiles, which takes time, so only a child with packages or MCP servers loads this file.
import * as sdk from "@earendil-works/pi-coding-agent";

export default function () {
  globalThis[Symbol.for("nursery-agents.sdk")] = sdk;
}
