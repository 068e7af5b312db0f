// The checks before the first model call that only code inside Pi can make. `preflight.py` says
// what to check, and `dialogs.py` reads a refusal.
import { realpathSync } from "node:fs";

import { missingPackages } from "./packages.mjs";

const REFUSED = "nursery-agents:refused:";

/** Tell the supervisor that the task must not run. `explain.py` words each kind of problem. */
export function refuse(ctx, problem) {
  ctx.ui.notify(REFUSED + JSON.stringify(problem), "error");
}

/** Add the checks. `checks()` gives them, or null. `sdk()` gives the exports of Pi's package. */
export function checkStart(pi, checks, sdk) {
  let isRefused = false;
  let hasSeenInput = false;
  let hasSeenPrompt = false;

  // Pi goes on after a handler that throws, so an error in a check must become a refusal too.
  async function refuseIf(find, ctx) {
    const problem = await find().catch((error) => ({ kind: "unchecked", names: [`${error}`] }));
    if (!problem) return;
    isRefused = true;
    refuse(ctx, problem);
  }

  // By now every extension has registered its tools.
  pi.on("input", async (_event, ctx) => {
    if (checks() && !hasSeenInput) {
      hasSeenInput = true;
      await refuseIf(() => problemAtInput(pi, ctx, checks(), sdk), ctx);
    }
    return { action: isRefused ? "handled" : "continue" };
  });

  // Only now has Pi prepared the images, and waited for the MCP servers whose tools it declares.
  // Pi awaits this handler before it calls the model.
  pi.on("message_start", async ({ message }, ctx) => {
    if (!checks() || message.role !== "user") return;
    if (!hasSeenPrompt) {
      hasSeenPrompt = true;
      await refuseIf(async () => problemAtPrompt(pi, message, checks()), ctx);
    }
    if (isRefused) ctx.abort();
  });
}

async function problemAtInput(pi, ctx, checks, sdk) {
  const modelsError = checks.modelsFile && ctx.modelRegistry.getError();
  const signs = ["models.json", `Provider "${ctx.model?.provider}"`];
  if (modelsError && signs.some((sign) => modelsError.includes(sign))) {
    return { kind: "models", names: [modelsError] };
  }
  if (checks.packages) {
    const names = await missingPackages(sdk(), ctx.cwd, checks.packages);
    const kind = checks.packages.checkout ? "uncopied" : "packages";
    if (names.length > 0) return { kind, names };
  }
  if (checks.skill && !pi.getCommands().some(({ name }) => name === checks.skill)) {
    return { kind: "skill", names: [checks.skill] };
  }
  const skillProblem = checks.skills.map((each) => problemOfSkill(pi, ctx, each)).find(Boolean);
  if (skillProblem) return skillProblem;
  const tools = new Map(pi.getAllTools().map((tool) => [tool.name, tool]));
  const unknown = checks.tools.filter((name) => !isMcp(name) && !tools.has(name));
  if (unknown.length > 0) return { kind: "tools", names: unknown };
  // An extension's tool of the same name may need no such program.
  const programs = pi
    .getActiveTools()
    .filter((name) => Object.hasOwn(checks.programs, name))
    .filter((name) => tools.get(name).sourceInfo.source === "builtin")
    .map((name) => checks.programs[name]);
  if (programs.length > 0) return { kind: "programs", names: programs };
  await connectMcpTools(pi, checks.mcpTools);
  return undefined;
}

function problemOfSkill(pi, ctx, { files, mustBeListed }) {
  const skills = pi.getCommands().filter(({ source }) => source === "skill");
  const loaded = skills.find(({ sourceInfo }) => files.includes(realpathSync(sourceInfo.path)));
  if (!loaded) return { kind: "ignoredSkill", names: [files[0]] };
  const listed = Array.from(ctx.getSystemPrompt().matchAll(/<location>(.*)<\/location>/g));
  const isListed = listed.some(([, path]) => unescapeXml(path) === loaded.sourceInfo.path);
  return isListed || !mustBeListed ? undefined : { kind: "unlistedSkill", names: [files[0]] };
}

function unescapeXml(text) {
  const signs = { amp: "&", lt: "<", gt: ">", quot: '"', apos: "'" };
  return text.replace(/&(amp|lt|gt|quot|apos);/g, (_entity, name) => signs[name]);
}

// Wait for the MCP servers of these tools, and make each tool callable. By default only codemode
// can call a server's tools, and the task's list of tools may leave codemode out.
async function connectMcpTools(pi, names) {
  if (names.length === 0) return;
  const isNeeded = ({ namespace }) => names.some((name) => name.startsWith(namespace.name));
  const connecting = (pi.getPendingNamespaces?.() ?? []).filter(isNeeded);
  await Promise.allSettled(connecting.map(({ ready }) => ready));
  const usable = usableTools(pi);
  const unreached = names.filter((name) => !usable.has(name));
  if (unreached.length > 0) pi.setActiveTools([...pi.getActiveTools(), ...unreached]);
}

function problemAtPrompt(pi, { content }, checks) {
  const images = Array.isArray(content) ? content.filter(({ type }) => type === "image") : [];
  if (images.length < checks.images) return { kind: "images", names: [] };
  const usable = usableTools(pi);
  const unknown = checks.tools.filter((name) => isMcp(name) && !usable.has(name));
  return unknown.length > 0 ? { kind: "mcp", names: unknown } : undefined;
}

/** Return the names of the tools that the model can call, directly or through another tool. */
export function usableTools(pi) {
  const active = pi.getActiveTools();
  const reachesOthers = active.includes("codemode") || active.includes("tool_search");
  const others = reachesOthers ? pi.getAllTools() : [];
  const indirect = others.filter(({ exposure }) => ["codemode", "deferred"].includes(exposure));
  return new Set([...active, ...indirect.map(({ name }) => name)]);
}

function isMcp(name) {
  return name.startsWith("mcp__");
}
