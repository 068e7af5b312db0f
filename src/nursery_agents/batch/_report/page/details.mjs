// The panel that shows all that is known about one child.

import { childById, costOfTree, dateAt, report, subagentsOf } from "./data.mjs";
import { byId, fill, html, isPlainKey, svg } from "./dom.mjs";
import { counted, dayAndClock, duration, money, whole } from "./format.mjs";
import { icon, verdict } from "./outcomes.mjs";
import { drawGrid, plainScale } from "./scale.mjs";
import { TRACK_HEIGHT, drawTrack } from "./track.mjs";

const STEP_ICONS = { ok: "completed", failed: "failed", unfinished: "cancelled" };

/** The details dialog. While the dialog is open, the page's address ends with its child's id. */
export class Details {
  #dialog = byId("details");
  #rows;
  #child;

  /** `rows` is the list through which the reader steps. */
  constructor(rows) {
    this.#rows = rows;
    byId("previous").addEventListener("click", () => this.#step(-1));
    byId("next").addEventListener("click", () => this.#step(1));
    byId("close").addEventListener("click", () => this.#dialog.close());
    this.#dialog.addEventListener("pointerdown", (event) => {
      if (event.target === this.#dialog) this.#dialog.close(); // The press was on the backdrop.
    });
    this.#dialog.addEventListener("keydown", (event) => {
      const direction = { j: 1, k: -1 }[event.key];
      if (direction && isPlainKey(event)) this.#step(direction);
    });
    this.#dialog.addEventListener("close", () => {
      if (!this.#dialog.open) history.replaceState(null, "", location.href.split("#")[0]);
    });
    addEventListener("hashchange", () => this.followAddress());
  }

  /** Show the child that the page's address names, or close the dialog if it names none. */
  followAddress() {
    const child = childById.get(location.hash.slice(1));
    if (child) this.open(child);
    else this.#dialog.close();
  }

  open(child) {
    this.#child = child;
    const { shown } = this.#rows;
    const index = shown.indexOf(child);
    if (index >= 0) this.#rows.select(index);
    fill(byId("details-title"), icon(child.outcome), html("span", {}, child.name));
    fill(byId("place"), index >= 0 && `${whole(index + 1)} of ${whole(shown.length)}`);
    byId("previous").disabled = index <= 0;
    byId("next").disabled = index < 0 || index === shown.length - 1;
    const opening = !this.#dialog.open;
    if (opening) this.#dialog.showModal();
    const body = byId("details-body");
    const timeline = html("div", { class: "timeline" });
    fill(body, describe(child, timeline));
    fill(timeline, drawTimeline(child, timeline.clientWidth));
    body.scrollTop = 0;
    // `autofocus` would also act as the page loads, and would race with the first key.
    // In an open dialog, the element that had the focus may just have been disabled or removed.
    if (opening || !document.activeElement.matches("#details-head :enabled")) body.focus();
    history.replaceState(null, "", `#${child.id}`);
  }

  #step(direction) {
    const index = this.#rows.shown.indexOf(this.#child);
    if (index < 0) return;
    const neighbour = this.#rows.shown[index + direction];
    if (neighbour) this.open(neighbour);
  }
}

/** Return the dialog's content, with the element `timeline` in its position. */
function describe(child, timeline) {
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
  const facts = { Id: child.id, Key: child.key, Queued: queuedAt };
  return [
    html(
      "p",
      { class: "verdict" },
      html("strong", { class: child.state }, verdict(child)),
      html("span", { class: "muted" }, figuresLine.join(" · ")),
    ),
    child.doing && html("p", { class: "note" }, `When this was written: ${child.doing}`),
    drawRelatedChild("A resume ran this task again, as ", child.replaced_by),
    drawRelatedChild("This runs again the task of ", child.replaces),
    childById.has(child.parent) && drawRelatedChild("A subagent of ", child.parent),
    child.gaps.map((gap) => html("p", { class: "note" }, gap)),
    timeline,
    passage("Error", child.error, "code problem"),
    passage(isPartial ? "Its last words" : "Answer", child.answer, child.is_json ? "code" : ""),
    passage("Prompt", child.prompt, ""),
    ownSubagents.length > 0 && part("Subagents", html("ol", {}, ownSubagents.map(drawSubagent))),
    child.changes.Base && part("Changes", drawFacts(child.changes)),
    child.attempts.length > 1 &&
      part("Attempts", html("ol", {}, child.attempts.map((each) => drawAttempt(child, each)))),
    child.steps.length > 0 && part("Tool calls and checks", drawSteps(child)),
    passage("Stderr", [child.stderr, 0], "code"),
    part("About", drawFacts({ ...facts, ...child.facts })),
  ];
}

function drawRelatedChild(words, id) {
  if (!id) return null;
  const other = childById.get(id);
  const link = other ? [html("a", { href: `#${id}` }, id), `: ${verdict(other)}`] : id;
  return html("p", { class: "note" }, words, link, ".");
}

function drawSubagent(child) {
  const notes = ` · ${verdict(child)} · ${money(costOfTree(child))}`;
  const link = html("a", { href: `#${child.id}` }, child.name);
  return html("li", {}, link, html("span", { class: "muted" }, notes));
}

function drawTimeline(child, width) {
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
        html("code", {}, `nursery-agents status ${child.id} --json`),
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
