// Connects a child's Pi to the task's own MCP servers, or refuses the task. `mcp_config.py` writes
// the configuration.
//
// Pi's built-in MCP extension tells other extensions neither when a server has connected nor why it
// has not. So that extension is turned off, and its code runs here, also for the user's servers.
import { devNull } from "node:os";

import { refuse, usableTools } from "./checks.mjs";

/** Add the servers. `sdk` has the exports of Pi's package, and `ask` asks the supervisor. */
export function connectServers(pi, sdk, config, ask) {
  let outcome;
  if (sdk.createMcpExtension) {
    const connections = new Connections(pi, sdk, config);
    // Pi reads no reply until its session has started, so this handler must not wait.
    pi.on("session_start", (_event, ctx) => {
      outcome = ask({ kind: "mcp" }, undefined, ctx)
        .then((servers) => connections.add(JSON.parse(servers), ctx))
        .catch((error) => ({ kind: "unchecked", names: [`${error}`] }));
    });
  } else {
    // Such a Pi would exit on the unknown flag, before it could be told why the task cannot run.
    pi.registerFlag("no-mcp", { type: "boolean", description: "Set by nursery-agents" });
    outcome = { kind: "noMcp", names: [sdk.VERSION] };
  }

  pi.on("input", async (_event, ctx) => {
    const problem = await outcome;
    if (problem) refuse(ctx, problem);
    return { action: problem ? "handled" : "continue" };
  });
}

class Connections {
  #pi;
  #namedTools;
  #own = [];
  #usesOthers;
  #onChange;
  #showStatus;

  constructor(pi, sdk, { usesFiles, namedTools }) {
    this.#pi = pi;
    this.#namedTools = namedTools;
    // A server may log its own secrets, and Pi would append them to the user's `mcp.log`.
    const options = { logPath: devNull };
    pi.on("session_start", () => {
      // An extension with the command `/mcp` connects the user's servers in Pi's place.
      this.#usesOthers = usesFiles && !pi.getCommands().some(isMcpCommand);
      if (!this.#usesOthers) options.loadConfig = () => ({ servers: [], errors: [] });
    });
    sdk.createMcpExtension(options)({
      ...pi,
      // The task's servers are not registered with Pi, where any extension could read the secrets.
      getMcpServers: () => [...this.#others(), ...this.#own],
      on: (event, handler) => {
        if (event === "mcp_servers_change") this.#onChange = handler;
        return pi.on(event, handler);
      },
      registerCommand: (_name, { handler }) => {
        this.#showStatus = handler;
      },
    });
  }

  /** Connect to the servers. Return the problem that keeps the task from running, if any. */
  async add(servers, ctx) {
    const entries = Object.entries(servers);
    this.#own = entries.map(([name, config]) => ({ name, config, extensionPath: "the task" }));
    await this.#onChange({ servers: this.#own }, ctx);
    let status = "";
    await this.#showStatus("", { mode: "rpc", ui: { notify: (text) => (status = text) } });
    // Each entry of the status begins a line, and its further lines are indented.
    const reports = status.split(/\n(?! )/);
    return this.#own.map((server) => this.#problemOf(server, reports)).find(Boolean);
  }

  #others() {
    const taken = new Set(this.#own.map(({ name }) => namespaceOf(name)));
    const registered = this.#usesOthers ? this.#pi.getMcpServers() : [];
    return registered.filter(({ name }) => !taken.has(namespaceOf(name)));
  }

  #problemOf({ name, config }, reports) {
    if (reports.some((report) => report.startsWith(`overridden: "${name}" `))) {
      return { kind: "serverName", names: [name] };
    }
    const report = reports.find((each) => each.startsWith(`${name}: `)) ?? `${name}: unknown`;
    if (report.startsWith(`${name}: needs sign-in`)) return { kind: "serverLogin", names: [name] };
    if (!report.startsWith(`${name}: connected`)) {
      if (/\s/.test(config.command ?? "") && /spawn .* (ENOENT|ENAMETOOLONG)/s.test(report)) {
        return { kind: "serverCommand", names: [name] };
      }
      if (config.url && report.endsWith("fetch failed")) {
        return { kind: "serverUrl", names: [name] };
      }
      return { kind: "server", names: [report.replace(/: failed \(\w+\)\n +/, ": ")] };
    }
    // `checks.mjs` sees to the tools that the task names.
    const prefix = `${namespaceOf(name)}__`;
    if (this.#namedTools.some((tool) => tool.startsWith(prefix))) return undefined;
    const usable = usableTools(this.#pi);
    const tools = this.#pi.getAllTools().filter((t) => t.namespace?.name === namespaceOf(name));
    const hasOnlyResources = report.includes(", 0 tools") && usable.has("read_mcp_resource");
    const isOfUse = hasOnlyResources || tools.some((tool) => usable.has(tool.name));
    return isOfUse ? undefined : { kind: "serverTools", names: [name] };
  }
}

function namespaceOf(name) {
  return `mcp__${name.replaceAll("-", "_")}`;
}

function isMcpCommand({ name, source }) {
  return name === "mcp" && source === "extension";
}
