// What the header offers for the conversation that is shown: renaming it, and saving it as a file.
import { pictures_of, with_files } from "./attachments.js";
import { Conversation } from "./conversations.js";
import { by_id, element } from "./dom.js";

/** @param {import("./conversations.js").Turn} turn */
async function question_as_markdown({ question, files }) {
  const pictures = await pictures_of(files);
  const shown = pictures.map(({ name, url = "" }) => `![${name.replace(/[[\]\\]/g, "\\$&")}](${url})`);
  return [...shown, with_files(question, files)].filter(Boolean).join("\n\n");
}

/** @param {Conversation} conversation */
async function as_markdown({ title, turns: [...turns] }) {
  const questions = await Promise.all(turns.map(question_as_markdown));
  const sections = turns.flatMap(({ reasoning, answer, error }, index) => [
    ["You", questions[index]],
    ["Reasoning", reasoning.trim()],
    ["Answer", answer],
    ["Error", error],
  ]);
  const written = sections.filter(([, text]) => text).map(([heading, text]) => `## ${heading}\n\n${text}\n`);
  return [`# ${title}\n`, ...written].join("\n");
}

/** @param {Conversation} conversation */
async function download(conversation) {
  const name = conversation.title.replace(/[^\p{L}\p{M}\p{N}]+/gu, " ").trim();
  const href = URL.createObjectURL(new Blob([await as_markdown(conversation)], { type: "text/markdown" }));
  element("a", { href, download: `${[...name].slice(0, 60).join("") || "Conversation"}.md` }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000); // The browser may first ask where to put it.
}

export class TitleBar {
  #shown = new Conversation();
  #rename = by_id("rename", HTMLButtonElement);

  /** @param {(id: string, name: string) => void} rename */
  constructor(rename) {
    const dialog = by_id("renaming", HTMLDialogElement);
    const field = by_id("new-title", HTMLInputElement);
    let id = "";
    this.#rename.addEventListener("click", () => {
      ({ id, title: field.value } = this.#shown);
      dialog.showModal();
      field.select();
    });
    by_id("renaming-cancel").addEventListener("click", () => dialog.close());
    by_id("renaming-form").addEventListener("submit", () => rename(id, field.value.trim()));
    by_id("export").addEventListener("click", () => download(this.#shown));
  }

  /** @param {Conversation} conversation */
  show(conversation) {
    this.#shown = conversation;
    by_id("title-bar").hidden = conversation.turns.length === 0;
    // Saving it now would store an answer that has not begun in place of the one that it is to replace.
    this.#rename.disabled = conversation.running !== null;
  }
}
