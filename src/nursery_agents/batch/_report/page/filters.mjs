// The controls that choose which children the list shows, and in what order.

import { replaceAddress, restoreChoice } from "./address.mjs";
import { asTree, children, costOfTree, dateAt, isWork, tasks } from "./data.mjs";
import { byId, fill, html, isPlainKey } from "./dom.mjs";
import { counted, dayAndClock, oneLine, whole } from "./format.mjs";
import { OUTCOMES, ROLES, icon } from "./outcomes.mjs";
import { isMatch, termsOf } from "./search.mjs";
import { failureGroups } from "./summary.mjs";
import { awaitsMerge, isMerged } from "./work.mjs";

const GROUP_CHARS = 60;
const NATURALLY = new Intl.Collator("en", { numeric: true });
const ORDERS = {
  start: (a, b) => a.start - b.start,
  seconds: (a, b) => b.seconds - a.seconds,
  cost: (a, b) => costOfTree(b) - costOfTree(a),
  name: (a, b) => NATURALLY.compare(a.name, b.name),
};

const ofTasks = (test) => (child) => child.role === "task" && test(child);
const HARNESSES = [...new Set(tasks.map((child) => child.harness))].sort();

// An outcome's filter has only tasks, so that its count is the count under the headline.
const CHIP_FILTERS = [
  { name: "all", label: "all", test: () => true },
  ...Object.entries(OUTCOMES).map(([name, { label }]) => {
    return { name, label, hasIcon: true, test: ofTasks((child) => child.outcome === name) };
  }),
  ...Object.entries(ROLES).map(([name, { label, shape }]) => {
    return { name, label, hasIcon: Boolean(shape), test: (child) => child.role === name };
  }),
  { name: "retried", label: "retried", test: ofTasks((child) => child.retries > 0) },
  { name: "merged", label: "merged", hasIcon: true, test: ofTasks(isMerged) },
  { name: "not_merged", label: "not merged", test: ofTasks(awaitsMerge) },
  ...(HARNESSES.length > 1 ? HARNESSES : []).map((harness) => {
    const test = ofTasks((child) => child.harness === harness);
    return { name: `harness:${harness}`, label: `on ${harness}`, test };
  }),
];

/** Return the filter of a group of failures, or of a moment such as "at:12.5", if there is one. */
function findGroupFilter(name) {
  const time = Number(name.match(/^at:(\d{1,10}(\.\d+)?)$/)?.[1]);
  if (Number.isFinite(time)) {
    const isThen = ([start, end]) => start <= time && time <= end;
    const test = (child) => child.phases.filter(isWork).some(isThen);
    return { name, label: `at work on ${dayAndClock(dateAt(time), 1)}`, test };
  }
  const group = failureGroups.get(name);
  const members = new Set(group?.ids);
  return group && { name, label: group.label, test: (child) => members.has(child.id) };
}

/** The search box, the choice of order, and the chips, which are buttons that each set a filter. */
export class Filters {
  #show;
  #chips = new Map();
  #chosen = null;
  #search = byId("search");
  #order = byId("order");

  /** `show(levels, terms)` is called with each new selection, in the form that `asTree` returns. */
  constructor(show) {
    this.#show = show;
    for (const filter of CHIP_FILTERS) this.#addChip(filter);
    const search = this.#search;
    search.addEventListener("input", () => {
      this.#change(this.#chosen.name);
      byId("children").scrollIntoView();
    });
    search.addEventListener("keydown", (event) => {
      if (event.key === "Enter") byId("rows").focus();
    });
    this.#order.addEventListener("change", () => this.#change(this.#chosen.name));
    byId("reset").addEventListener("click", () => {
      search.value = "";
      this.#change("all");
      search.focus();
    });
    byId("unfilter").addEventListener("click", () => {
      this.#change("all");
      search.focus();
    });
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === search || !isPlainKey(event)) return;
      event.preventDefault();
      search.focus();
    });
  }

  /** Set the controls as an address says. If they are set so already, the list keeps its place. */
  restore({ filter, search, order }) {
    const isSet = filter === this.#chosen?.name && search === this.#search.value;
    if (isSet && order === this.#order.value) return;
    this.#search.value = search;
    restoreChoice(this.#order, order);
    this.#choose(filter);
    this.#apply();
  }

  /** Use this filter in place of any other filter or search, and scroll to the list. */
  showOnly(name) {
    this.#search.value = "";
    this.#change(name);
    byId("children").scrollIntoView();
    byId("rows").focus({ preventScroll: true });
  }

  #addChip(filter) {
    const { name, label, hasIcon, test } = filter;
    const count = children.filter(test).length;
    if (!count) return;
    const tally = html("span", { class: "muted" }, whole(count));
    const attributes = { "aria-pressed": false, click: () => this.#change(name) };
    const button = html("button", attributes, hasIcon && icon(name), `${label} `, tally);
    this.#chips.set(name, { ...filter, button });
    byId("chips").append(button);
  }

  /** Add the chip of a group, which lasts only while the group is chosen. */
  #addGroupChip(filter) {
    const button = html(
      "button",
      { class: "group", title: "Remove this filter", click: () => this.#change("all") },
      html("span", {}, oneLine(filter.label, GROUP_CHARS)),
      html("span", { "aria-hidden": true }, "×"),
    );
    byId("chips").append(button);
    return { ...filter, button };
  }

  #change(name) {
    this.#choose(name);
    this.#apply();
    const search = this.#search.value;
    replaceAddress({ filter: this.#chosen.name, search, order: this.#order.value });
  }

  #choose(name) {
    const old = this.#chosen;
    if (name === old?.name) return;
    const group = findGroupFilter(name);
    const chip = group ? this.#addGroupChip(group) : this.#chips.get(name);
    this.#chosen = chip ?? this.#chips.get("all");
    old?.button.setAttribute("aria-pressed", false);
    this.#chosen.button.setAttribute("aria-pressed", true);
    if (old && !this.#chips.has(old.name)) {
      if (document.activeElement === old.button) this.#chosen.button.focus();
      old.button.remove();
    }
  }

  #apply() {
    const terms = termsOf(this.#search.value);
    const matches = children.filter((child) => isMatch(child, terms));
    const shown = matches.filter(this.#chosen.test).sort(ORDERS[this.#order.value]);
    const hidden = terms.length > 0 ? matches.length - shown.length : 0;
    const label = oneLine(this.#chosen.label, GROUP_CHARS);
    const words = `The filter “${label}” hides ${counted(hidden, "match", "matches")}.`;
    fill(byId("hidden-count"), words);
    byId("hidden-matches").hidden = hidden === 0;
    byId("no-rows").hidden = shown.length + hidden > 0;
    fill(byId("count"), `${whole(shown.length)} of ${whole(children.length)}`);
    this.#show(asTree(shown), terms);
  }
}
