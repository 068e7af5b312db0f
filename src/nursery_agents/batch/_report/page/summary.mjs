// The top of the page: outcomes, totals, failures by cause, and where the time went.

import { childById, children, dateAt, figures, isWork, lengthOf } from "./data.mjs";
import { costOfTree, most, report, subagents, sum, wholeRun } from "./data.mjs";
import { byId, fill, html } from "./dom.mjs";
import { compact, counted, dayAndClock, duration, money, whole } from "./format.mjs";
import { OUTCOMES, icon } from "./outcomes.mjs";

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

/** Draw the summary. `showOnly(label, ids)` is called when the reader picks a group of failures. */
export function drawSummary(showOnly) {
  const [from, to] = wholeRun.map((time) => dayAndClock(dateAt(time)));
  fill(byId("when"), from, from !== to && ` to ${to}`);
  const written = new Date(report.written_at * 1000);
  const zone = Intl.DateTimeFormat().resolvedOptions().timeZone;
  const date = `${dayAndClock(written)}, ${written.getFullYear()}`;
  fill(byId("written"), `Written by nursery-agents on ${date}. Times are in ${zone}.`);
  drawOutcomes();
  drawTotals();
  drawCauses(showOnly);
  drawUses();
}

function drawOutcomes() {
  const present = Object.keys(OUTCOMES).filter((o) => figures.outcomes[o] && o !== "replaced");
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

function drawTotals() {
  const cost = sum(children, (child) => child.cost);
  const tokens = sum(children, (child) => child.tokens);
  const unfinished = children.filter(({ outcome }) => !["completed", "live"].includes(outcome));
  const wasted = sum(unfinished, (child) => child.cost);
  const elapsed = sum(figures.periods, lengthOf);
  const pauses = figures.periods.length - 1;
  const paused = `${counted(pauses, "pause")} of ${duration(lengthOf(wholeRun) - elapsed)}`;
  const times = children.filter((c) => c.outcome === "completed").map((c) => c.seconds);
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
      wasted > 0 && `${money(wasted)} on unfinished work`,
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
  const group = (label, ids, kind, ...content) =>
    html("button", { class: kind, click: () => showOnly(label, ids) }, content);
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
    return html(
      "div",
      { class: "cause" },
      group(reason, ids, "reason", tally(ids), name, html("span", { class: "cost" }, cost)),
      lines.map(({ example, children: alike }) =>
        group(`${reason}: ${example}`, alike, "message", tally(alike), text(example)),
      ),
      rest.length > 0 &&
        group(`${reason}: other errors`, rest, "message", tally(rest), text("with other errors")),
    );
  });
  const rarer = causes.splice(SHOWN_CAUSES);
  const recovered = children.filter((c) => c.outcome === "completed" && c.retries > 0).length;
  const { replaced, live } = figures.outcomes;
  const done = subagents.filter((child) => child.outcome === "completed").length;
  const notes = [
    recovered && `${counted(recovered, "task")} completed after a retry.`,
    replaced && `Not counted: ${counted(replaced, "child", "children")} that a resume replaced.`,
    subagents.length > 0 &&
      `Not counted: ${counted(subagents.length, "subagent")}, of which ${whole(done)} completed.`,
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
