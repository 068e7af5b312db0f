// Warns an agent that makes the same failing tool call again and again. The supervisor counts too,
// in `repeats.py`, and stops the agent. The warning is part of the call's result, because a
// steering message could arrive after the agent's answer, and would then get an answer of its own.

/** Add the warning. `config()` gives its `text`, and `after` how many failures it is due. */
export function warnOfRepeats(pi, config) {
  let calls = [];
  let failing;
  let count = 0;

  // Unlike `tool_result`, this event also comes for a call that Pi has refused.
  pi.on("message_end", ({ message }) => {
    if (message.role === "assistant") calls = message.content;
    if (message.role !== "toolResult") return undefined;
    const call = message.isError && calls.find(({ id }) => id === message.toolCallId);
    const latest = call ? JSON.stringify([call.name, call.arguments]) : undefined;
    count = latest === failing ? count + 1 : 1;
    failing = latest;
    if (!failing || count < config().after) return undefined;
    const warning = { type: "text", text: config().text };
    return { message: { ...message, content: [message.content ?? [], warning].flat() } };
  });
}
