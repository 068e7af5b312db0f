// The tool for a typed answer. The supervisor reads its arguments from the events.
export function answerTool(declaration) {
  return {
    ...declaration,
    label: "Answer",
    execute: async () => ({
      content: [{ type: "text", text: "Received." }],
      details: {},
      terminate: true,
    }),
  };
}
