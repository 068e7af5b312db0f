// The report's data. Its times are seconds since `report.origin`.

import { byId } from "./dom.mjs";
import { oneLine } from "./format.mjs";

const NAME_CHARS = 120;
const SHORTEST_PREAMBLE = 20;

export const report = JSON.parse(byId("data").textContent);
export const { figures, children } = report;
export const childById = new Map(children.map((child) => [child.id, child]));
export const wholeRun = [figures.periods[0][0], figures.periods.at(-1)[1]];

export const dateAt = (seconds) => new Date(Math.round((report.origin + seconds) * 1000));
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
export const most = (items, amount) => items.reduce((top, item) => Math.max(top, amount(item)), 0);
export const lengthOf = ([start, end]) => end - start;
export const isWork = ([, , state]) => state !== "queued";

/** Prompts from one template begin alike, and a name should begin where they differ. */
function preambleLength(prompts) {
  const [first = ""] = prompts;
  let length = first.length;
  for (const prompt of prompts) {
    let same = 0;
    while (same < length && prompt[same] === first[same]) same += 1;
    length = same;
  }
  if (prompts.every((prompt) => prompt.length === length)) return 0;
  while (length > 0 && !/\s/.test(first[length - 1])) length -= 1;
  return length < SHORTEST_PREAMBLE ? 0 : length;
}

const preamble = preambleLength(children.filter((c) => !c.key && !c.parent).map((c) => c.prompt[0]));

for (const child of children) {
  const work = child.phases.filter(isWork);
  const ownWords =
    preamble && !child.parent ? `…${child.prompt[0].slice(preamble)}` : child.prompt[0];
  child.name = oneLine(child.key || ownWords, NAME_CHARS);
  child.end = child.phases.at(-1)[1];
  child.start = work[0]?.[0] ?? child.end;
  child.seconds = sum(work, lengthOf);
  child.retries = child.phases.length - work.length - 1;
  child.subagents = [];
}
export const subagents = children.filter((child) => child.depth && childById.has(child.parent));
for (const child of subagents) childById.get(child.parent).subagents.push(child);

export const costOfTree = (child) => child.cost + sum(child.subagents, costOfTree);

/** `list` with each subagent after its parent, if that is in it. This sets each one's `level`. */
export function asTree(list) {
  const below = new Map(list.map((child) => [child.id, []]));
  const roots = [];
  for (const child of list) (below.get(child.parent) ?? roots).push(child);
  const walk = (level) => (child) => {
    child.level = level;
    return [child, ...below.get(child.id).flatMap(walk(level + 1))];
  };
  return roots.flatMap(walk(0));
}
