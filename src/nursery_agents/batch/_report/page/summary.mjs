// The top of the page: outcomes, totals, failures by cause, and where the time went.

import { childById, children, dateAt, figures, isWork, lengthOf } from "./data.mjs";
import { costOfTree, most, report, subagents, sum, tasks, wholeRun } from "./data.mjs";
import { byId, fill, html } from "./dom.mjs";
import { compact, counted, dayAndClock, duration, money, whole } from "./format.mjs";
import { OUTCOMES, ROLES, icon, isSetAside } from "./outcomes.mjs";

const SHOWN_CAUSES = 6;
const SHOWN_MESSAGES = 3;
const SHOWN_USES = 5;
const USES = {
  running: "Model",
  starting: "Starting",
  settling: "Settling",
  check: "Verify",
  backoff: "Waiting to retry",
  lost: "Dropped from the log",
  rest: "Everything else",
};

/** The label and the ids of each group of failures that has been drawn, by its filter's name. */
export const failureGroups = new Map();

/** Draw the summary. `showOnly(name)` is called when the reader picks a group of failures. */
export function drawSummary(showOnly) {
  const [from, to] = wholeRun.map((time) => dayAndClock(dateAt(time)));
  fill(byId("when"), from, from !== to && ` to ${to}`);
  const written = new Date(report.written_at * 1000);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const date = `${dayAndClock(written)}, ${written.getFullYear()}`;
  fill(byId("written"), `Written by nursery-agents on ${date}. Times are in ${zone}.`);
  drawOutcomes();
  drawOtherChildren();
  drawTotals();
  drawCauses(showOnly);
  drawUses();
}

function drawOutcomes() {
  const present = Object.keys(OUTCOMES).filter((o) => figures.outcomes[o]);
  fill(
    byId("outcome-bar"),
    present.map((o) => html("span", { class: o, style: { flexGrow: figures.outcomes[o] } })),
  );
  fill(
    byId("outcome-list"),
    present.map((o) =>
      html("span", {}, icon(o), `${whole(figures.outcomes[o])} ${OUTCOMES[o].label}`),
    ),
  );
}

/** Say how the children in the list differ from the tasks in the headline. */
function drawOtherChildren() {
  const others = Object.entries(ROLES).flatMap(([role, { nouns }]) => {
    const count = children.filter((child) => child.role === role).length;
    return count > 0 ? [counted(count, ...nouns)] : [];
  });
  fill(byId("apart"), others.length > 0 && `Counted apart: ${others.join("; ")}.`);
  const notStarted = figures.outcomes.not_started;
  const apart = whole(children.length - tasks.length);
  fill(
    byId("list-note"),
    others.length > 0 && `${counted(tasks.length, "task")}, and ${apart} counted apart. `,
    notStarted && `Not listed: ${counted(notStarted, "task")} that never started. `,
    subagents.length > 0 && "A child's cost includes that of its subagents.",
  );
}

function drawTotals() {
  const cost = sum(children, (child) => child.cost);
  const tokens = sum(children, (child) => child.tokens);
  const failures = tasks.filter(({ outcome }) => !["completed", "live"].includes(outcome));
  const onFailures = sum(failures, costOfTree);
  const onSetAside = sum(children.filter(isSetAside), costOfTree);
  const bySubagents = sum(subagents, (child) => child.cost);
  const elapsed = sum(figures.periods, lengthOf);
  const pauses = figures.periods.length - 1;
  const paused = `${counted(pauses, "pause")} of ${duration(lengthOf(wholeRun) - elapsed)}`;
  const times = tasks.filter((c) => c.outcome === "completed").map((c) => c.seconds);
  const median = times.sort((a, b) => a - b)[Math.floor(times.length / 2)];
  const mean = sum(children, (child) => child.seconds) / (elapsed || 1);
  const total = (label, value, ...notes) =>
    html(
      "div",
      {},
      html("dt", {}, label),
      html("dd", { class: "value" }, value),
      notes.map((note) => note && html("dd", {}, note)),
    );
  fill(
    byId("totals"),
    total(
      "Cost",
      money(cost),
      `${compact(tokens)} tokens`,
      onFailures > 0 && `${money(onFailures)} on failures`,
      onSetAside > 0 && `${money(onSetAside)} on work counted apart`,
      bySubagents > 0 && `includes ${money(bySubagents)} by subagents`,
      tokens > 0 && cost === 0 && "the model has no price",
    ),
    total(
      "Elapsed",
      duration(elapsed),
      times.length > 0 && `median task ${duration(median)}`,
      pauses > 0 && `plus ${paused}`,
    ),
    total(
      "Most at once",
      whole(most(figures.at_work, ([, count]) => count)),
      `${mean.toFixed(1)} on average`,
    ),
  );
}

