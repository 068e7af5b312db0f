// One child: its session, the part of Pi's RPC that the supervisor uses, and its teardown.
import { AsyncLocalStorage } from "node:async_hooks";
import { rmSync } from "node:fs";

import { Dialogs } from "./dialogs.mjs";
import { slim } from "./events.mjs";
import { Shell } from "./shell.mjs";
import { isInTime } from "./timers.mjs";

// Set only where there may be extensions, since it slows down every promise in the process.
export const whoseCode = new AsyncLocalStorage();

export class Child {
  #sessions;
  #spec;
  #outlet;
  #forget;
  #session;
  #opened;
  #prompted;
  #unsubscribe;
  #shutDown;
  #dialogs = new Dialogs((method, fields) => this.#ui(method, fields));
  #reads = new Set();
  #warnings = [];
  #failed = false;
  #halted = false;
  #closed = false;

  constructor(sessions, spec, outlet, forget) {
    this.#sessions = sessions;
    this.#spec = spec;
    this.#outlet = outlet;
    this.#forget = forget;
    this.shell = new Shell(outlet);
    this.#opened = this.#asItself(() => this.#open()).catch((error) =>
      this.fail("spawn_error", `could not start Pi: ${error.message}`),
    );
  }

  obey(message) {
    this.#asItself(async () => {
      if (message.type === "ran") this.shell.ended(message);
      else if (message.type === "close") await this.#close(message);
      else if (message.type === "extension_ui_response") this.#dialogs.answer(message);
      else await this.#answer(message);
    });
  }

  fail(reason, error) {
    this.#failed = true;
    if (!this.#closed) this.#outlet.control({ type: "failed", reason, error });
  }

  abandon() {
    this.#halt();
    this.#sessions.models.release(this.#session);
  }

  #halt() {
    this.#halted = true;
    // Such a call returns on abort, while one that hangs keeps one of Node's four threads.
    if (this.#reads.size > 0) this.#outlet.control({ type: "retire" });
    this.#session?.clearQueue();
    this.#session?.abortCompaction(); // Older versions leave this out of `abort`.
    const stopped = this.#session?.abort();
    this.#dialogs.cancelAll();
    return stopped;
  }

  #asItself(work) {
    return this.#spec.sharesExtensions ? whoseCode.run(this, work) : work();
  }

  #emit(record) {
    if (record !== undefined && !this.#closed) this.#outlet.rpc(record);
  }

  #observe(event) {
    if (event.type === "tool_execution_end") this.#reads.delete(event.toolCallId);
    if (event.type === "tool_execution_start" && ["read", "ls"].includes(event.toolName)) {
      this.#reads.add(event.toolCallId);
    }
    this.#emit(slim(event));
  }

  #ui(method, fields) {
    this.#emit({ type: "extension_ui_request", method, ...fields });
  }

  async #open() {
    const notify = (message) => this.#ui("notify", { message });
    const session = await this.#sessions.create(this.#spec, {
      shell: this.shell,
      warn: (message) => {
        this.#warnings.push(message);
        notify(message);
      },
      isWanted: () => !this.#halted,
    });
    this.#session = session;
    if (this.#halted) return;
    this.#unsubscribe = session.subscribe((event) => this.#observe(event));
    // An abort before the run has begun is lost. This listener outlasts `dispose`.
    session.agent.subscribe(() => (this.#halted ? session.agent.abort() : undefined));
    session.agent.subscribe(() => this.#outlet.waitForRoom());
    await session.bindExtensions(this.#bindings(session, notify));
    this.#sessions.check(session);
  }

  #bindings(session, notify) {
    // A reload resets the providers of every session, and the others would replace this one.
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

  async #answer({ id, type, message, images }) {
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
        // Older versions call this with false before they throw.
        const preflightResult = (taken) => taken && respond({ success: true });
        await (this.#prompted = session.prompt(message, { ...options, images, preflightResult }));
      } else if (type === "steer") await session.steer(message, undefined, options);
      else if (type === "follow_up") await session.followUp(message, undefined, options);
      else if (type === "clear_queue") session.clearQueue();
      else if (type === "abort") await session.abort();
      else if (type === "get_state") data = stateOf(session, this.#warnings);
      else throw new Error(`Unknown command: ${type}`);
      respond({ success: true, data });
    } catch (error) {
      // Pi keeps a key that it could not get, as under a held lock, for the life of the process.
      if (type === "prompt" && !answered) this.#outlet.control({ type: "retire" });
      respond({ success: false, error: error.message });
    }
  }

  // A second order to close may come with shorter graces, and then the first to end counts.
  async #close(graces) {
    const stop = async () => {
      this.#halted = true;
      if (!this.#prompted) this.#dialogs.cancelAll(); // One of them may hold up its start.
      await this.#opened;
      await Promise.allSettled([this.#halt(), this.#prompted]);
    };
    const hasStopped = await isInTime(stop(), graces.abort);
    this.#unsubscribe?.();
    const runner = this.#session?.extensionRunner;
    this.#shutDown ??= (async () => runner?.emit({ type: "session_shutdown", reason: "quit" }))();
    let hasShutDown = await isInTime(this.#shutDown, graces.exit);
    if (this.#closed) return;
    this.#closed = true;
    try {
      this.#sessions.models.release(this.#session);
      this.#session?.dispose();
      for (const file of [...this.shell.logs, ...this.#spec.temporaryFiles]) {
        rmSync(file, { force: true });
      }
    } catch {
      hasShutDown = false; // What is left goes with this host.
    }
    this.#forget();
    this.#outlet.control({ type: "closed", hasStopped, hasShutDown });
  }
}

// A process has its warnings on stderr.
function stateOf({ isStreaming, thinkingLevel, model }, warnings) {
  const { provider, id, name, api, baseUrl, cost, input } = model ?? {};
  const chosen = { provider, id, name, api, baseUrl, cost, input };
  return { isStreaming, thinkingLevel, model: chosen, warnings: warnings.join("\n") };
}
