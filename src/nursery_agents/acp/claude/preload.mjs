// Node loads this file before the adapter. The adapter would exit while Claude Code is still
// running, which would then count as a process that the task has left behind.
import { subscribe } from "node:diagnostics_channel";
import { realpathSync } from "node:fs";
import { reportCosts } from "./costs.mjs";

// A launcher such as npx passes the option on to the adapter.
if (process.argv[1] && realpathSync(process.argv[1]).includes("claude-agent-acp")) {
  const others = process.env.NODE_OPTIONS.replace(/ ?--import=\S+$/, "");
  if (others) process.env.NODE_OPTIONS = others;
  else delete process.env.NODE_OPTIONS;

  const running = new Set();
  const exit = process.exit.bind(process);
  let exitCode;

  subscribe("child_process", ({ process: child }) => {
    child.once("spawn", () => {
      running.add(child);
      // The adapter starts Claude Code up to three more times, only to tell a client who is
      // logged in. SIGKILL is safe so early, and spares the CPU.
      if (child.spawnargs.slice(-3).join(" ") === "auth status --json") {
        process.kill(child.pid, "SIGKILL");
      } else if (child.spawnargs.includes("--input-format")) {
        reportCosts(child);
      }
    });
    child.once("exit", () => {
      running.delete(child);
      if (exitCode !== undefined && running.size === 0) exit(exitCode);
    });
  });

  const complain = console.error;
  console.error = (first, ...rest) => {
    if (first !== "claude auth status failed:") complain(first, ...rest);
  };

  process.exit = (code) => {
    if (running.size === 0) exit(code);
    exitCode = code ?? 0;
  };
}