function drawCauses(showOnly) {
  function group(name, label, ids, kind, ...content) {
    failureGroups.set(name, { label, ids });
    return html("button", { class: kind, click: () => showOnly(name) }, content);
  }
  const tally = (ids) => html("span", { class: "tally" }, whole(ids.length));
  const idsOf = (messages) => messages.flatMap((message) => message.children);
  const causes = figures.causes.map(({ reason, state, messages }) => {
    const ids = idsOf(messages);
    const cost = money(sum(ids, (id) => costOfTree(childById.get(id))));
    const text = (words) => html("span", { class: "words", title: words }, words);
    const isUniform = messages.length === 1;
    const name = [html("strong", {}, icon(state), reason), isUniform && text(messages[0].example)];
    const lines = isUniform ? [] : messages.slice(0, SHOWN_MESSAGES);
    const rest = idsOf(messages.slice(SHOWN_MESSAGES));
    const price = html("span", { class: "cost" }, cost);
    const line = (filter, words, alike) =>
      group(filter, `${reason}: ${words}`, alike, "message", tally(alike), text(words));
    return html(
      "div",
      { class: "cause" },
      group(`cause:${reason}`, reason, ids, "reason", tally(ids), name, price),
      lines.map(({ example, children: alike }) => line(`like:${alike[0]}`, example, alike)),
      rest.length > 0 && line(`rest:${reason}`, "with other errors", rest),
    );
  });
  const rarer = causes.splice(SHOWN_CAUSES);
  const recovered = tasks.filter((c) => c.outcome === "completed" && c.retries > 0).length;
  const { live } = figures.outcomes;
  const failed = subagents.filter(({ outcome }) => !["completed", "live"].includes(outcome)).length;
  const notes = [
    recovered && `${counted(recovered, "task")} completed after a retry.`,
    failed && `Not counted: ${counted(failed, "subagent")} that did not complete.`,
  ].filter(Boolean);
  fill(
    byId("causes"),
    causes.length ? causes : html("p", {}, icon("completed"), live ? " None so far." : " None."),
    rarer.length > 0 &&
      html("details", {}, html("summary", {}, counted(rarer.length, "rarer cause")), rarer),
    notes.length > 0 && html("p", { class: "muted small" }, notes.join(" ")),
  );
}

function drawUses() {
  const uses = [...figures.uses];
  if (uses.length > SHOWN_USES + 1) {
    const minor = uses.splice(SHOWN_USES);
    uses.push(["rest", "", sum(minor, (use) => use[2])]);
  }
  const total = sum(uses, (use) => use[2]);
  const largest = most(uses, (use) => use[2]);
  const rows = uses.map(([kind, tool, seconds]) => {
    const width = `${(100 * seconds) / largest}%`;
    const share = Math.round((100 * seconds) / total);
    return html(
      "tr",
      {},
      html("th", { scope: "row" }, USES[kind] ?? `Tool: ${tool}`),
      html("td", { class: "share" }, html("span", { class: kind, style: { width } })),
      html("td", {}, duration(seconds)),
      html("td", { class: "muted" }, share ? `${share}%` : "<1%"),
    );
  });
  fill(byId("uses"), rows);
  const waits = children.flatMap((child) => child.phases.filter((phase) => !isWork(phase)));
  const queued = sum(waits, lengthOf);
  fill(
    byId("uses-note"),
    `${duration(total)} of work, summed over ${counted(children.length, "child", "children")}. `,
    `On average, each also waited ${duration(queued / children.length)} in the queue.`,
  );
}
