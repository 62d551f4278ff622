// Shows a question with its files, and lets the user ask it in other words.
import { picture_view } from "./attachments.js";
import { as_question, sends } from "./composer.js";
import { element, icon_button } from "./dom.js";

/** @type {(turn: import("./conversations.js").Turn, send: (question: string) => void, close: () => void) => Element} */
function editor({ question, files }, send, close) {
  const rows = Math.min(question.split("\n").length + 1, 12);
  const box = /** @type {HTMLTextAreaElement} */ (element("textarea", { rows, dir: "auto", "aria-label": "Question" }));
  box.value = question;
  const cancel = element("button", { type: "button" }, "Cancel");
  const ask = element("button", { class: "primary" }, "Ask");
  const note = element("span", {}, "The answer goes into a copy of this conversation.");
  const form = /** @type {HTMLFormElement} */ (element("form", {}, box, element("footer", {}, note, cancel, ask)));
  cancel.addEventListener("click", close);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    if (box.value.trim() || files) send(as_question(box.value));
  });
  box.addEventListener("keydown", (event) => {
    const leaves = event.key === "Escape" && !event.isComposing;
    if (!leaves && !sends(event)) return;
    event.preventDefault();
    if (leaves) close();
    else form.requestSubmit();
  });
  return form;
}

/** @type {(turn: import("./conversations.js").Turn, ask_instead: (question: string) => void) => HTMLElement} */
export function question_view(turn, ask_instead) {
  const attached = turn.files ?? [];
  const files = attached.filter((file) => !file.picture).map(({ name, text }) =>
    element("details", {}, element("summary", { dir: "auto" }, name), element("pre", { dir: "ltr" }, text)),
  );
  const images = attached.flatMap(({ name, picture }) => (picture ? [picture_view(name, picture)] : []));
  if (images.length > 0) files.unshift(element("div", { class: "pictures" }, ...images));
  const words = turn.question ? [element("div", { class: "question", dir: "auto" }, turn.question)] : [];
  const view = element("div", { class: "asked" });
  const edit = icon_button("edit", "Edit question", () => {
    const close = () => {
      view.replaceChildren(...files, edit, ...words);
      edit.focus();
    };
    view.replaceChildren(...files, editor(turn, ask_instead, close));
    view.querySelector("textarea")?.focus();
  });
  view.append(...files, edit, ...words);
  return view;
}
