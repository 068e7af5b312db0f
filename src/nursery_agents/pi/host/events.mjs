// Strips from Pi's events what `translate.py` would not look at. Most of their bytes are repeats.

// This is twice one more than the characters of a preview, because a character may take two UTF-16
// units.
const PREVIEW_UNITS = 4002;

export function slimEvent(event) {
  const { type, toolCallId } = event;
  switch (type) {
    case "message_end":
      return event.message.role === "system" ? undefined : event;
    case "tool_execution_update":
      return { type, toolCallId, partialResult: preview(event.partialResult) };
    case "tool_execution_end":
      return { type, toolCallId, result: preview(event.result), isError: event.isError };
    case "message_start":
    case "turn_end":
    case "agent_end":
      return { type };
    case "entry_appended":
      return event.entry?.type === "usage" ? event : undefined;
    default:
      return event;
  }
}

// Return the end of a tool result's text. An extension can give a result any shape.
function preview(result) {
  let text = result?.content ?? result;
  if (Array.isArray(text)) {
    const blocks = text.filter((block) => block?.type === "text" && typeof block.text === "string");
    text = blocks.map((block) => block.text).join("");
  }
  return typeof text === "string" ? text.slice(-PREVIEW_UNITS) : "";
}
