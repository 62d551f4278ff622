// Tells the user what has happened.
import { by_id } from "./dom.js";

/**
 * For screen readers alone.
 * @param {string} text
 */
export function announce(text) {
  by_id("announcer").replaceChildren(text);
}

/**
 * Stays until it is dismissed or replaced. An empty text hides it.
 * @param {string} text
 */
export function warn(text) {
  by_id("warning").hidden = !text;
  by_id("warning-text").textContent = text;
}
