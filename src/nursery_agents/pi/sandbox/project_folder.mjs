// Makes a write to the project's `.pi` fail, where that folder is only a copy in memory.
// `project_folder.py` leaves the copy writable, because Pi locks its settings there as it starts.
import { execFileSync } from "node:child_process";
import { accessSync, chmodSync, constants, statSync } from "node:fs";

/**
 * Keep `folder` read-only from the first tool call until Pi may read its settings again.
 * If that fails, Pi gives the model the error and does not run the tool.
 */
export function sealWhileToolsRun(pi, { folder, realDevice }) {
  // Without bubblewrap there is no default guard, and the folder is the user's own.
  if (String(statSync(folder, { bigint: true }).dev) === realDevice) return;
  let isRemounted = false;
  pi.on("tool_call", () => {
    if (isRemounted) return;
    chmodSync(folder, 0o555);
    if (isWritable(folder)) {
      remount(folder, "ro");
      isRemounted = true;
    }
  });
  pi.on("session_shutdown", () => {
    if (isRemounted) remount(folder, "rw");
    isRemounted = false;
    chmodSync(folder, 0o755);
  });
}

function isWritable(folder) {
  try {
    accessSync(folder, constants.W_OK);
    return true;
  } catch {
    return false;
  }
}

// Under the default guard root keeps its privileges. So no mode stops root, but root may change
// the sandbox's own mounts.
function remount(folder, mode) {
  const env = { PATH: `/usr/bin:/bin:${process.env.PATH}` };
  execFileSync("mount", ["-n", "-o", `remount,bind,${mode}`, folder], { env, stdio: "pipe" });
}
