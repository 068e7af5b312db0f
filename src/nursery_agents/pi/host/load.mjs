// Loads the user's Pi as a library, and sets the process up as Pi's command line would.
import { existsSync } from "node:fs";
import * as module from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

export async function loadPi(folder) {
  const load = (path) => import(pathToFileURL(join(folder, "dist", path)));
  module.enableCompileCache();
  process.title = "nursery-host";
  process.emitWarning = () => {};
  Object.assign(process.env, { PI_CODING_AGENT: "true", AI_AGENT: "pi" });
  // The bundle loads in a third of the time, but older versions of Pi have none.
  const hasBundle = existsSync(join(folder, "dist/bundle/index.js"));
  const pi = await load(hasBundle ? "bundle/index.js" : "index.js");
  const http = await load("core/http-dispatcher.js");
  module.flushCompileCache();
  return { ...pi, http };
}
