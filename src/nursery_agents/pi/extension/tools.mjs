// Registers tools with Pi whose calls the supervisor runs. Both a child's Pi and the user's own Pi
// use this class.
import { checkedQuickly, isJsonString } from "./outline.mjs";

export class Tools {
  #pi;
  #ask;
  #names = new Set();
  #justStarted = new Map();
  #asWritten = new WeakMap();

  /** `ask(question, signal, ctx)` gives the reply's text, or throws its error. */
  constructor(pi, ask) {
    this.#pi = pi;
    this.#ask = ask;
    // Pi coerces arguments, for example null to 0, so these handlers keep the arguments as the
    // model wrote them. Pi prepares the calls of a message one at a time.
    pi.on("tool_execution_start", ({ toolCallId, toolName, args }) => {
      if (this.#names.has(toolName)) this.#justStarted.set(toolCallId, args);
    });
    pi.on("tool_call", ({ toolCallId, toolName, input }) => {
      if (this.#names.has(toolName)) this.#asWritten.set(input, this.#justStarted.get(toolCallId));
    });
    pi.on("tool_execution_end", ({ toolCallId }) => {
      this.#justStarted.delete(toolCallId);
    });
  }

  /** Return the arguments that a tool will run with: for our tools, those that the model wrote. */
  argumentsOf(input) {
    return this.#asWritten.get(input) ?? input;
  }

  register(declaration, more = {}) {
    const { name } = declaration;
    this.#names.add(name);
    this.#pi.registerTool({
      ...declaration,
      label: name,
      prepareArguments: checkedQuickly(declaration.parameters, withoutNulls),
      execute: async (callId, input, signal, _onUpdate, ctx) => {
        const written = this.argumentsOf(input);
        const question = { kind: "call", name, call_id: callId, arguments: written };
        if (name === "subagent") question.caller = describeCaller(this.#pi, ctx, callId, input);
        const text = await this.#ask(question, signal, ctx);
        return { content: [{ type: "text", text }], details: {} };
      },
      ...more,
    });
  }
}

// Drop the nulls of optional fields, so that Pi's own check passes. The supervisor still gets the
// arguments as they were written.
function withoutNulls(data, { items, properties, required } = {}) {
  if (Array.isArray(data)) return data.map((item) => withoutNulls(item, items));
  if (!properties || !data || typeof data !== "object") return data;
  const kept = Object.entries(data).filter(([k, v]) => v !== null || required?.includes(k));
  return Object.fromEntries(kept.map(([k, v]) => [k, withoutNulls(v, properties[k])]));
}

function describeCaller(pi, ctx, callId, input) {
  const tasks = [input, parsed(input.tasks)].flat().map(parsed);
  const forks = tasks.some((each) => each?.context === "forked");
  return {
    tools: pi.getActiveTools(),
    model: ctx.model ? `${ctx.model.provider}/${ctx.model.id}` : null,
    thinking: pi.getThinkingLevel(),
    branch: forks ? branchToFork(ctx.sessionManager, callId) : null,
  };
}

// Read a string of JSON as the supervisor will. The supervisor refuses a string that is no JSON.
function parsed(value) {
  try {
    return isJsonString(value) ? JSON.parse(value) : value;
  } catch {
    return value;
  }
}

// Return the conversation to fork. It is read from memory, because there may be no session file, or
// the file may end in another branch. The message with this call is left out, or the fork would
// find that it has already delegated its own task.
function branchToFork(session, callId) {
  const entries = session.getBranch();
  const isThisCall = ({ type, id }) => type === "toolCall" && `${callId}/`.startsWith(`${id}/`);
  const end = entries.findLastIndex(
    ({ message }) => message?.role === "assistant" && message.content.some(isThisCall),
  );
  return [session.getHeader(), ...(end < 0 ? entries : entries.slice(0, end))];
}
