// Has a Pi with no settings load the code that a child's Pi loads, so that Node caches that code.
// Each call below is given up before its request is sent.
const APIS = ["anthropic-messages", "openai-completions", "openai-responses"];
const PROVIDER = "nursery-agents-warm";

export default function (pi) {
  const cost = { input: 0, output: 0, cacheRead: 0, cacheWrite: 0 };
  const model = { cost, input: ["text"], contextWindow: 100_000, maxTokens: 100 };
  const models = APIS.map((api) => ({ ...model, api, id: api, name: api }));
  pi.registerProvider(PROVIDER, { baseUrl: "http://unused.invalid", apiKey: "none", models });

  pi.on("session_start", async (_event, ctx) => {
    await import("../extension/main.mjs");
    const { runtime } = ctx.modelRegistry;
    const context = { messages: [{ role: "user", content: "", timestamp: 0 }] };
    const onPayload = () => {
      throw new Error("This request is not to be sent.");
    };
    for (const api of APIS) {
      await runtime.completeSimple(runtime.getModel(PROVIDER, api), context, { onPayload });
    }
  });
}
