// Our extension for a child's Pi process. It does what Pi's flags cannot do, and reads the
// JSON file that `invocation.py` wrote for the task.
import { readFileSync } from "node:fs";

import { answerTool } from "./answer.mjs";
import { openChannel } from "./channel.mjs";
import { guardCheckout } from "./checkout.mjs";
import { checkStart } from "./checks.mjs";
import { connectServers } from "./mcp.mjs";
import { applyModel, registerServer } from "./model.mjs";
import { keepLoginFresh } from "../sandbox/login.mjs";
import { sealWhileToolsRun } from "../sandbox/project_folder.mjs";

const FLAG = "nursery-agents-task";

export default function (pi) {
  // The file is named by a flag, because a Pi that the agent starts would inherit a variable.
  pi.registerFlag(FLAG, { type: "string", description: "Set by nursery-agents" });
  // Pi gives a flag its value only after it has chosen the model, which is too late for a server.
  const file = process.argv[process.argv.lastIndexOf(`--${FLAG}`) + 1];
  const task = JSON.parse(readFileSync(file, "utf8"));

  registerServer(pi, task.model);
  pi.on("session_start", () => {
    if (task.answerTool) pi.registerTool(answerTool(task.answerTool));
  });

  if (task.toSeal) sealWhileToolsRun(pi, task.toSeal);
  guardCheckout(pi, () => task.location);
  const ask = openChannel(pi, () => task.channel);
  if (task.model) applyModel(pi, task.model, ask);
  if (task.isSandboxed) keepLoginFresh(pi, ask);
  const sdk = globalThis[Symbol.for("nursery-agents.sdk")]; // `sdk.ts` has set this, if need be.
  if (task.mcp) connectServers(pi, sdk, task.mcp, ask);
  checkStart(
    pi,
    () => task.checks,
    () => sdk,
  );

  // The task's system prompt is added here, because the flag --append-system-prompt would replace
  // the user's APPEND_SYSTEM.md.
  pi.on("before_agent_start", (event) => {
    const text = task.systemPrompt;
    if (!text) return undefined;
    const before = event.systemPrompt;
    const options = event.systemPromptOptions;
    // Newer versions of Pi render the prompt from these options, which later extensions may edit.
    if (options?.sections) {
      options.appendSystemPrompt = [options.appendSystemPrompt, text].filter(Boolean).join("\n\n");
    }
    return event.systemPrompt === before ? { systemPrompt: `${before}\n\n${text}` } : undefined;
  });
}
