// The checks before a first model call that only code inside Pi can make. `preflight.py` writes
// the orders, and `dialogs.py` reads a refusal.
import { missingPackages } from "./packages.mjs";

const REFUSED = "nursery-agents:refused:";

/** `orders()` gives the checks, or null. `sdk()` gives the exports of Pi's package. */
export function checkStart(pi, orders, sdk) {
  let isRefused = false;
  let hasSeenInput = false;
  let hasSeenPrompt = false;

  // Pi goes on after a handler that throws, so a check that fails must refuse too.
  async function refuseIf(find, ctx) {
    const problem = await find().catch((error) => ({ kind: "unchecked", names: [`${error}`] }));
    if (!problem) return;
    isRefused = true;
    ctx.ui.notify(REFUSED + JSON.stringify(problem), "error");
  }

  // By now every extension has registered its tools.
  pi.on("input", async (_event, ctx) => {
    if (orders() && !hasSeenInput) {
      hasSeenInput = true;
      await refuseIf(() => problemAtInput(pi, ctx, orders(), sdk), ctx);
    }
    return { action: isRefused ? "handled" : "continue" };
  });

  // Only now has Pi prepared the images, and waited for the MCP servers whose tools it declares.
  // Pi awaits this handler before it calls the model.
  pi.on("message_start", async ({ message }, ctx) => {
    if (!orders() || message.role !== "user") return;
    if (!hasSeenPrompt) {
      hasSeenPrompt = true;
      await refuseIf(async () => problemAtPrompt(pi, message, orders()), ctx);
    }
    if (isRefused) ctx.abort();
  });
}

async function problemAtInput(pi, ctx, orders, sdk) {
  const modelsError = orders.modelsFile && ctx.modelRegistry.getError();
  const signs = ["models.json", `Provider "${ctx.model?.provider}"`];
  if (modelsError && signs.some((sign) => modelsError.includes(sign))) {
    return { kind: "models", names: [modelsError] };
  }
  if (orders.packages) {
    const names = await missingPackages(sdk(), ctx.cwd, orders.packages);
    if (names.length > 0) return { kind: orders.packages.checkout ? "uncopied" : "packages", names };
  }
  if (orders.skill && !pi.getCommands().some(({ name }) => name === orders.skill)) {
    return { kind: "skill", names: [orders.skill] };
  }
  const tools = new Map(pi.getAllTools().map((tool) => [tool.name, tool]));
  const unknown = orders.tools.filter((name) => !isMcp(name) && !tools.has(name));
  if (unknown.length > 0) return { kind: "tools", names: unknown };
  // An extension's tool of the same name may need no such program.
  const programs = pi
    .getActiveTools()
    .filter((name) => Object.hasOwn(orders.programs, name))
    .filter((name) => tools.get(name).sourceInfo.source === "builtin")
    .map((name) => orders.programs[name]);
  if (programs.length > 0) return { kind: "programs", names: programs };
  await connectMcpTools(pi, orders.mcpTools);
  return undefined;
}

// By default only codemode reaches a server's tools, and an allowlist may leave codemode out.
async function connectMcpTools(pi, names) {
  if (names.length === 0) return;
  const isNeeded = ({ namespace }) => names.some((name) => name.startsWith(namespace.name));
  const connecting = (pi.getPendingNamespaces?.() ?? []).filter(isNeeded);
  await Promise.allSettled(connecting.map(({ ready }) => ready));
  const usable = usableTools(pi);
  const unreached = names.filter((name) => !usable.has(name));
  if (unreached.length > 0) pi.setActiveTools([...pi.getActiveTools(), ...unreached]);
}

function problemAtPrompt(pi, { content }, orders) {
  const images = Array.isArray(content) ? content.filter(({ type }) => type === "image") : [];
  if (images.length < orders.images) return { kind: "images", names: [] };
  const usable = usableTools(pi);
  const unknown = orders.tools.filter((name) => isMcp(name) && !usable.has(name));
  return unknown.length > 0 ? { kind: "mcp", names: unknown } : undefined;
}

function usableTools(pi) {
  const active = pi.getActiveTools();
  const reachesOthers = active.includes("codemode") || active.includes("tool_search");
  const others = reachesOthers ? pi.getAllTools() : [];
  const indirect = others.filter(({ exposure }) => ["codemode", "deferred"].includes(exposure));
  return new Set([...active, ...indirect.map(({ name }) => name)]);
}

function isMcp(name) {
  return name.startsWith("mcp__");
}
