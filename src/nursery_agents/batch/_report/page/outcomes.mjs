// The label and the icon of each outcome. The icons differ in shape, for colour-blind readers.

import { svg } from "./dom.mjs";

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
  replaced: { label: "replaced", shape: "M3 3v7h10M10 7l3 3-3 3" },
};

export const icon = (outcome) =>
  svg(
    "svg",
    { class: `icon ${outcome}`, viewBox: "0 0 16 16", "aria-hidden": true },
    svg("path", { d: OUTCOMES[outcome].shape }),
  );

/** Return a child's state and stop reason in words, such as "timed out (idle_timeout)". */
export function verdict({ state, reason }) {
  const label = OUTCOMES[state]?.label ?? state;
  return reason && reason !== state && reason !== "finished" ? `${label} (${reason})` : label;
}
