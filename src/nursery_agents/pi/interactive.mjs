// The `subagent` tool in a Pi that is no child. `cli/inside_pi` does the work, and this relays.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { Tools } from "./tools.mjs";

const NAME = "nursery-agents";
const STDERR_CHARS = 2000;

export default function (pi, { command, tool, options }, parseArgs) {
  let supervisor;
  let isOver = false;
  let wasAborted = false;

  function ask(question, signal, ctx) {
    if (isOver) throw new Error("This session is being shut down.");
    if (!supervisor?.isAlive) {
      const flags = [...parseArgs(process.argv.slice(2)).unknownFlags];
      supervisor = new Supervisor(pi, ctx, command, { ...options, extension_flags: flags });
    }
    return supervisor.ask({ ...question, cwd: ctx.cwd }, signal);
  }

  const tools = new Tools(pi, ask);

  pi.on("session_start", async (_event, ctx) => {
    if (pi.getAllTools().some(({ name }) => name === tool.name)) {
      ctx.ui.notify(`${NAME} is off: another extension has a tool "${tool.name}"`, "warning");
      return;
    }
    tools.register(tool, { promptSnippet: "Hand tasks to other agents, one or several at once" });
    // By the reply, the answers that came meanwhile are in the session.
    if (recordsOf(ctx).some((record) => !record.ended)) {
      await ask({ kind: "command", line: "" }, undefined, ctx);
    }
  });

  pi.on("agent_start", () => supervisor?.holdNews());
  pi.on("agent_end", (_event, ctx) => void (wasAborted = ctx.signal?.aborted ?? false));
  pi.on("agent_settled", () => supervisor?.releaseNews({ mayWake: !wasAborted }));

  pi.registerCommand("subagents", {
    description: "Show your subagents, and answer their questions. Or: cancel [ID], steer ID TEXT",
    handler: async (line, ctx) => {
      try {
        const hasAny = supervisor || recordsOf(ctx).length > 0;
        const text = hasAny && (await ask({ kind: "command", line }, undefined, ctx));
        ctx.ui.notify(text || "There are none.", "info");
      } catch (error) {
        if (!isOver) ctx.ui.notify(error.message, "error");
      }
    },
  });

  pi.on("session_shutdown", async () => {
    isOver = true;
    await supervisor?.close();
  });
}

// The latest of each subagent.
function recordsOf(ctx, entries = ctx.sessionManager.getEntries()) {
  const ours = entries.filter((entry) => entry.type === "custom" && entry.customType === NAME);
  return [...new Map(ours.map(({ data }) => [data.id, data])).values()];
}

// Its stdin is a socket that no other process has. Once that closes, for whatever reason, it
// cancels its children or lets go of them.
class Supervisor {
  isAlive = true;
  #pi;
  #ctx;
  #ui;
  #process;
  #gone;
  #waiting = new Map();
  #dialog;
  #news = [];
  #count = 0;
  #isClosing = false;

  constructor(pi, ctx, [program, ...args], options) {
    [this.#pi, this.#ctx, this.#ui] = [pi, ctx, ctx.ui];
    // In a session of its own, so that no signal from the terminal cuts a teardown short.
    const child = (this.#process = spawn(program, args, { cwd: ctx.cwd, detached: true }));
    let lastWords = "";
    child.stderr.setEncoding("utf8").on("data", (text) => {
      lastWords = (lastWords + text).slice(-STDERR_CHARS);
    });
    child.on("error", (error) => (lastWords = `${error.message}. Run ${NAME} install-extension.`));
    child.stdin.on("error", () => {}); // Its exit will tell why.
    createInterface(child.stdout).on("line", (line) => this.#obey(JSON.parse(line)));
    this.#gone = new Promise((resolve) => child.on("close", resolve)).then((code) => {
      const reason = lastWords.trim().split("\n").at(-1) || child.signalCode || `exit code ${code}`;
      this.#end(`The supervisor of subagents has ended: ${reason}`);
    });
    this.#send({
      ...options,
      argv: [process.execPath, ...process.argv.slice(1)],
      has_ui: ctx.hasUI,
      is_busy: !ctx.isIdle(),
      is_trusted: ctx.isProjectTrusted(),
      session: ctx.sessionManager.getSessionId(),
      records: recordsOf(ctx),
    });
  }

  // After an abort it still waits, so that Esc returns once the subagents are gone.
  async ask(question, signal) {
    if (signal?.aborted) throw new Error("Operation aborted");
    const id = `${++this.#count}`;
    const withdraw = () => this.#send({ kind: "withdraw", id });
    signal?.addEventListener("abort", withdraw);
    const reply = new Promise((resolve) => this.#waiting.set(id, resolve));
    this.#send({ ...question, id });
    const { value, error } = await reply;
    this.#waiting.delete(id);
    signal?.removeEventListener("abort", withdraw);
    if (error) throw new Error(error);
    return value;
  }

  // Pi's own queue is no place for an answer, since Esc clears that.
  holdNews() {
    this.#send({ kind: "busy" });
  }

  releaseNews({ mayWake }) {
    if (!this.#ctx.hasUI) return; // `pi -p` prints nothing unless the last word is the model's.
    for (const news of this.#news.splice(0)) this.#tell({ ...news, wakes: news.wakes && mayWake });
    this.#send({ kind: "idle", may_wake: mayWake });
  }

  async close() {
    this.#isClosing = true;
    this.#process.stdin.end();
    await this.#gone;
    for (const news of this.#news.splice(0)) this.#tell(news);
  }

  #send(message) {
    this.#process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  #obey({ kind, ...message }) {
    if (kind === "reply") this.#waiting.get(message.id)?.(message);
    else if (kind === "view") this.#show(message);
    else if (kind === "record") this.#pi.appendEntry(NAME, message);
    else if (kind === "usage") this.#pi.appendUsage?.({ kind: "subagent", ...message });
    else if (kind === "dialog") this.#putToUser(message);
    else if (kind === "dismiss") this.#dialog?.abort();
    else if (kind === "notice") this.#ui.notify(message.text, "warning");
    else if (kind === "news" && this.#ctx.isIdle()) this.#tell(message);
    else if (kind === "news") this.#news.push(message);
  }

  #tell({ text, wakes, ids }) {
    // The entry of a subagent's start is not in a branch that the user has moved to since.
    const branch = this.#ctx.sessionManager.getBranch().filter(({ data }) => !data?.ended);
    const isExpected = recordsOf(this.#ctx, branch).some(({ id }) => ids.includes(id));
    const triggerTurn = wakes && isExpected && !this.#isClosing;
    const news = { customType: NAME, content: text, display: true };
    this.#pi.sendMessage(news, { deliverAs: "followUp", triggerTurn });
  }

  #show({ status, lines }) {
    this.#ui.setStatus(NAME, status || undefined);
    this.#ui.setWidget(NAME, lines?.length ? lines : undefined);
  }

  async #putToUser({ id, method, title, content }) {
    const { signal } = (this.#dialog = new AbortController());
    const value = await this.#ui[method](title, content, { signal }).catch(() => null);
    this.#send({ kind: "answer", id, value: value ?? null });
  }

  #end(error) {
    this.isAlive = false;
    this.#dialog?.abort();
    this.#show({});
    if (this.#waiting.size === 0 && !this.#isClosing) this.#ui.notify(error, "error");
    for (const resolve of this.#waiting.values()) resolve({ error });
  }
}
