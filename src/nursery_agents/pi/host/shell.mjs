// Pi's `bash` tool for a child in the host. The supervisor runs each command, under the child's own
// keeper.
import { resolve as resolvePath } from "node:path";

import { withUsersLimit } from "./codemode.mjs";
import { LONGEST_TIMER_MS } from "./timers.mjs";

export class Shell {
  #outlet;
  #commands = new Map();
  #count = 0;
  // The files in which Pi has saved long output. Pi never removes them, so the child does.
  logs = new Set();

  constructor(outlet) {
    this.#outlet = outlet;
  }

  tool(pi, cwd, settings) {
    const exec = (command, folder, options) => {
      const chosen = settings.getShellPath();
      const { shell, args } = pi.getShellConfig(chosen && resolvePath(cwd, chosen));
      const argv = [shell === "sh" ? "/bin/sh" : shell, ...args, command.toWellFormed()];
      return this.#exec(argv, folder, options);
    };
    const commandPrefix = settings.getShellCommandPrefix();
    const bash = pi.createBashToolDefinition(cwd, { commandPrefix, operations: { exec } });
    const noteLog = (result) => {
      if (result.details?.fullOutputPath) this.logs.add(result.details.fullOutputPath);
      return result;
    };
    return {
      ...bash,
      // Without this, the tool would be on even where the user's `defaultTools` leave it out.
      defaultActive: false,
      execute: (id, input, signal, onUpdate, context) =>
        bash
          .execute(id, input, signal, (update) => onUpdate?.(noteLog(update)), context)
          .then(noteLog),
    };
  }

  receive(number, data) {
    this.#commands.get(number)?.onData(data);
  }

  // Handle the end of a command. A message with neither a code nor an error means a timeout.
  ended({ command, code, error }) {
    const { resolve, reject, timeout } = this.#commands.get(command) ?? {};
    if (code !== undefined) resolve?.({ exitCode: code < 0 ? 128 - code : code });
    else reject?.(new Error(error ?? `timeout:${timeout}`));
  }

  // Pi recognises a timeout and an abort by the exact messages of these errors.
  async #exec(argv, cwd, { onData, signal, timeout, env }) {
    if (timeout !== undefined && !(timeout > 0 && timeout * 1000 <= LONGEST_TIMER_MS)) {
      throw new Error(`Invalid timeout: it must be above 0, up to ${LONGEST_TIMER_MS / 1000} s`);
    }
    if (signal?.aborted) throw new Error("aborted");
    const command = ++this.#count;
    const { promise, resolve, reject } = Promise.withResolvers();
    const onAbort = () => {
      this.#outlet.control({ type: "stop", command });
      reject(new Error("aborted"));
    };
    signal?.addEventListener("abort", onAbort);
    this.#commands.set(command, { onData, resolve, reject, timeout });
    this.#outlet.control({ type: "run", command, argv, cwd, env: withUsersLimit(env), timeout });
    try {
      return await promise;
    } finally {
      signal?.removeEventListener("abort", onAbort);
      this.#commands.delete(command);
    }
  }
}
