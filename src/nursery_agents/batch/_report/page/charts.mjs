// The charts of concurrency, spend and failures, with a cursor that the pointer or the keys move.

import { childById, dateAt, figures, most, wholeRun } from "./data.mjs";
import { byId, fill, onWidthChange, svg } from "./dom.mjs";
import { dayAndClock, duration, money, whole } from "./format.mjs";
import { Scale, drawGrid } from "./scale.mjs";

const PLOT_HEIGHT = 56;
const WORK_TOP = 20;
const SPEND_TOP = WORK_TOP + PLOT_HEIGHT + 28;
const FAILURES_TOP = SPEND_TOP + PLOT_HEIGHT + 28;
const FAILURES_HEIGHT = 22;
const COLUMN_WIDTH = 8;
const PLOTS_BOTTOM = figures.causes.length
  ? FAILURES_TOP + FAILURES_HEIGHT
  : SPEND_TOP + PLOT_HEIGHT;

/** Count the points that are at or before `time`. */
function pointsUntil(points, time) {
  let low = 0;
  let high = points.length;
  while (low < high) {
    const middle = (low + high) >> 1;
    if (points[middle][0] <= time) low = middle + 1;
    else high = middle;
  }
  return low;
}

const describePeak = (count) => `peak ${whole(count)}`;
const valueAt = (points, time) => points[pointsUntil(points, time) - 1]?.[1] ?? 0;

/** Draw one series. Each column of pixels shows its highest value, so that no peak is lost. */
function drawPlot(points, scale, top, kind, title, format) {
  const peak = most(points, ([, value]) => value);
  const bottom = top + PLOT_HEIGHT;
  let line = "";
  for (let x = 0; x < scale.width; x += 1) {
    const [before, until] = [x, x + 1].map((edge) => pointsUntil(points, scale.timeAt(edge)));
    const value = most(points.slice(Math.max(before - 1, 0), until), (point) => point[1]);
    line += `${x ? "L" : "M"}${x} ${(bottom - (PLOT_HEIGHT * value) / (peak || 1)).toFixed(1)}h1`;
  }
  return svg(
    "g",
    { class: kind },
    svg("path", { class: "grid", d: `M0 ${top}h${scale.width}M0 ${bottom}h${scale.width}` }),
    svg("path", { class: "area", d: `${line}V${bottom}H0z` }),
    svg("path", { class: "line", d: line }),
    svg("text", { class: "title", y: top - 7 }, title),
    svg("text", { x: scale.width, y: top - 7, "text-anchor": "end" }, format(peak)),
  );
}

function drawFailures(scale) {
  const ids = figures.causes.flatMap((cause) => cause.messages.flatMap((m) => m.children));
  const counts = new Map();
  for (const id of ids) {
    const x = Math.min(scale.x(childById.get(id).end), scale.width - COLUMN_WIDTH);
    const left = x - (x % COLUMN_WIDTH);
    counts.set(left, (counts.get(left) ?? 0) + 1);
  }
  const peak = most([...counts.values()], (count) => count);
  const columns = [...counts].map(([left, count]) => {
    const height = Math.max((FAILURES_HEIGHT * count) / peak, 2);
    return `M${left} ${PLOTS_BOTTOM}v${-height}h${COLUMN_WIDTH - 2}v${height}z`;
  });
  const corner = { x: scale.width, y: FAILURES_TOP - 7, "text-anchor": "end" };
  return [
    svg("path", { class: "grid", d: `M0 ${PLOTS_BOTTOM}h${scale.width}` }),
    svg("path", { class: "error", d: columns.join("") }),
    svg("text", { class: "title", y: corner.y }, "Failures"),
    svg("text", corner, `up to ${whole(peak)} a bar`),
  ];
}

/**
 * Label each pause where there is room between the titles and the previous label.
 * A pause with no label still has its tooltip.
 */
function drawPauseLabels({ pieces, width }) {
  let free = 170;
  return pieces.slice(1).map((piece, index) => {
    const x = (pieces[index].right + piece.left) / 2;
    if (x < free || x > width - 120) return null;
    free = x + 130;
    const label = `${duration(piece.start - pieces[index].end)} pause`;
    return svg("text", { x, y: WORK_TOP - 7, "text-anchor": "middle" }, label);
  });
}

/** Draw the charts. `showAtWork(time)` is called when the reader picks a moment. */
export function drawCharts(showAtWork) {
  const container = byId("charts");
  const cursor = svg("path", { class: "cursor" });
  let scale;
  let cursorX = 0;

  const moment = () => dayAndClock(dateAt(scale.timeAt(cursorX)), scale.step / 10);
  const pick = () => showAtWork(scale.timeAt(cursorX));

  function draw() {
    scale = new Scale(wholeRun, container.clientWidth);
    const ticks = scale.clockTicks();
    const picture = svg(
      "svg",
      { width: "100%", height: PLOTS_BOTTOM + 20, "aria-hidden": true },
      [WORK_TOP, SPEND_TOP].map((top) => drawGrid(ticks, top, PLOT_HEIGHT)),
      drawPlot(figures.at_work, scale, WORK_TOP, "work", "Children at work", describePeak),
      drawPlot(figures.spend, scale, SPEND_TOP, "spend", "Spend so far", money),
      [WORK_TOP, SPEND_TOP].map((top) => scale.drawBreaks(top - 1, PLOT_HEIGHT + 2)),
      drawPauseLabels(scale),
      figures.causes.length > 0 && drawFailures(scale),
      scale.drawLabels(ticks, PLOTS_BOTTOM + 16),
      cursor,
    );
    fill(container, picture);
  }

  function moveTo(x) {
    cursorX = Math.max(0, Math.min(x, scale.width));
    const time = scale.timeAt(cursorX);
    const text = [
      moment(),
      `${whole(valueAt(figures.at_work, time))} at work`,
      `${whole(valueAt(figures.queued, time))} queued`,
      `${money(valueAt(figures.spend, time + 0.001))} spent`,
    ].join(" · ");
    cursor.setAttribute("d", `M${cursorX} ${WORK_TOP}V${PLOTS_BOTTOM}`);
    fill(byId("readout"), text);
    container.setAttribute("aria-valuenow", Math.round((100 * cursorX) / scale.width));
    container.setAttribute("aria-valuetext", text);
  }

  const follow = (event) => moveTo(event.clientX - container.getBoundingClientRect().left);
  container.addEventListener("pointermove", follow);
  container.addEventListener("click", (event) => {
    follow(event);
    pick();
  });
  container.addEventListener("focus", () => moveTo(cursorX));
  container.addEventListener("keydown", (event) => {
    const stride = scale.width / 100;
    const moves = { ArrowLeft: -stride, ArrowRight: stride, Home: -Infinity, End: Infinity };
    if (event.key === "Enter") pick();
    else if (event.key in moves) moveTo(cursorX + moves[event.key]);
    else return;
    event.preventDefault();
  });
  draw();
  onWidthChange(container, draw);
}
