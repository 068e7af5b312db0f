// The bar that shows one child's phases and steps. The parts differ in height as well as in colour.

import { html, svg } from "./dom.mjs";

export const TRACK_HEIGHT = 28;

// The parts are painted in this order.
const PARTS = {
  queued: { height: 2, label: "queued" },
  starting: { height: 8, label: "starting or settling" },
  running: { height: 16, label: "running" },
  lost: { height: 2, label: "dropped from the log" },
  backoff: { height: 4, label: "waiting to retry" },
  tool: { height: 8, label: "tool call" },
  check: { height: 16, label: "verify" },
  error: { height: 22, label: "failed call or check" },
};

function box(left, width, height) {
  const across = width.toFixed(1);
  return `M${left.toFixed(1)} ${(TRACK_HEIGHT - height) / 2}h${across}v${height}h-${across}z`;
}

export function drawTrack(child, scale) {
  const [from, to] = [scale.pieces[0].start, scale.pieces.at(-1).end];
  const paths = Object.fromEntries(Object.keys(PARTS).map((part) => [part, ""]));
  const add = (part, start, end, narrowest) => {
    if (end < from || start > to) return;
    const left = scale.x(start);
    const width = Math.max(scale.x(end) - left, narrowest);
    paths[part] += box(Math.min(left, scale.width - width), width, PARTS[part].height);
  };
  for (const [start, end, state] of child.phases) {
    add(state === "settling" ? "starting" : state, start, end, state === "running" ? 2 : 1);
  }
  // In a short bar, a mark for each quick call would paint over all the rest.
  const isRoomy = child.seconds * scale.perSecond > 4 * child.steps.length;
  for (const [start, end, kind, , outcome] of child.steps) {
    add(kind, start, end, isRoomy ? 1 : 0);
    if (outcome === "failed" && isRoomy) add("error", end, end, 1.5);
  }
  return Object.entries(paths).map(([part, d]) => d && svg("path", { class: part, d }));
}

export function drawLegend(hasLostEvents) {
  const parts = Object.entries(PARTS).filter(([part]) => hasLostEvents || part !== "lost");
  return parts.map(([part, { height, label }]) => {
    const d = part === "error" ? box(6, 2, height) : box(0, 14, height);
    const size = { width: 14, height: TRACK_HEIGHT, "aria-hidden": true };
    return html("li", {}, svg("svg", size, svg("path", { class: part, d })), label);
  });
}
