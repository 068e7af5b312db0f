// Keeps the tools `write` and `edit` of an agent in a worktree out of the user's own checkout.
import { readlink, realpath } from "node:fs/promises";
import { homedir } from "node:os";
import { basename, dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

const MAX_LINKS = 40;

/** Add the guard. `location()` gives the real paths `worktree` and `checkout`, or null. */
export function guardCheckout(pi, location) {
  pi.on("tool_call", async ({ toolName, input }, ctx) => {
    if (!location() || !["write", "edit"].includes(toolName)) return undefined;
    const { worktree, checkout } = location();
    const target = await followLinks(resolveAsPiDoes(String(input.path), ctx.cwd));
    if (isWithin(worktree, target) || !isWithin(checkout, target)) return undefined;
    const inWorktree = join(worktree, relative(checkout, target));
    const advice = isWithin(worktree, await followLinks(inWorktree))
      ? `Use ${inWorktree}, which is the same file in your worktree.`
      : `${inWorktree} is only a link to it, so change other files in ${worktree}.`;
    return { block: true, reason: `${target} is in the user's own checkout. ${advice}` };
  });
}

// This follows `resolveToCwd` in Pi's `core/tools/path-utils.js`, which Pi does not export.
function resolveAsPiDoes(written, cwd) {
  const path = written.replace(/[\u00A0\u2000-\u200A\u202F\u205F\u3000]/g, " ").replace(/^@/, "");
  if (path === "~" || path.startsWith("~/")) return join(homedir(), path.slice(1));
  return path.startsWith("file://") ? fileURLToPath(path) : resolve(cwd, path);
}

// Unlike `realpath`, this also takes a file that does not exist yet, or a link to such a file.
async function followLinks(path, followed = 0) {
  const real = await realpath(path).catch(() => null);
  if (real !== null) return real;
  const folder = await followLinks(dirname(path), followed);
  const link = await readlink(path).catch(() => null);
  if (link === null || followed >= MAX_LINKS) return join(folder, basename(path));
  return followLinks(resolve(folder, link), followed + 1);
}

function isWithin(folder, path) {
  return relative(folder, path).split(sep)[0] !== "..";
}
