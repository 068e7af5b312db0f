// Holds each model call until the supervisor admits it, and tells the supervisor what it needs in
// order to go on after a refusal: the provider's response, and the conversation.
import { once } from "node:events";

// Only these headers of a refusal say when to try again. Other headers may have secrets.
const TIMING_HEADER = /retry|rate-?limit|reset|^x-codex-(primary|secondary)-|^date$/;
const HEADER_CHARS = 100;
// A character of an entry takes at most this many bytes in a line of Pi's, which escapes it again.
const BYTES_PER_CHAR = 6;
export const ENVELOPE_BYTES = 300;

export function holdCalls(pi, config, { ask, tell }) {
  let hasReply = false;
  let isWarming = false;
  let isSettling = false;
  let summarySignal; // This aborts the summary that is under way, if any.
  let sent = { session: undefined, count: 0 };

  // Send the session's new entries, and return whether there were any.
  function sendEntries(ctx) {
    if (!hasReply || !config().sendsEntries) return false;
    const header = ctx.sessionManager.getHeader();
    const entries = ctx.sessionManager.getEntries();
    const isWhole = header.id !== sent.session;
    const added = isWhole ? [header, ...entries] : entries.slice(sent.count);
    sent = { session: header.id, count: entries.length };
    if (added.length === 0) return false;
    const text = added.map((entry) => `${JSON.stringify(entry)}\n`).join("");
    const size = Math.max(Math.floor((config().maxBytes - ENVELOPE_BYTES) / BYTES_PER_CHAR), 1);
    let start = 0;
    for (; start + size < text.length; start += size) {
      tell("part", text.slice(start, start + size), ctx);
    }
    tell(isWhole ? "session" : "entries", text.slice(start), ctx);
    return true;
  }

  // Pi awaits this event before each call, also for a retry, a summary or a warm cache. Unlike
  // `before_provider_request`, the event does not depend on the provider's code.
  pi.on("before_provider_headers", async (_event, ctx) => {
    sendEntries(ctx);
    const name = `${ctx.model?.provider}/${ctx.model?.id}`;
    const question = { kind: "pause", name, isOptional: isWarming };
    isWarming = false;
    // Pi makes the call even if this handler throws. Only an abort keeps the call back.
    const summary = question.isOptional ? undefined : summarySignal;
    await ask(question, summary ?? ctx.signal, ctx).catch(async () => {
      ctx.abort();
      // Older versions of Pi abort a summary only when the session ends.
      if (summary && !summary.aborted) await once(summary, "abort");
    });
  });

  // Each of these events comes just before a call, and so tells what the call is for.
  for (const event of ["cache_warming_decision", "turn_start", "session_before_compact"]) {
    pi.on(event, ({ signal }) => {
      isWarming = event === "cache_warming_decision";
      if (!isWarming) summarySignal = event === "session_before_compact" ? signal : undefined;
    });
  }

  // Pi summarises a full conversation after its last answer. To wait for that call, or to be
  // refused it, would hold up or fail work that is done. Pi does the same before the next prompt.
  pi.on("session_before_compact", ({ reason, willRetry }) =>
    isSettling && reason !== "manual" && !willRetry ? { cancel: true } : undefined,
  );
  for (const event of ["agent_start", "agent_end", "agent_settled"]) {
    pi.on(event, () => {
      isSettling = event === "agent_end";
    });
  }

  pi.on("after_provider_response", ({ status, headers }, ctx) => {
    if (status < 400) return;
    const timing = Object.entries(headers ?? {})
      .map(([name, value]) => [name.toLowerCase(), `${value}`.slice(0, HEADER_CHARS)])
      .filter(([name]) => TIMING_HEADER.test(name));
    tell("refusal", JSON.stringify({ status, headers: Object.fromEntries(timing) }), ctx);
  });

  pi.on("message_end", ({ message }) => {
    hasReply ||= message.role === "assistant" && !["error", "aborted"].includes(message.stopReason);
  });

  pi.on("tool_call", async ({ toolName }, ctx) => {
    if (config().unasked.includes(toolName) || !sendEntries(ctx)) return;
    if (config().savesBeforeTools) await ask({ kind: "pause", name: null }, ctx.signal, ctx);
  });

  pi.on("agent_end", (_event, ctx) => {
    sendEntries(ctx);
  });
}
