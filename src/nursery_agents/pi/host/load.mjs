// Loads the user's Pi as a library, and sets the process up as Pi's command line would.
import { existsSync } from "node:fs";
import * as module from "node:module";
import { join } from "node:path";
import { pathToFileURL } from "node:url";

// The functions of Pi's that a host cannot do without, by the object that has them. A host that
// lacks a function must fail as it boots, while its children can still get processes.
const NEEDED = {
  "": [
    "createAgentSession",
    "createAgentSessionServices",
    "createBashToolDefinition",
    "getAgentDir",
    "getShellConfig",
    "hasTrustRequiringProjectResources",
    "initTheme",
    "parseArgs",
    "resolveCliModel",
    "resolveModelScopeWithDiagnostics",
  ],
  "http.": ["applyHttpProxySettings", "configureHttpDispatcher"],
  "AgentSession.prototype.": [
    "abort",
    "abortCompaction",
    "bindExtensions",
    "clearQueue",
    "dispose",
    "followUp",
    "prompt",
    "steer",
    "subscribe",
  ],
  "DefaultPackageManager.prototype.": ["resolve"],
  "DefaultResourceLoader.prototype.": ["getExtensions", "reload"],
  "ModelRuntime.": ["create", "prototype.getError", "prototype.listCredentials"],
  "SessionManager.": ["inMemory", "open", "prototype.buildSessionContext"],
  "SettingsManager.": ["fromStorage"],
  "SettingsManager.prototype.": [
    "drainErrors",
    "getEnabledModels",
    "getGlobalSettings",
    "getHttpIdleTimeoutMs",
    "getShellCommandPrefix",
    "getShellPath",
    "isProjectTrusted",
  ],
};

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
  const library = { ...pi, http };
  requireFunctions(library);
  return library;
}

function requireFunctions(library) {
  const find = (path) => path.split(".").reduce((owner, name) => owner?.[name], library);
  const missing = Object.entries(NEEDED)
    .flatMap(([owner, names]) => names.map((name) => owner + name))
    .filter((path) => typeof find(path) !== "function");
  if (missing.length > 0) throw new Error(`Pi's package lacks ${missing.join(", ")}`);
}
