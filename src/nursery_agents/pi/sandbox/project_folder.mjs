// Makes a write to the project's `.pi` fail, where that folder is only a copy in memory.
// `project_folder.py` leaves the copy writable, because Pi locks its settings there as it starts.
import { chmodSync } from "node:fs";

/** Keep `folder` read-only from the first tool call until Pi may read its settings again. */
export function sealWhileToolsRun(pi, folder) {
  pi.on("tool_call", () => chmodSync(folder, 0o555));
  pi.on("session_shutdown", () => chmodSync(folder, 0o755));
}
