// Tools that the supervisor runs, for a child and for a Pi that is no child.
import { checkedQuickly } from "./outline.mjs";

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
    // Pi coerces arguments, null to 0 for one. It prepares a message's calls one at a time.
    pi.on("tool_execution_start", ({ toolCallId, toolName, args }) => {
      if (this.#names.has(toolName)) this.#justStarted.set(toolCallId, args);
    });
    pi.on("tool_call", ({ toolCallId, toolName, input }) => {
      if (this.#names.has(toolName)) this.#asWritten.set(input, this.#justStarted.get(toolCallId));
    });
    pi.on("tool_execution_end", ({ toolCallId }) => void this.#justStarted.delete(toolCallId));
  }

  /** The arguments that a tool will run with. */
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
        const question = { kind: "call", name, call_id: callId, arguments: this.argumentsOf(input) };
        if (name === "subagent") question.caller = describeCaller(this.#pi, ctx, callId, input);
        const text = await this.#ask(question, signal, ctx);
        return { content: [{ type: "text", text }], details: {} };
      },
      ...more,
    });
  }
}

// Only so that Pi's own check passes. The supervisor reads the arguments as they were written.
function withoutNulls(data, { items, properties, required } = {}) {
  if (Array.isArray(data)) return data.map((item) => withoutNulls(item, items));
  if (!properties || !data || typeof data !== "object") return data;
  const kept = Object.entries(data).filter(([k, v]) => v !== null || required?.includes(k));
  return Object.fromEntries(kept.map(([k, v]) => [k, withoutNulls(v, properties[k])]));
}

function describeCaller(pi, ctx, callId, input) {
  const forks = [input, input.tasks].flat().some((each) => each?.context === "forked");
  return {
    tools: pi.getActiveTools(),
    model: ctx.model ? `${ctx.model.provider}/${ctx.model.id}` : null,
    thinking: pi.getThinkingLevel(),
    branch: forks ? liveBranch(ctx.sessionManager, callId) : null,
  };
}

// From memory: there may be no file, or it may end in another branch. The message with this very
// call is left out, or the fork would find that it has delegated its own task.
function liveBranch(session, callId) {
  const entries = session.getBranch();
  const isThisCall = (block) => block.type === "toolCall" && `${callId}/`.startsWith(`${block.id}/`);
  const end = entries.findLastIndex(
    ({ message }) => message?.role === "assistant" && message.content.some(isThisCall),
  );
  return [session.getHeader(), ...(end < 0 ? entries : entries.slice(0, end))];
}
