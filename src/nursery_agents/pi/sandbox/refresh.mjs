// Has a Pi outside any sandbox refresh an OAuth login, with Pi's own code and under Pi's own lock.
// That Pi has no other extension and gets no prompt. It prints no token.
export default function (pi) {
  pi.on("session_start", async (_event, ctx) => {
    try {
      await ctx.modelRegistry.runtime.getAuth(process.env.NURSERY_AGENTS_REFRESH);
    } catch (error) {
      const reasons = new Set([error.message, error.cause?.message]);
      console.error(`nursery-agents:refresh-failed: ${[...reasons].filter(Boolean).join(": ")}`);
    }
  });
}
