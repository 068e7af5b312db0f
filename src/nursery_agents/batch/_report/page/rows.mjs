// The list of children, as a timeline or with their answers.

import { replaceAddress, restoreChoice } from "./address.mjs";
import { children, costOfTree, most, wholeRun } from "./data.mjs";
import { byId, fill, html, isPlainKey, onWidthChange, svg } from "./dom.mjs";
import { duration, money, oneLine } from "./format.mjs";
import { drawName, icon, iconOf, isSetAside, verdict, withRole } from "./outcomes.mjs";
import { Scale, drawGrid, plainScale } from "./scale.mjs";
import { drawMatches } from "./search.mjs";
import { TRACK_HEIGHT, drawLegend, drawTrack } from "./track.mjs";
import { isMerged } from "./work.mjs";

const GIST_CHARS = 300;
const AXIS_HEIGHT = 18;
const MATCH_HEIGHT = 19;
const SHOWN_MATCHES = 3;

/** The scrolling list. Only the rows in view have elements, so a long list costs nothing more. */
export class Rows {
  shown = [];
  #levels = new Map();
  #terms = [];
  #list = byId("rows");
  #selected = 0;

  /** `open(child)` is called when the reader picks a row. */
  constructor(open) {
    const hasLostEvents = children.some((child) => child.steps.some((step) => step[2] === "lost"));
    fill(byId("legend"), drawLegend(hasLostEvents));
    this.#list.addEventListener("scroll", () => this.#draw());
    this.#list.addEventListener("click", (event) => {
      const row = event.target.closest(".row");
      // The first half of a double click may have moved the page or closed the dialog.
      if (row && event.detail <= 1) open(this.shown[row.dataset.index]);
    });
    this.#list.addEventListener("keydown", (event) => this.#handleKey(event, open));
    byId("zoom").addEventListener("change", () => {
      this.#draw();
      replaceAddress({ axis: byId("zoom").value });
    });
    for (const button of byId("views").children) {
      button.addEventListener("click", () => {
        this.#setView(button.dataset.view);
        replaceAddress({ column: button.dataset.view });
      });
    }
    onWidthChange(this.#list, () => this.#draw());
    addEventListener("resize", () => this.#draw());
  }

  /** Set the middle column and the time axis as an address says. */
  restore({ column, axis }) {
    restoreChoice(byId("zoom"), axis);
    this.#setView(column === "answers" ? column : "timeline");
  }

  /** List the keys of `levels`, each indented by its level and with its matches of `terms`. */
  show(levels, terms) {
    this.#levels = levels;
    this.#terms = terms.slice(0, SHOWN_MATCHES);
    this.shown = [...levels.keys()];
    byId("table").classList.toggle("searching", terms.length > 0);
    byId("table").style.setProperty("--matches-height", `${this.#terms.length * MATCH_HEIGHT}px`);
    this.select(0);
  }

  select(index) {
    this.#selected = Math.max(0, Math.min(index, this.shown.length - 1));
    this.#resizeSpacer();
    const top = this.#selected * this.#rowHeight;
    const lowest = top + this.#rowHeight - this.#list.clientHeight;
    this.#list.scrollTop = Math.min(top, Math.max(this.#list.scrollTop, lowest));
    this.#draw();
  }

  get #rowHeight() {
    const style = getComputedStyle(this.#list);
    const pixels = (name) => parseFloat(style.getPropertyValue(name));
    return pixels("--row-height") + pixels("--matches-height");
  }

  #resizeSpacer() {
    byId("spacer").style.height = `${this.shown.length * this.#rowHeight}px`;
  }

  #setView(view) {
    const topRow = this.#list.scrollTop / this.#rowHeight;
    byId("table").dataset.view = view;
    byId("key").hidden = view !== "timeline";
    for (const button of byId("views").children) {
      button.setAttribute("aria-pressed", button.dataset.view === view);
    }
    this.#resizeSpacer();
    this.#list.scrollTop = topRow * this.#rowHeight;
    this.#draw();
  }

  #handleKey(event, open) {
    if (!isPlainKey(event) || !this.shown.length) return;
    const page = Math.floor(this.#list.clientHeight / this.#rowHeight);
    const moves = { ArrowDown: 1, j: 1, ArrowUp: -1, k: -1, PageDown: page, PageUp: -page };
    const move = { ...moves, End: Infinity, Home: -Infinity }[event.key];
    if (move) {
      this.select(this.#selected + move);
      byId("selected").scrollIntoView({ block: "nearest" });
    } else if (event.key === "Enter" || event.key === " ") open(this.shown[this.#selected]);
    else return;
    event.preventDefault();
  }

  #draw() {
    this.#resizeSpacer();
    const height = this.#rowHeight;
    const { scrollTop, clientHeight } = this.#list;
    const first = Math.floor(scrollTop / height);
    const inView = this.shown.slice(first, Math.ceil((scrollTop + clientHeight) / height));
    // The head has no scroll bar, but its columns must be as wide as the columns of the rows.
    byId("rows-head").style.width = `${this.#list.clientWidth}px`;
    const isTimeline = byId("table").dataset.view === "timeline";
    const { head, cell } = isTimeline && inView.length ? timelineColumn(inView) : ANSWER_COLUMN;
    fill(byId("axis"), inView.length > 0 && head);
    const rows = inView.map((child, offset) => this.#row(child, first + offset, height, cell));
    fill(byId("spacer"), rows);
    if (byId("selected")) this.#list.setAttribute("aria-activedescendant", "selected");
    else this.#list.removeAttribute("aria-activedescendant");
  }

  #row(child, index, height, cell) {
    const level = this.#levels.get(child);
    const figures = [duration(child.seconds), money(costOfTree(child))];
    const state = withRole(verdict(child), child) + (isMerged(child) ? ", merged" : "");
    return html(
      "div",
      {
        ...(index === this.#selected && { id: "selected" }),
        class: `row ${isSetAside(child) ? "set-aside" : child.outcome}`,
        role: "option",
        style: { top: `${index * height}px` },
        title: `${child.name}\n${state}`,
        "data-index": index,
        "aria-selected": index === this.#selected,
        "aria-posinset": index + 1,
        "aria-setsize": this.shown.length,
        "aria-label": [child.name, state, ...figures].join(", "),
      },
      html(
        "span",
        { class: "name" },
        level > 0 &&
          html("b", { class: "branch", style: { "padding-left": `${level - 1}rem` } }, "└"),
        iconOf(child),
        drawName(child),
        isMerged(child) && icon("merged"),
        child.retries > 0 &&
          html("div", { class: "badge" }, html("small", {}, `${child.retries + 1} tries`)),
      ),
      html("span", { class: "middle" }, cell(child)),
      html("span", { class: "seconds" }, figures[0]),
      html("span", { class: "cost" }, figures[1]),
      this.#terms.length > 0 && html("span", { class: "matches" }, drawMatches(child, this.#terms)),
    );
  }
}

const ANSWER_COLUMN = {
  head: "Answer or error",
  cell: (child) =>
    html(
      "span",
      { class: "gist" },
      child.state !== "completed" && html("strong", {}, `${child.reason ?? child.state} `),
      oneLine(child.error_line || child.answer[0] || child.doing, GIST_CHARS),
    ),
};

function timelineColumn(inView) {
  const width = byId("axis").clientWidth;
  const zoom = byId("zoom").value;
  const longest = most(inView, (child) => child.end - child.start);
  const fitted = [Math.min(...inView.map((c) => c.start)), most(inView, (c) => c.end)];
  const isAligned = zoom === "aligned";
  const shared = isAligned
    ? plainScale([0, longest], width)
    : new Scale(zoom === "fit" ? fitted : wholeRun, width);
  const ticks = isAligned ? shared.elapsedTicks() : shared.clockTicks();
  const picture = (height, ...parts) => svg("svg", { width: "100%", height }, parts);
  return {
    head: picture(AXIS_HEIGHT, shared.drawLabels(ticks, AXIS_HEIGHT - 5)),
    cell(child) {
      const scale = isAligned ? plainScale([child.start, child.start + longest], width) : shared;
      return picture(
        TRACK_HEIGHT,
        drawGrid(ticks, 0, TRACK_HEIGHT),
        shared.drawBreaks(0, TRACK_HEIGHT),
        drawTrack(child, scale),
        drawReason(child, scale),
      );
    },
  };
}

/** Write a child's stop reason beside its bar, on a side that has room. */
function drawReason(child, scale) {
  if (child.state === "completed" && !isSetAside(child)) return null;
  const reason = child.state === "completed" ? null : child.reason;
  const label = withRole(reason ?? child.state, child);
  const room = 7 * label.length + 6;
  const [left, right] = [scale.x(child.start), scale.x(child.end)];
  const position =
    scale.width - right >= room ? { x: right + 6 } : { x: left - 6, "text-anchor": "end" };
  const fits = scale.width - right >= room || left >= room;
  if (!fits) return null;
  return svg("text", { ...position, class: "reason", y: TRACK_HEIGHT / 2 + 4 }, label);
}
