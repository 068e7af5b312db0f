// Keeps the login of a sandboxed Pi fresh. Before each model call, the supervisor gives the latest
// OAuth token and the latest text of each file with a key. `login.py` describes those.
import { writeFileSync } from "node:fs";

/** Have each model call renew the login first. `ask` puts a question to the supervisor. */
export function keepLoginFresh(pi, ask) {
  let isSetUp = false;
  let mayChange = true;

  async function renew(runtime, signal, ctx) {
    const login = JSON.parse(await ask({ kind: "login" }, signal, ctx));
    mayChange = login !== null;
    if (!mayChange) return;
    for (const [path, text] of Object.entries(login.files)) writeFileSync(path, text);
    if (login.credential) {
      await runtime.credentials.modify(login.provider, async () => login.credential);
    }
  }

  // Pi reads no reply before its first input, so an earlier question would wait for ever.
  pi.on("input", (_event, ctx) => {
    if (isSetUp) return;
    isSetUp = true;
    const { runtime } = ctx.modelRegistry;
    const getAuth = runtime.getAuth.bind(runtime);
    runtime.getAuth = async (model, overrides) => {
      if (mayChange) await renew(runtime, overrides?.signal, ctx);
      return getAuth(model, overrides);
    };
  });
}
