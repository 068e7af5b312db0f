// The tool for a typed answer. The supervisor reads its arguments from the events.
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
