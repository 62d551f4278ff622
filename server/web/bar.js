// A stacked bar, whose legend says the same in words.
import { element } from "./dom.js";

/**
 * @typedef {object} Part
 * @property {string} kind The class that colours it.
 * @property {string} name
 * @property {number} size
 * @property {string} text Its size in words.
 */

/** @type {(parts: Part[]) => HTMLElement} */
export function legend(parts) {
  const entries = parts.map(({ kind, name, text }) =>
    element("li", {}, element("span", { class: `swatch ${kind}` }), `${name} `, element("b", {}, text)),
  );
  return element("ul", { class: "legend" }, ...entries);
}

/** @type {(parts: Part[]) => HTMLElement[]} */
export function bar(parts) {
  const shown = parts.filter(({ size }) => size > 0);
  const total = shown.reduce((sum, { size }) => sum + size, 0);
  const segments = shown.map(({ kind, name, size, text }) => {
    const segment = element("span", { class: kind, title: `${name}: ${text}` });
    segment.style.width = `${(100 * size) / total}%`;
    return segment;
  });
  return [element("div", { class: "bar", "aria-hidden": "true" }, ...segments), legend(shown)];
}
