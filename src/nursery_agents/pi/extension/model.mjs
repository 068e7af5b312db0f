// Gives a child's Pi the task's own server, key, temperature and limit on the reply, or refuses the
// task. `model_config.py` writes the configuration. The model runtime must be the child's own.
import { refuse } from "./checks.mjs";
import { isObject } from "./outline.mjs";

const OUTPUT_LIMIT = /^max_?(output_?|completion_?)?tokens$/i;
const KEY_VARIABLE = /KEY|TOKEN/;

/** Register the task's server, if it has one. Pi must not have chosen its model yet. */
export function registerServer(registry, config) {
  if (config?.server) registry.registerProvider(config.provider, config.server);
}

/** Apply the rest of the configuration. `ask` puts a question to the supervisor. */
export function applyModel(pi, config, ask) {
  let outcome;

  // Pi reads no reply until its session has started, so this handler must not wait for the key.
  pi.on("session_start", (_event, ctx) => {
    outcome = setUp(config, ctx, ask).catch((error) => ({
      kind: "unchecked",
      names: [`${error}`],
    }));
  });

  pi.on("input", async (_event, ctx) => {
    const problem = await outcome;
    if (problem) refuse(ctx, problem);
    return { action: problem ? "handled" : "continue" };
  });

  // Pi leaves a setting out of the request if it knows that the model does not take the setting.
  pi.on("before_provider_request", ({ payload }, ctx) => {
    const kind = missingSetting(config, payload);
    if (!kind) return;
    refuse(ctx, { kind, names: [`${ctx.model.provider}/${ctx.model.id}`] });
    ctx.abort();
  });
}

// Return the problem that keeps the task from running, if there is one.
async function setUp(config, ctx, ask) {
  // Pi has no public way for an extension to put a key ahead of a login, as `--api-key` does.
  const { runtime } = ctx.modelRegistry;
  addSettings(runtime, config, ctx.sessionManager.getSessionId());
  const provider = runtime.getProvider(ctx.model?.provider);
  if (!provider) return undefined; // Pi explains that it has no model.
  if (config.provider && provider.id.toLowerCase() !== config.provider) {
    return { kind: "provider", names: [provider.id] };
  }
  let key;
  if (config.hasKey) {
    if (!provider.auth.apiKey) return { kind: "keyless", names: [provider.id] };
    key = await ask({ kind: "key" }, undefined, ctx);
  } else if (config.keyVariables.length > 0 && (await hasLogin(runtime, provider))) {
    const { auth, names } = await resolveWithoutLogin(provider, config.keyVariables);
    if (names.length === 0) return undefined;
    key = names.map((name) => process.env[name]).find((value) => value === auth.apiKey);
    if (!key) return { kind: "login", names };
  }
  if (key) await runtime.setRuntimeApiKey(provider.id, key, { allowNetwork: false });
  return undefined;
}

function addSettings(runtime, { temperature, maxTokens }, sessionId) {
  if (!isSet(temperature) && !isSet(maxTokens)) return;
  const stream = runtime.streamSimple.bind(runtime);
  runtime.streamSimple = (model, context, options) => {
    const changed = { ...options };
    if (isSet(temperature)) {
      changed.temperature = temperature;
      // A temperature in `models.json` would otherwise come first.
      changed.samplingParams = { ...changed.samplingParams, temperature };
    }
    // A call for a summary has another id, and a call that warms a cache has a limit already.
    if (isSet(maxTokens) && changed.sessionId === sessionId) {
      changed.maxTokens ??= Math.min(maxTokens, model.maxTokens || Infinity);
    }
    return stream(model, context, changed);
  };
}

async function hasLogin(runtime, provider) {
  return (await runtime.listCredentials()).some(({ providerId }) => providerId === provider.id);
}

// Find the credentials that the provider would take from the task's variables, and the names of
// those variables. Inherited keys are hidden, since the provider may prefer one of them.
async function resolveWithoutLogin(provider, variables) {
  const read = new Set();
  const env = async (name) => {
    if (variables.includes(name)) read.add(name);
    return read.has(name) || !KEY_VARIABLE.test(name) ? process.env[name] : undefined;
  };
  const { signal } = new AbortController();
  const input = { ctx: { env, fileExists: async () => false }, signal };
  // A key in `models.json` may name a variable that is not set, which is an error only here.
  const found = await provider.auth.apiKey?.resolve(input).catch(() => undefined);
  return { auth: found?.auth, names: found ? [...read] : [] };
}

// Each API has the settings either at the top of its request, or in an object there.
function missingSetting({ temperature, maxTokens }, payload) {
  const holders = [payload, ...Object.values(payload)].filter(isObject);
  const fields = holders.flatMap(Object.entries).filter(([, value]) => isSet(value));
  if (isSet(temperature) && !fields.some(([name]) => name === "temperature")) return "temperature";
  if (isSet(maxTokens) && !fields.some(([name]) => OUTPUT_LIMIT.test(name))) return "replyLimit";
  return undefined;
}

function isSet(value) {
  return value !== null && value !== undefined;
}
