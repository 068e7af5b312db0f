// Our extension for a child's Pi process. It does what Pi's flags cannot do, and reads the
// JSON file that `invocation.py` wrote for the task.
import { readFileSync } from "node:fs";

import { answerTool } from "./answer.mjs";
import { openChannel } from "./channel.mjs";
import { guardCheckout } from "./checkout.mjs";
import { checkStart } from "./checks.mjs";

const FLAG = "nursery-agents-task";

export default function (pi) {
  // The file is named by a flag, because a Pi that the agent starts would inherit a variable.
  pi.registerFlag(FLAG, { type: "string", description: "Set by nursery-agents" });
  let config;
  const task = () => (config ??= JSON.parse(readFileSync(pi.getFlag(FLAG), "utf8")));

  // A flag has no value until the session starts.
  pi.on("session_start", () => {
    if (task().answerTool) pi.registerTool(answerTool(task().answerTool));
  });

  guardCheckout(pi, () => task().location);
  openChannel(pi, () => task().channel);
  checkStart(
    pi,
    () => task().checks,
    () => globalThis[Symbol.for("nursery-agents.sdk")], // `sdk.ts` sets this.
  );

  // The task's system prompt is added here, because the flag --append-system-prompt would replace
  // the user's APPEND_SYSTEM.md.
  pi.on("before_agent_start", (event) => {
    const text = task().systemPrompt;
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
