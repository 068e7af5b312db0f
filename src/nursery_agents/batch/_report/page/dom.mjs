// Making elements. A string only ever becomes a text node, never markup.

import { printable } from "./format.mjs";

export const byId = (id) => document.getElementById(id);

/** Content may be nested in arrays, and what is false, null or empty is left out. */
export function fill(element, ...content) {
  const nodes = document.createDocumentFragment();
  for (const item of content.flat(Infinity)) {
    if (item) nodes.append(typeof item === "string" ? printable(item) : item);
  }
  element.replaceChildren(nodes);
  return element;
}

function build(element, attributes, content) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    // The page's policy forbids the attribute, and allows this.
    else if (name === "style") Object.assign(element.style, value);
    else element.setAttribute(name, value);
  }
  return fill(element, content);
}

export const html = (tag, attributes = {}, ...content) =>
  build(document.createElement(tag), attributes, content);

export const svg = (tag, attributes = {}, ...content) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, content);

export function onWidthChange(element, draw) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (width === element.clientWidth) return;
    width = element.clientWidth;
    requestAnimationFrame(draw); // To draw at once may resize what is being observed.
  }).observe(element);
}

export const isPlainKey = (event) => !event.ctrlKey && !event.metaKey && !event.altKey;
