// Makes and finds elements.

/**
 * @param {string} tag
 * @param {Record<string, string | number | undefined>} attributes
 * @param {...(Node | string)} children Strings become text.
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== undefined) made.setAttribute(name, String(value));
  }
  made.append(...children);
  return made;
}

/**
 * @template {HTMLElement} [T=HTMLElement]
 * @param {string} id
 * @param {new () => T} [type]
 * @returns {T}
 */
export function by_id(id, type) {
  const found = document.getElementById(id);
  if (!(found instanceof (type ?? HTMLElement))) throw new TypeError(`index.html lacks #${id}`);
  return /** @type {T} */ (found);
}

/** @param {string} name Of a symbol in index.html. */
export function icon(name) {
  const [image, use] = ["svg", "use"].map((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag));
  image.setAttribute("class", "icon");
  image.setAttribute("aria-hidden", "true");
  use.setAttribute("href", `#icon-${name}`);
  image.append(use);
  return image;
}

/** @type {(name: string, label: string, action: () => void) => HTMLElement} */
export function icon_button(name, label, action) {
  const button = element("button", { type: "button", class: "quiet", "aria-label": label, title: label }, icon(name));
  button.addEventListener("click", action);
  return button;
}

/**
 * Leaves the same text alone, so that a selection survives and a screen reader does not repeat it.
 * @type {(target: Element, text: string) => void}
 */
export function set_text(target, text) {
  if (target.textContent !== text) target.textContent = text;
}
