// A child's questions to its supervisor. They travel as dialogs, so in the order of its events
// and on a stream that no command inherits. `dialogs.py` is the other end.
import { randomUUID } from "node:crypto";

import { Tools } from "./tools.mjs";

// It tells ours from other dialogs. A reload keeps it, since the supervisor takes only the first.
const KEY = Symbol.for("nursery-agents.channel");
const TITLE = (globalThis[KEY] ??= `nursery-agents:channel:${randomUUID()}`);
const ENVELOPE_BYTES = 300;

/** `brief()` says what the task needs, once the session has started. */
export function openChannel(pi, brief) {
  async function ask(question, signal, { ui }) {
    const id = randomUUID();
    const text = JSON.stringify({ id, ...question });
    if (Buffer.byteLength(JSON.stringify(text)) + ENVELOPE_BYTES > brief().maxBytes) {
      const what = question.caller?.branch ? "conversation to fork" : "call";
      throw new Error(`The ${what} takes over ${brief().maxBytes} bytes (max_line_bytes).`);
    }
    const reply = await ui.input(TITLE, text, { signal });
    if (typeof reply !== "string") {
      ui.notify(`${TITLE} ${id}`);
      throw new Error(signal?.aborted ? "Operation aborted" : "The supervisor gave no answer.");
    }
    const { value, error } = JSON.parse(reply);
    if (error !== null) throw new Error(error);
    return value;
  }

  const tools = new Tools(pi, ask);

  pi.on("session_start", (_event, ctx) => {
    if (!brief()) return;
    ctx.ui.notify(TITLE);
    for (const declaration of brief().tools) tools.register(declaration);
  });

  // Pi blocks a call if this throws, so all that is not a yes denies it.
  pi.on("tool_call", async ({ toolName: name, toolCallId, input }, ctx) => {
    if (!brief()?.approves || brief().unasked.includes(name)) return;
    const question = { name, call_id: toolCallId, arguments: tools.argumentsOf(input) };
    await ask({ kind: "approve", ...question }, ctx.signal, ctx);
  });
}
