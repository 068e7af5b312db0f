// Carries a child's questions and notices to its supervisor. Each travels as one of Pi's dialogs or
// notices, so it stays in order with the child's events, on a stream that no shell command
// inherits. `dialogs.py` is the other end.
import { randomUUID } from "node:crypto";

import { ENVELOPE_BYTES, holdCalls } from "./holding.mjs";
import { warnOfRepeats } from "./repeats.mjs";
import { Tools } from "./tools.mjs";

// This title tells our dialogs from other extensions' dialogs. It is global so that it survives a
// reload of the extension, because the supervisor accepts only the first title that it sees.
const KEY = Symbol.for("nursery-agents.channel");
globalThis[KEY] ??= `nursery-agents:channel:${randomUUID()}`;
const TITLE = globalThis[KEY];

/** Set up the channel, and return `ask`. Once the session has started, `config()` has settings. */
export function openChannel(pi, config) {
  function tell(kind, text, { ui }) {
    ui.notify(`${TITLE} ${kind} ${text}`);
  }

  async function ask(question, signal, ctx) {
    const id = randomUUID();
    const text = JSON.stringify({ id, ...question });
    if (Buffer.byteLength(JSON.stringify(text)) + ENVELOPE_BYTES > config().maxBytes) {
      const what = question.caller?.branch ? "conversation to fork" : "call";
      throw new Error(`The ${what} takes over ${config().maxBytes} bytes (max_line_bytes).`);
    }
    const reply = await ctx.ui.input(TITLE, text, { signal });
    if (typeof reply !== "string") {
      tell("withdrawn", id, ctx);
      throw new Error(signal?.aborted ? "Operation aborted" : "The supervisor gave no answer.");
    }
    const { value, error } = JSON.parse(reply);
    if (error !== null) throw new Error(error);
    return value;
  }

  const tools = new Tools(pi, ask);

  pi.on("session_start", (_event, ctx) => {
    tell("open", "", ctx);
    for (const declaration of config().tools) tools.register(declaration);
  });

  // Pi blocks the call if this handler throws, so anything but an approval denies the call.
  pi.on("tool_call", async ({ toolName: name, toolCallId, input }, ctx) => {
    if (!config().approves || config().unasked.includes(name)) return;
    const question = { name, call_id: toolCallId, arguments: tools.argumentsOf(input) };
    await ask({ kind: "approve", ...question }, ctx.signal, ctx);
  });

  holdCalls(pi, config, { ask, tell });
  warnOfRepeats(pi, () => config().repeats);
  return ask;
}
