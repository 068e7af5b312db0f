// The children's work in git: what is merged, each diff, and the commands to copy.

import { children, report, tasks } from "./data.mjs";
import { byId, fill, html } from "./dom.mjs";
import { counted, whole } from "./format.mjs";

const ESCAPE = String.fromCharCode(27);
const LINE_KINDS = { "+": "added", "-": "removed", "@": "hunk" };

export const isMerged = (child) => Boolean(child.work?.merged_into);
export const awaitsMerge = (child) =>
  child.outcome === "completed" && Boolean(child.work?.is_known) && !isMerged(child);

/** Draw the card that counts the merged tasks and has the batch's commands. */
export function drawWorkSummary() {
  const withWork = children.filter((child) => child.work);
  byId("work").hidden = withWork.length === 0;
  const mergedInto = new Map();
  for (const { work } of tasks.filter(isMerged)) {
    mergedInto.set(work.merged_into, (mergedInto.get(work.merged_into) ?? 0) + 1);
  }
  const completed = tasks.filter((child) => child.outcome === "completed");
  const counts = [
    ...[...mergedInto].map(([branch, count]) => [count, `merged into ${branch}`]),
    [completed.filter(awaitsMerge).length, "completed and not merged"],
    [completed.filter(({ changes, work }) => changes.Base && !work).length, "with no changes"],
    [tasks.filter(({ work }) => work && !work.is_known).length, "that git could not read"],
  ];
  const present = counts.filter(([count]) => count > 0);
  const leftOut = withWork.filter(({ work }) => work.is_cut && !work.patch).length;
  fill(
    byId("merged"),
    present.map(([n, words]) => html("span", {}, html("strong", {}, whole(n)), ` ${words}`)),
    present.length === 0 && "Nothing to merge.",
    leftOut > 0 && html("span", { class: "muted" }, `No room for ${counted(leftOut, "diff")}`),
  );
  fill(byId("batch-commands"), drawCommands(report.commands.of_batch));
}

/** Return the lines about a child's work that come before its diff. */
export function drawWorkState(child) {
  const { merged_into: branch, is_known: isKnown, notes = [] } = child.work ?? {};
  const state = branch ? ["Merged into ", html("strong", {}, branch), "."] : "Not merged.";
  return [
    isKnown && html("p", { class: "merge-state" }, state),
    notes.map((note) => html("p", { class: "note" }, note)),
    drawCommands(report.commands.of_children[child.id]),
  ];
}

export function drawDiff(child) {
  const { patch, is_cut: isCut } = child.work;
  const command = html("code", {}, report.commands.of_children[child.id].diff);
  const words = patch ? "The diff is cut here. " : "The page has no room for this diff. ";
  return [
    patch && html("pre", { class: "code diff" }, drawPatchLines(patch)),
    isCut && html("p", { class: "note clipped" }, words, command, " shows all of it."),
  ];
}

function drawPatchLines(patch) {
  let isInHunk = false;
  // A colour code in a file is part of the change, so the code is spelt out and not removed.
  const lines = patch.replaceAll(ESCAPE, "\\x1b").replace(/\n$/, "").split("\n");
  return lines.map((line) => {
    if (line.startsWith("diff ")) isInHunk = false;
    else if (line.startsWith("@@")) isInHunk = true;
    const kind = isInHunk ? (LINE_KINDS[line[0]] ?? "") : "file";
    return html("span", { class: kind }, line, "\n");
  });
}

function drawCommands(commands) {
  return Object.entries(commands).map(([name, command]) => {
    const code = html("code", {}, command);
    const attributes = { "aria-label": `Copy the ${name} command`, click: copy, blur: reset };
    const button = html("button", attributes, "Copy");
    function reset() {
      fill(button, "Copy");
    }
    async function copy() {
      try {
        await navigator.clipboard.writeText(command);
        fill(button, "Copied");
      } catch {
        getSelection().selectAllChildren(code); // A page from plain HTTP has no clipboard.
        fill(button, "Selected");
      }
    }
    return html("div", { class: "command" }, code, button);
  });
}
