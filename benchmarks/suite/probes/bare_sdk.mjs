// Runs prompts as sessions of Pi's SDK, with no supervision, and prints each prompt's outcome.
// Usage: node bare_sdk.mjs PI_BUNDLE CONCURRENCY < PROMPTS
import { enableCompileCache } from "node:module";
import { json } from "node:stream/consumers";

const [bundle, concurrency] = process.argv.slice(2);
enableCompileCache();
const pi = await import(bundle);
const cwd = process.cwd();
const agentDir = pi.getAgentDir();
const modelRuntime = await pi.ModelRuntime.create();

async function run(prompt) {
  const settingsManager = pi.SettingsManager.create(cwd, agentDir);
  const resourceLoader = new pi.DefaultResourceLoader({ cwd, agentDir, settingsManager });
  await resourceLoader.reload();
  const sessionManager = pi.SessionManager.inMemory(cwd);
  const parts = { modelRuntime, settingsManager, resourceLoader, sessionManager };
  const { session } = await pi.createAgentSession({ cwd, agentDir, ...parts });
  await session.prompt(prompt);
  const answer = session.getLastAssistantText() ?? "";
  session.dispose();
  return answer;
}

const prompts = (await json(process.stdin)).values();
const outcomes = {};
async function work() {
  for (const prompt of prompts) outcomes[prompt] = [await run(prompt)];
}
await Promise.all(Array.from({ length: Number(concurrency) }, work));
process.stdout.write(JSON.stringify(outcomes), () => process.exit(0));
