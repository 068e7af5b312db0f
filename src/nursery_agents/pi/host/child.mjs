// One child in the host: its session, the RPC commands that the supervisor sends, and its teardown.
import { AsyncLocalStorage } from "node:async_hooks";
import { rmSync } from "node:fs";

import { Dialogs } from "./dialogs.mjs";
import { slimEvent } from "./events.mjs";
import { Shell } from "./shell.mjs";
import { settlesWithin } from "./timers.mjs";

// The child whose code is running, so that an uncaught error fails only that child. It is set only
// where there may be extensions, because it slows down every promise in the process.
export const currentChild = new AsyncLocalStorage();

export class Child {
  #sessions;
  #spec;
  #outlet;
  #onClosed;
  #session;
  #opened;
  #prompted;
  #unsubscribe;
  #shutDown;
  #dialogs = new Dialogs((method, fields) => this.#ui(method, fields));
  #pendingReads = new Set();
  #warnings = [];
  #shell;
  #failed = false;
  #halted = false;
  #closed = false;

  constructor(sessions, spec, outlet, onClosed) {
    this.#sessions = sessions;
    this.#spec = spec;
    this.#outlet = outlet;
    this.#onClosed = onClosed;
    this.#shell = new Shell(outlet);
    this.#opened = this.#runAsCurrent(() => this.#open()).catch((error) =>
      this.fail("spawn_error", `could not start Pi: ${error.message}`),
    );
  }

  handleMessage(message) {
    this.#runAsCurrent(async () => {
      if (message.type === "ran") this.#shell.ended(message);
      else if (message.type === "close") await this.#close(message);
      else if (message.type === "extension_ui_response") this.#dialogs.answer(message);
      else await this.#runCommand(message);
    });
  }

  receiveOutput(command, data) {
    this.#shell.receive(command, data);
  }

  fail(reason, error) {
    this.#failed = true;
    if (!this.#closed) this.#outlet.control({ type: "failed", reason, error });
  }

  // Stop the session without a reply, because the host is about to exit.
  abandon() {
    this.#halt();
    this.#sessions.models.release(this.#session);
  }

  #halt() {
    this.#halted = true;
    // A call of `read` or `ls` returns on abort. But if its read hangs, it keeps one of Node's four
    // I/O threads forever, so this host must take no more children.
    if (this.#pendingReads.size > 0) this.#outlet.control({ type: "retire" });
    this.#session?.clearQueue();
    this.#session?.abortCompaction(); // In older versions of Pi, `abort` leaves this out.
    const stopped = this.#session?.abort();
    this.#dialogs.cancelAll();
    return stopped;
  }

  #runAsCurrent(work) {
    return this.#spec.sharesExtensions ? currentChild.run(this, work) : work();
  }

  #emit(record) {
    if (record !== undefined && !this.#closed) this.#outlet.rpc(record);
  }

  #observe(event) {
    if (event.type === "message_update") {
      const { type, delta } = event.assistantMessageEvent;
      this.#outlet.update(type, type === "toolcall_delta" ? "" : delta);
      return;
    }
    if (event.type === "tool_execution_end") this.#pendingReads.delete(event.toolCallId);
    if (event.type === "tool_execution_start" && ["read", "ls"].includes(event.toolName)) {
      this.#pendingReads.add(event.toolCallId);
    }
    this.#emit(slimEvent(event));
  }

  #ui(method, fields) {
    this.#emit({ type: "extension_ui_request", method, ...fields });
  }

  async #open() {
    const notify = (message) => this.#ui("notify", { message });
    const session = await this.#sessions.create(this.#spec, {
      shell: this.#shell,
      warn: (message) => {
        this.#warnings.push(message);
        notify(message);
      },
      isWanted: () => !this.#halted,
    });
    this.#session = session;
    if (this.#halted) return;
    this.#unsubscribe = session.subscribe((event) => this.#observe(event));
    // Pi loses an abort that comes before the run has begun, so it is repeated on each event. This
    // listener outlasts `dispose`.
    session.agent.subscribe(() => {
      if (this.#halted) session.agent.abort();
      return this.#outlet.waitForRoom();
    });
    await session.bindExtensions(this.#bindings(session, notify));
    this.#sessions.check(session);
  }

  #bindings(session, notify) {
    // A reload would reset the providers of every session in the host, and the other three actions
    // would replace this session.
    const refuse = (name) => async () => {
      throw new Error(`${name}() needs a Pi process of its own; set isolated=True`);
    };
    return {
      mode: "rpc",
      uiContext: {
        ...session.extensionRunner.getUIContext(),
        notify,
        ...this.#dialogs.methods,
      },
      commandContextActions: {
        waitForIdle: () => session.waitForIdle(),
        navigateTree: (target, options) => session.navigateTree(target, options),
        newSession: refuse("newSession"),
        fork: refuse("fork"),
        switchSession: refuse("switchSession"),
        reload: refuse("reload"),
      },
      onError: ({ extensionPath, event, error }) =>
        this.#emit({ type: "extension_error", extensionPath, event, error }),
    };
  }

  async #runCommand({ id, type, message, images }) {
    await this.#opened;
    if (this.#failed || this.#halted) return;
    const session = this.#session;
    let answered = false;
    const respond = (fields) => {
      if (!answered) this.#emit({ id, type: "response", command: type, ...fields });
      answered = true;
    };
    const options = { source: "rpc" };
    let data;
    try {
      if (type === "prompt") {
        // Older versions of Pi call this function with false before they throw.
        const preflightResult = (taken) => {
          if (taken) respond({ success: true });
        };
        this.#prompted = session.prompt(message, { ...options, images, preflightResult });
        await this.#prompted;
      } else if (type === "steer") await session.steer(message, undefined, options);
      else if (type === "follow_up") await session.followUp(message, undefined, options);
      else if (type === "clear_queue") session.clearQueue();
      else if (type === "abort") await session.abort();
      else if (type === "get_state") data = stateOf(session, this.#warnings);
      else throw new Error(`Unknown command: ${type}`);
      respond({ success: true, data });
    } catch (error) {
      // If Pi could not get an API key, as under a held lock, it remembers that failure for the
      // life of the process. So after a refused prompt this host must take no more children.
      if (type === "prompt" && !answered) this.#outlet.control({ type: "retire" });
      respond({ success: false, error: error.message });
    }
  }

  // A second request to close may come with shorter graces. The first request to finish counts.
  async #close(graces) {
    const stop = async () => {
      this.#halted = true;
      if (!this.#prompted) this.#dialogs.cancelAll(); // A dialog may be holding up the start.
      await this.#opened;
      await Promise.allSettled([this.#halt(), this.#prompted]);
    };
    const hasStopped = await settlesWithin(stop(), graces.abort);
    this.#unsubscribe?.();
    const runner = this.#session?.extensionRunner;
    this.#shutDown ??= (async () => runner?.emit({ type: "session_shutdown", reason: "quit" }))();
    let hasShutDown = await settlesWithin(this.#shutDown, graces.exit);
    if (this.#closed) return;
    this.#closed = true;
    try {
      this.#sessions.models.release(this.#session);
      this.#session?.dispose();
      for (const file of [...this.#shell.logs, ...this.#spec.temporaryFiles]) {
        rmSync(file, { force: true });
      }
    } catch {
      hasShutDown = false; // The host is then retired, and its exit cleans up.
    }
    this.#onClosed();
    this.#outlet.control({ type: "closed", hasStopped, hasShutDown });
  }
}

// Build the answer to `get_state`. It includes the warnings, which a process prints on stderr.
function stateOf({ isStreaming, thinkingLevel, model }, warnings) {
  const { provider, id, name, api, baseUrl, cost, input, contextWindow } = model ?? {};
  const chosen = { provider, id, name, api, baseUrl, cost, input, contextWindow };
  return { isStreaming, thinkingLevel, model: chosen, warnings: warnings.join("\n") };
}
