// The dialog that shows one child, and its steps in the browser's history.

import { pushAddress, replaceAddress } from "./address.mjs";
import { describe, drawTimeline } from "./child.mjs";
import { childById, findChild } from "./data.mjs";
import { byId, fill, html, isPlainKey } from "./dom.mjs";
import { oneLine, whole } from "./format.mjs";
import { drawName, iconOf } from "./outcomes.mjs";

const ASKED_NAME_CHARS = 200;

/** The details dialog. While the dialog is open, the page's address names its child. */
export class Details {
  #dialog = byId("details");
  #rows;
  #child = null;
  #isGoingBack = false;
  #hasBeenPressed = false;

  /** `rows` is the list through which the reader steps. */
  constructor(rows) {
    this.#rows = rows;
    byId("previous").addEventListener("click", () => this.#step(-1));
    byId("next").addEventListener("click", () => this.#step(1));
    byId("close").addEventListener("click", () => this.#leave());
    for (const type of ["mousedown", "click"]) {
      this.#dialog.addEventListener(type, (event) => this.#handleMouse(event), { capture: true });
    }
    this.#dialog.addEventListener("keydown", (event) => {
      if (!isPlainKey(event)) return;
      const direction = { j: 1, k: -1 }[event.key];
      if (direction) this.#step(direction);
      if (event.key !== "Escape") return;
      event.preventDefault();
      this.#leave();
    });
    // The browser may close the dialog by itself, as on a phone's gesture for going back.
    this.#dialog.addEventListener("close", () => {
      if (!this.#dialog.open && this.#child) this.#leave();
    });
  }

  /** Show the child that an address names. With no such child, close the dialog and say so. */
  restore(name) {
    this.#isGoingBack = false;
    const child = findChild(name);
    const notice = byId("no-such-task");
    notice.hidden = !name || Boolean(child);
    if (!notice.hidden) {
      fill(notice, `No such task in this report: ${oneLine(name, ASKED_NAME_CHARS)}`);
      notice.scrollIntoView({ block: "nearest" });
    }
    if (child) this.#show(child);
    else this.#hide();
  }

  /** Show a child, as a step that Back undoes. */
  open(child) {
    byId("no-such-task").hidden = true;
    if (!this.#child) replaceAddress({ task: "" });
    pushAddress({ task: child.id }, { isOverList: !this.#child });
    this.#show(child);
  }

  #handleMouse(event) {
    if (event.type === "mousedown" && event.detail <= 1) this.#hasBeenPressed = true;
    const link = event.target.closest("a[data-child]");
    if (event.detail > 1 && !this.#hasBeenPressed) {
      // This is the second half of the double click that opened the dialog.
      event.preventDefault();
      event.stopPropagation();
    } else if (event.type === "mousedown" && event.target === this.#dialog) {
      this.#leave(); // The press was on the backdrop.
    } else if (event.type === "click" && link && isPlainKey(event)) {
      event.preventDefault();
      this.open(childById.get(link.dataset.child));
    }
  }

  /** Close the dialog. If the list is the previous step, go back, so that no steps pile up. */
  #leave() {
    if (this.#isGoingBack) return;
    if (history.state?.isOverList) {
      this.#isGoingBack = true;
      history.back();
    } else {
      this.#hide();
      replaceAddress({ task: "" });
    }
  }

  #hide() {
    this.#child = null;
    this.#dialog.close();
  }

  #show(child) {
    this.#child = child;
    const { shown } = this.#rows;
    const index = shown.indexOf(child);
    if (index >= 0) this.#rows.select(index);
    fill(byId("details-title"), iconOf(child), drawName(child));
    fill(byId("place"), index >= 0 && `${whole(index + 1)} of ${whole(shown.length)}`);
    byId("previous").disabled = index <= 0;
    byId("next").disabled = index < 0 || index === shown.length - 1;
    const opening = !this.#dialog.open;
    if (opening) {
      this.#hasBeenPressed = false;
      this.#dialog.showModal();
    }
    const body = byId("details-body");
    const timeline = html("div", { class: "timeline" });
    fill(body, describe(child, timeline));
    fill(timeline, drawTimeline(child, timeline.clientWidth));
    body.scrollTop = 0;
    // `autofocus` would also act as the page loads, and would race with the first key.
    // In an open dialog, the element that had the focus may just have been disabled or removed.
    if (opening || !document.activeElement.matches("#details-head :enabled")) body.focus();
  }

  #step(direction) {
    const index = this.#rows.shown.indexOf(this.#child);
    const neighbour = index >= 0 && this.#rows.shown[index + direction];
    if (!neighbour) return;
    this.#show(neighbour);
    replaceAddress({ task: neighbour.id });
  }
}
