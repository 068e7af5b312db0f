// Searching all that is known about a child, and showing where a search has matched.

import { html } from "./dom.mjs";

const CHARS_BEFORE_MATCH = 16;
const CHARS_AFTER_MATCH = 120;

const searchTexts = new Map();

/** Return a pattern for each word or quoted phrase of a search. */
export function termsOf(search) {
  const words = search.match(/"[^"]+"|[^\s"]+/g) ?? [];
  const escaped = (word) => word.replaceAll('"', "").replace(/[$()*+.?[\\\]^{|}]/g, "\\$&");
  return words.map((word) => new RegExp(escaped(word), "i"));
}

/** Return a child's texts with their titles. The texts that many children share come last. */
function searchedParts(child) {
  const parts = [
    ["Error", child.error[0]],
    ["Answer", child.answer[0]],
    ...child.steps.flatMap(([, , kind, summary, , note]) => [
      [kind === "tool" ? "Tool call" : "Step", summary],
      [kind === "check" ? "Check's output" : "Tool's output", note],
    ]),
    ["Diff", child.work?.patch],
    ["Stderr", child.stderr],
    ...child.attempts.flatMap(({ reason, error }) => [reason, error[0]].map((t) => ["Attempt", t])),
    ["Prompt", child.prompt[0]],
    ["State", `${child.state} ${child.reason ?? ""}`],
    ["Merged into", child.work?.merged_into],
    ...Object.entries({ ...child.changes, ...child.facts }),
    ["Id", child.id],
  ];
  return [["Name", child.label], ...parts].filter(([, text]) => text);
}

export function isMatch(child, terms) {
  if (terms.length > 0 && !searchTexts.has(child)) {
    searchTexts.set(child, searchedParts(child).map(([, text]) => text).join("\n"));
  }
  return terms.every((term) => term.test(searchTexts.get(child)));
}

/** Return the place where each term first matches, with the text around the match. */
export function drawMatches(child, terms) {
  const parts = searchedParts(child);
  return terms.map((term) => {
    const [title, text] = parts.find((part) => term.test(part[1]));
    const { index, 0: found } = term.exec(text);
    const [start, end] = [Math.max(index - CHARS_BEFORE_MATCH, 0), index + found.length];
    // A cut may fall inside a character that takes two code units.
    const piece = (from, to) => text.slice(from, to).replace(/\p{Cs}/gu, "").replace(/\s+/g, " ");
    return html(
      "span",
      {},
      `${title}: ${start > 0 ? "…" : ""}${piece(start, index)}`,
      html("mark", {}, found),
      piece(end, end + CHARS_AFTER_MATCH),
    );
  });
}
