// Making elements. A string only ever becomes a text node, never markup.

import { printable } from "./format.mjs";

export const byId = (id) => document.getElementById(id);

/**
 * Replace an element's children. The content may be nested in arrays, and each item that is false,
 * null or empty is left out.
 */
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
    // The page's Content Security Policy forbids a `style` attribute, but allows the property.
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
    requestAnimationFrame(draw); // Drawing at once could resize the element that is observed.
  }).observe(element);
}

export const isPlainKey = (event) => !event.ctrlKey && !event.metaKey && !event.altKey;
