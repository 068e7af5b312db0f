// The report's data, and the values derived from it. All times are seconds since `report.origin`.

import { byId } from "./dom.mjs";
import { oneLine, oneLineEnd } from "./format.mjs";

const NAME_CHARS = 120;
const SHORTEST_PREAMBLE = 20;

export const report = JSON.parse(byId("data").textContent);
export const { figures } = report;
export const wholeRun = [figures.periods[0][0], figures.periods.at(-1)[1]];

export const dateAt = (seconds) => new Date(Math.round((report.origin + seconds) * 1000));
export const sum = (items, amount) => items.reduce((total, item) => total + amount(item), 0);
export const most = (items, amount) => items.reduce((top, item) => Math.max(top, amount(item)), 0);
export const lengthOf = ([start, end]) => end - start;
export const isWork = ([, , state]) => state !== "queued";

/**
 * Return the length of the words with which all the prompts begin, or 0 if those words are few.
 * Prompts from one template begin alike, and a child's name should begin where they differ.
 */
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

const namedByPrompt = report.children.filter((entry) => !entry.label && !entry.parent);
const preamble = preambleLength(namedByPrompt.map((entry) => entry.prompt[0]));

/** Return a child's entry together with its work, its name, its times and its number of retries. */
function withDerivedFields(entry) {
  const work = entry.phases.filter(isWork);
  const end = entry.phases.at(-1)[1];
  const ownWords =
    preamble && !entry.parent ? `…${entry.prompt[0].slice(preamble)}` : entry.prompt[0];
  // Paths and other labels without spaces tend to differ at their ends, and sentences do not.
  const keepsEnd = Boolean(entry.label) && (/\//.test(entry.label) || !/\s/.test(entry.label));
  return {
    ...entry,
    work: report.work[entry.id],
    name: (keepsEnd ? oneLineEnd : oneLine)(entry.label || ownWords, NAME_CHARS),
    keepsEnd,
    start: work[0]?.[0] ?? end,
    end,
    seconds: sum(work, lengthOf),
    retries: entry.phases.length - work.length - 1,
  };
}

export const children = report.children.map(withDerivedFields);
export const childById = new Map(children.map((child) => [child.id, child]));
export const subagents = children.filter((child) => child.role === "subagent");
export const tasks = children.filter((child) => child.role === "task");

/** Return the child with this id, or else the child that stands for the row with this label. */
export function findChild(name) {
  const hasLabel = (child) => child.label === name;
  return childById.get(name) ?? tasks.findLast(hasLabel) ?? children.findLast(hasLabel);
}

const subagentsById = new Map(children.map((child) => [child.id, []]));
for (const child of subagents) subagentsById.get(child.parent).push(child);

export const subagentsOf = (child) => subagentsById.get(child.id);
export const costOfTree = (child) => child.cost + sum(subagentsOf(child), costOfTree);

/**
 * Return a map from each child in `list` to its level of indentation.
 * In the map's order, each subagent follows its parent, if the parent is in `list`.
 */
export function asTree(list) {
  const below = new Map(list.map((child) => [child.id, []]));
  const roots = [];
  for (const child of list) (below.get(child.parent) ?? roots).push(child);
  const levels = new Map();
  function add(child, level) {
    levels.set(child, level);
    for (const subagent of below.get(child.id)) add(subagent, level + 1);
  }
  for (const root of roots) add(root, 0);
  return levels;
}
