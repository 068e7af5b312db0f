// The controls that choose which children the list shows, and in what order.

import { asTree, children, costOfTree } from "./data.mjs";
import { byId, fill, html, isPlainKey } from "./dom.mjs";
import { oneLine, whole } from "./format.mjs";
import { OUTCOMES, icon } from "./outcomes.mjs";

const GROUP_CHARS = 60;
const NATURALLY = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  start: (a, b) => a.start - b.start,
  seconds: (a, b) => b.seconds - a.seconds,
  cost: (a, b) => costOfTree(b) - costOfTree(a),
  name: (a, b) => NATURALLY.compare(a.name, b.name),
};

const searchTexts = new Map();

/** Return all of a child's searchable text in lower case. Each text is built on first use. */
function searchText(child) {
  if (!searchTexts.has(child)) searchTexts.set(child, buildSearchText(child));
  return searchTexts.get(child);
}

function buildSearchText(child) {
  return [
    [child.id, child.key, child.state, child.reason, child.stderr],
    [child.prompt[0], child.answer[0], child.error[0]],
    Object.values({ ...child.facts, ...child.changes }),
    child.attempts.flatMap((attempt) => [attempt.reason, attempt.error[0]]),
    child.steps.flatMap(([, , , summary, , note]) => [summary, note]),
  ]
    .flat()
    .join("\n")
    .toLowerCase();
}

/** The search box, the choice of order, and the chips, which are buttons that each set a filter. */
export class Filters {
  #show;
  #chips = [];
  #chosen;
  #group = null;

  /** `show(levels)` is called with each new selection, in the form that `asTree` returns. */
  constructor(show) {
    this.#show = show;
    this.#addChip("all", null, () => true);
    for (const [outcome, { label }] of Object.entries(OUTCOMES)) {
      this.#addChip(label, icon(outcome), (child) => child.outcome === outcome);
    }
    this.#addChip("retried", null, (child) => child.retries > 0);
    const search = byId("search");
    search.addEventListener("input", () => this.#apply());
    search.addEventListener("keydown", (event) => {
      if (event.key === "Enter") byId("rows").focus();
    });
    byId("order").addEventListener("change", () => this.#apply());
    byId("reset").addEventListener("click", () => {
      search.value = "";
      this.#choose(this.#chips[0]);
      search.focus();
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === search || !isPlainKey(event)) return;
      event.preventDefault();
      search.focus();
    });
    this.#choose(this.#chips[0]);
  }

  /** List only the children that pass `test`, in place of any other filter, and scroll there. */
  showOnly(label, test) {
    const button = html(
      "button",
      { class: "group", title: "Remove this filter", click: () => this.#choose(this.#chips[0]) },
      html("span", {}, oneLine(label, GROUP_CHARS)),
      html("span", { "aria-hidden": true }, "×"),
    );
    byId("search").value = "";
    this.#choose(this.#chips[0]);
    this.#group = { button, test };
    byId("chips").append(button);
    this.#choose(this.#group);
    byId("children").scrollIntoView();
    byId("rows").focus({ preventScroll: true });
  }

  #addChip(label, picture, test) {
    const count = children.filter(test).length;
    if (!count) return;
    const tally = html("span", { class: "muted" }, whole(count));
    const attributes = { "aria-pressed": false, click: () => this.#choose(chip) };
    const chip = { test, button: html("button", attributes, picture, `${label} `, tally) };
    this.#chips.push(chip);
    byId("chips").append(chip.button);
  }

  #choose(chip) {
    if (this.#group && chip !== this.#group) {
      if (document.activeElement === this.#group.button) chip.button.focus();
      this.#group.button.remove();
      this.#group = null;
    }
    this.#chosen?.button.setAttribute("aria-pressed", false);
    chip.button.setAttribute("aria-pressed", true);
    this.#chosen = chip;
    this.#apply();
  }

  #apply() {
    const words = byId("search").value.toLowerCase().match(/"[^"]+"|[^\s"]+/g) ?? [];
    const terms = words.map((word) => word.replaceAll('"', ""));
    const shown = children
      .filter((c) => this.#chosen.test(c) && terms.every((term) => searchText(c).includes(term)))
      .sort(ORDERS[byId("order").value]);
    fill(byId("count"), `${whole(shown.length)} of ${whole(children.length)}`);
    this.#show(asTree(shown));
  }
}
