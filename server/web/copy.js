// A button that copies text.
import { element, icon, icon_button } from "./dom.js";
import { announce, warn } from "./notices.js";

/**
 * A phone reaches the server by plain HTTP, where a page gets no `navigator.clipboard`.
 * @param {string} text
 */
async function copy_by_selecting(text) {
  const focused = /** @type {HTMLElement | null} */ (document.activeElement);
  const holder = /** @type {HTMLTextAreaElement} */ (element("textarea", { class: "unseen", readonly: "" }, text));
  document.body.append(holder);
  holder.select();
  const copied = document.execCommand("copy");
  holder.remove();
  focused?.focus();
  if (!copied) throw new Error("refused");
}

/** @type {(label: string, text: () => string) => HTMLElement} */
export function copy_button(label, text) {
  const confirm = () => {
    announce("Copied");
    button.replaceChildren(icon("check"));
    setTimeout(() => button.replaceChildren(icon("copy")), 1500);
  };
  const button = icon_button("copy", label, () => {
    const copying = window.isSecureContext ? navigator.clipboard.writeText(text()) : copy_by_selecting(text());
    copying.then(confirm, () => warn("The browser did not allow copying. Select the text instead."));
  });
  return button;
}
