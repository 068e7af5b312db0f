// The tool with which an agent gives a typed answer. It only ends the run, because the supervisor
// reads the answer from the tool call's event.
import { checkedQuickly } from "./outline.mjs";

export function answerTool(declaration) {
  return {
    ...declaration,
    label: "Answer",
    prepareArguments: checkedQuickly(declaration.parameters),
    execute: async () => ({
      content: [{ type: "text", text: "Received." }],
      details: {},
      terminate: true,
    }),
  };
}
