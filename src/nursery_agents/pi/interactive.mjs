// The extension that gives the user's own Pi the `subagent` tool and the command `/subagents`. It
// only relays: a Python process, `cli/inside_pi`, supervises the subagents.
import { spawn } from "node:child_process";
import { createInterface } from "node:readline";

import { Tools } from "./extension/tools.mjs";

const NAME = "nursery-agents";
const STDERR_CHARS = 2000;

export default function (pi, { command, tool, options }, parseArgs) {
  let supervisor;
  let isShuttingDown = false;
  let wasAborted = false;

  function ask(question, signal, ctx) {
    if (isShuttingDown) throw new Error("This session is being shut down.");
    if (!supervisor?.isAlive) {
      const flags = [...parseArgs(process.argv.slice(2)).unknownFlags];
      supervisor = new SupervisorProcess(pi, ctx, command, { ...options, extension_flags: flags });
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
    // An empty command starts the supervisor. By the time it replies, it has added to the session
    // the answers that came while Pi was not running.
    if (recordsOf(ctx).some((record) => !record.ended)) {
      await ask({ kind: "command", line: "" }, undefined, ctx);
    }
  });

  pi.on("agent_start", () => supervisor?.holdNews());
  pi.on("agent_end", (_event, ctx) => {
    wasAborted = ctx.signal?.aborted ?? false;
  });
  pi.on("agent_settled", () => supervisor?.releaseNews({ mayWake: !wasAborted }));

  pi.registerCommand("subagents", {
    description: "Show your subagents, and answer their questions. Or: cancel [ID], steer ID TEXT",
    handler: async (line, ctx) => {
      try {
        const hasAny = supervisor || recordsOf(ctx).length > 0;
        const text = hasAny ? await ask({ kind: "command", line }, undefined, ctx) : "";
        ctx.ui.notify(text || "There are none.", "info");
      } catch (error) {
        if (!isShuttingDown) ctx.ui.notify(error.message, "error");
      }
    },
  });

  pi.on("session_shutdown", async () => {
    isShuttingDown = true;
    await supervisor?.close();
  });
}

// Return the latest record of each subagent among the session's entries.
function recordsOf(ctx, entries = ctx.sessionManager.getEntries()) {
  const ours = entries.filter((entry) => entry.type === "custom" && entry.customType === NAME);
  return [...new Map(ours.map(({ data }) => [data.id, data])).values()];
}

// The Python process that supervises the subagents. Its stdin is a socket that no other process
// has. Once that socket closes, for whatever reason, the supervisor cancels or detaches its
// children.
class SupervisorProcess {
  isAlive = true;
  #pi;
  #ctx;
  #ui;
  #process;
  #exited;
  #waiting = new Map();
  #dialog;
  #news = [];
  #lastId = 0;
  #isClosing = false;

  constructor(pi, ctx, [program, ...args], options) {
    this.#pi = pi;
    this.#ctx = ctx;
    this.#ui = ctx.ui;
    // The process is detached, so that no signal from the terminal cuts its teardown short.
    const child = spawn(program, args, { cwd: ctx.cwd, detached: true });
    this.#process = child;
    let stderrTail = "";
    child.stderr.setEncoding("utf8").on("data", (text) => {
      stderrTail = (stderrTail + text).slice(-STDERR_CHARS);
    });
    child.on("error", (error) => {
      stderrTail = `${error.message}. Run ${NAME} install-extension.`;
    });
    child.stdin.on("error", () => {}); // The process has ended, and its exit is reported below.
    createInterface(child.stdout).on("line", (line) => this.#handleMessage(JSON.parse(line)));
    this.#exited = new Promise((resolve) => child.on("close", resolve)).then((code) => {
      const lastLine = stderrTail.trim().split("\n").at(-1);
      const reason = lastLine || child.signalCode || `exit code ${code}`;
      this.#handleExit(`The supervisor of subagents has ended: ${reason}`);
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

  // Put a question to the supervisor, and return its reply. Even after an abort this waits for the
  // reply, so that Esc returns only once the subagents are gone.
  async ask(question, signal) {
    if (signal?.aborted) throw new Error("Operation aborted");
    const id = `${++this.#lastId}`;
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

  // News is a message with the answers of background subagents. While the agent is busy, news is
  // held back here and in the supervisor, and not in Pi's own queue, which Esc clears.
  holdNews() {
    this.#send({ kind: "busy" });
  }

  releaseNews({ mayWake }) {
    // `pi -p` prints nothing unless the last message is the model's.
    if (!this.#ctx.hasUI) return;
    for (const news of this.#news.splice(0)) {
      this.#deliver({ ...news, wakes: news.wakes && mayWake });
    }
    this.#send({ kind: "idle", may_wake: mayWake });
  }

  async close() {
    this.#isClosing = true;
    this.#process.stdin.end();
    await this.#exited;
    for (const news of this.#news.splice(0)) this.#deliver(news);
  }

  #send(message) {
    this.#process.stdin.write(`${JSON.stringify(message)}\n`);
  }

  #handleMessage({ kind, ...message }) {
    if (kind === "reply") this.#waiting.get(message.id)?.(message);
    else if (kind === "view") this.#show(message);
    else if (kind === "record") this.#pi.appendEntry(NAME, message);
    else if (kind === "usage") this.#pi.appendUsage?.({ kind: "subagent", ...message });
    else if (kind === "dialog") this.#askUser(message);
    else if (kind === "dismiss") this.#dialog?.abort();
    else if (kind === "notice") this.#ui.notify(message.text, "warning");
    else if (kind === "news" && this.#ctx.isIdle()) this.#deliver(message);
    else if (kind === "news") this.#news.push(message);
  }

  #deliver({ text, wakes, ids }) {
    // News wakes the agent only if the subagent was started on the session's current branch. The
    // user may have moved to another branch since.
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

  async #askUser({ id, method, title, content }) {
    this.#dialog = new AbortController();
    const { signal } = this.#dialog;
    const value = await this.#ui[method](title, content, { signal }).catch(() => null);
    this.#send({ kind: "answer", id, value: value ?? null });
  }

  #handleExit(error) {
    this.isAlive = false;
    this.#dialog?.abort();
    this.#show({});
    if (this.#waiting.size === 0 && !this.#isClosing) this.#ui.notify(error, "error");
    for (const resolve of this.#waiting.values()) resolve({ error });
  }
}
