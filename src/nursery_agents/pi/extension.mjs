// Loaded into a child whose task needs what Pi's flags cannot do.
import { readFileSync } from "node:fs";

import { answerTool } from "./answer.mjs";
import { openChannel } from "./channel.mjs";
import { guardCheckout } from "./checkout.mjs";
import { checkStart } from "./checks.mjs";

const FLAG = "nursery-agents-task";

export default function (pi) {
  // A flag, unlike a variable, is not inherited by a Pi that the agent starts.
  pi.registerFlag(FLAG, { type: "string", description: "Set by nursery-agents" });
  let brief;
  const task = () => (brief ??= JSON.parse(readFileSync(pi.getFlag(FLAG), "utf8")));

  // Flags have their values only from now on.
  pi.on("session_start", () => {
    if (task().answerTool) pi.registerTool(answerTool(task().answerTool));
  });

  guardCheckout(pi, () => task().location);
  openChannel(pi, () => task().channel);
  checkStart(
    pi,
    () => task().checks,
    () => globalThis[Symbol.for("nursery-agents.sdk")], // From sdk.ts.
  );

  // --append-system-prompt would take the place of the user's APPEND_SYSTEM.md.
  pi.on("before_agent_start", (event) => {
    const text = task().systemPrompt;
    if (!text) return undefined;
    const before = event.systemPrompt;
    const options = event.systemPromptOptions;
    // Newer versions render the prompt from these options, and later extensions may edit them.
    if (options?.sections) {
      options.appendSystemPrompt = [options.appendSystemPrompt, text].filter(Boolean).join("\n\n");
    }
    return event.systemPrompt === before ? { systemPrompt: `${before}\n\n${text}` } : undefined;
  });
}
