// A child's name, and the label and the icon of each outcome and role.
// The icons differ in shape, for colour-blind readers.

import { html, svg } from "./dom.mjs";

const QUESTION_MARK = "M5 5.5a3 3 0 1 1 4.5 2.6Q8 9 8 10M8 13.5v.01";

export const OUTCOMES = {
  completed: { label: "completed", shape: "M3 8.5l3.5 3.5L13 4.5" },
  failed: { label: "failed", shape: "M4 4l8 8M12 4l-8 8" },
  timed_out: { label: "timed out", shape: "M4 2.5h8L4 13.5h8z" },
  cancelled: { label: "cancelled", shape: "M4 12l8-8M8 2.5a5.5 5.5 0 1 0 .01 0" },
  orphaned: { label: "orphaned", shape: QUESTION_MARK },
  unknown: { label: "unknown", shape: QUESTION_MARK },
  detached: { label: "detached", shape: "M4 12l8-8M6 4h6v6" },
  live: { label: "live", shape: "M5 3.5v9L12.5 8z" },
  not_started: { label: "never started", shape: "M8 2.5a5.5 5.5 0 1 0 .01 0" },
};

// A child with one of these roles counts towards cost and time, but is not a task.
export const ROLES = {
  superseded: {
    label: "superseded",
    nouns: ["superseded result"],
    shape: "M3 3v7h10M10 7l3 3-3 3",
  },
  sent_back: {
    label: "sent back",
    nouns: [
      "child sent back that has not taken its row's place",
      "children sent back that have not taken their rows' places",
    ],
    shape: "M13 13V6H3M6 3L3 6l3 3",
  },
  dropped: {
    label: "dropped",
    nouns: ["row dropped from the input", "rows dropped from the input"],
    shape: "M3 8h10",
  },
  subagent: { label: "subagents", nouns: ["subagent"] },
};

const MERGED = { shape: "M4 2v12M4 4q0 5.5 6.5 5.5M12.5 7.8a1.7 1.7 0 1 0 .01 0" };
const PICTURES = { ...OUTCOMES, ...ROLES, merged: MERGED };

export const icon = (kind) =>
  svg(
    "svg",
    { class: `icon ${kind}`, viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: PICTURES[kind].shape }),
  );

export const isSetAside = (child) => child.role !== "task" && child.role !== "subagent";
export const iconOf = (child) => icon(isSetAside(child) ? child.role : child.outcome);
export const withRole = (words, child) =>
  isSetAside(child) ? `${words}, ${ROLES[child.role].label}` : words;

/** Return a child's name, which loses its less telling end where the name does not fit. */
export const drawName = (child) =>
  html("span", child.keepsEnd ? { class: "keeps-end" } : {}, html("bdi", {}, child.name));

/** Return a child's state and stop reason in words, such as "timed out (idle_timeout)". */
export function verdict({ state, reason }) {
  const label = OUTCOMES[state]?.label ?? state;
  return reason && reason !== state && reason !== "finished" ? `${label} (${reason})` : label;
}
