// All that is known about one child, as the content of the details dialog.

import { addressWith } from "./address.mjs";
import { childById, children, costOfTree, dateAt, report, subagentsOf } from "./data.mjs";
import { html, svg } from "./dom.mjs";
import { counted, dayAndClock, duration, money, whole } from "./format.mjs";
import { icon, verdict, withRole } from "./outcomes.mjs";
import { drawGrid, plainScale } from "./scale.mjs";
import { TRACK_HEIGHT, drawTrack } from "./track.mjs";
import { drawDiff, drawWorkState } from "./work.mjs";

const STEP_ICONS = { ok: "completed", failed: "failed", unfinished: "cancelled" };
const ROLE_NOTES = {
  superseded: "This result is superseded. The row's result is ",
  sent_back: "The row was sent back to this child, which has not taken the place of ",
};

/** Return the dialog's content, with the element `timeline` in its position. */
export function describe(child, timeline) {
  const ownSubagents = subagentsOf(child);
  const part = (title, ...content) => html("section", {}, html("h3", {}, title), content);
  const passage = (title, clipped, kind) =>
    clipped[0] && part(title, drawText(child, clipped, kind));
  const isPartial = child.state !== "completed";
  const figuresLine = [
    duration(child.seconds),
    money(child.cost),
    counted(child.tokens, "token"),
    counted(child.turns, "turn"),
    ...(ownSubagents.length > 0 ? [`${money(costOfTree(child))} with its subagents`] : []),
  ];
  const queuedAt = dayAndClock(dateAt(child.phases[0][0]), 1);
  const facts = { Id: child.id, Queued: queuedAt };
  const ofRow = child.row ? children.filter((other) => other.row === child.row) : [];
  return [
    html(
      "p",
      { class: "verdict" },
      html("strong", { class: child.state }, verdict(child)),
      html("span", { class: "muted" }, figuresLine.join(" · ")),
    ),
    child.doing && html("p", { class: "note" }, `When this was written: ${child.doing}`),
    child.role in ROLE_NOTES && drawRelatedChild(ROLE_NOTES[child.role], child.row),
    child.role === "dropped" && html("p", { class: "note" }, "The input no longer has this row."),
    childById.has(child.parent) && drawRelatedChild("A subagent of ", child.parent),
    child.gaps.map((gap) => html("p", { class: "note" }, gap)),
    timeline,
    passage("Error", child.error, "code problem"),
    passage(isPartial ? "Its last words" : "Answer", child.answer, child.is_json ? "code" : ""),
    passage("Prompt", child.prompt, ""),
    ownSubagents.length > 0 && part("Subagents", html("ol", {}, ownSubagents.map(drawSubagent))),
    child.changes.Base && part("Changes", drawFacts(child.changes), drawWorkState(child)),
    (child.work?.patch || child.work?.is_cut) && part("Diff", drawDiff(child)),
    ofRow.length > 1 &&
      part("This row's children", html("ol", {}, ofRow.map((each) => drawRowChild(each, child)))),
    child.attempts.length > 1 &&
      part("Attempts", html("ol", {}, child.attempts.map((each) => drawAttempt(child, each)))),
    child.steps.length > 0 && part("Tool calls and checks", drawSteps(child)),
    passage("Stderr", [child.stderr, 0], "code"),
    part("About", drawFacts({ ...facts, ...child.facts })),
  ];
}

const linkTo = ({ id }, text) =>
  html("a", { href: addressWith({ task: id }), "data-child": id }, text);

function drawRelatedChild(words, id) {
  const other = childById.get(id);
  return html("p", { class: "note" }, words, linkTo(other, id), `: ${verdict(other)}.`);
}

function drawSubagent(child) {
  const notes = ` · ${verdict(child)} · ${money(costOfTree(child))}`;
  return html("li", {}, linkTo(child, child.name), html("span", { class: "muted" }, notes));
}

function drawRowChild(child, shown) {
  const origin = child.sent_back_by ? ` · from ${child.sent_back_by}` : "";
  const notes = ` · ${withRole(verdict(child), child)}${origin} · ${money(costOfTree(child))}`;
  const name = child === shown ? child.id : linkTo(child, child.id);
  return html("li", {}, name, html("span", { class: "muted" }, notes));
}

export function drawTimeline(child, width) {
  if (!child.seconds) return null;
  const scale = plainScale([child.start, child.end], width);
  const ticks = scale.elapsedTicks();
  return svg(
    "svg",
    { width: "100%", viewBox: `0 0 ${width} ${TRACK_HEIGHT + 18}`, "aria-hidden": true },
    drawGrid(ticks, 0, TRACK_HEIGHT + 3),
    drawTrack(child, scale),
    scale.drawLabels(ticks, TRACK_HEIGHT + 15),
  );
}

function drawText(child, [text, omitted], kind) {
  return [
    html("pre", { class: kind }, text),
    omitted > 0 &&
      html(
        "p",
        { class: "note clipped" },
        `Clipped at ${whole(report.text_limit)} characters, with ${whole(omitted)} more. `,
        html("code", {}, `nursery-agents status ${child.id} --json${report.commands.store_option}`),
        " has the stored result whole.",
      ),
  ];
}

function drawFacts(facts) {
  const known = Object.entries(facts).filter(([, text]) => text);
  return html("dl", {}, known.map(([name, text]) => [html("dt", {}, name), html("dd", {}, text)]));
}

function drawAttempt(child, { reason, error, model, cost, start, end, changes }) {
  const notes = [duration(end - start), money(cost), model, changes.Branch, changes["Kept folder"]];
  return html(
    "li",
    {},
    html("strong", {}, reason),
    html("span", { class: "muted" }, notes.filter(Boolean).map((note) => ` · ${note}`)),
    error[0] && drawText(child, error, "code"),
  );
}

function drawSteps(child) {
  const rows = child.steps.map(([start, end, kind, summary, outcome, note]) => {
    const isRunning = outcome === "unfinished" && child.outcome === "live" && end === child.end;
    const hasOutcome = kind === "tool" || kind === "check";
    return html(
      "tr",
      {},
      html("td", { class: "muted" }, `+${duration(Math.max(start - child.start, 0))}`),
      html("td", {}, hasOutcome && icon(isRunning ? "live" : STEP_ICONS[outcome])),
      html(
        "td",
        { class: "step" },
        html(hasOutcome ? "code" : "em", {}, summary),
        outcome !== "ok" && html("span", { class: "muted" }, ` ${isRunning ? "running" : outcome}`),
        note && html("pre", { class: "code" }, note),
      ),
      html("td", {}, duration(end - start)),
    );
  });
  return html("table", {}, rows);
}
