// The text files that go with a question: chosen, dropped or pasted.
import { by_id, element, icon_button } from "./dom.js";
import { announce, warn } from "./notices.js";

/** @typedef {{name: string, text: string}} Attachment */

/** For one question. The browser's storage holds only a few of this size. */
const most_bytes = 1 << 20;
const most_files = 32;

/**
 * The question as the model gets it: after each file, which is in a fence that nothing in it can close.
 * @type {(question: string, files?: Attachment[]) => string}
 */
export function with_files(question, files = []) {
  const fenced = files.map(({ name, text }) => {
    const ticks = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3);
    return [`File: ${name}`, "`".repeat(ticks), text.replace(/\n$/, ""), "`".repeat(ticks)].join("\n");
  });
  return [...fenced, question].filter(Boolean).join("\n\n");
}

/**
 * Throws with the reason if it is not text.
 * @type {(file: File) => Promise<Attachment>}
 */
async function read(file) {
  // Unlike `file.text()`, this follows a byte order mark.
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsText(file);
  });
  const text = reader.result;
  if (typeof text !== "string") throw new Error("it cannot be read");
  if (text.includes("\0") || text.includes("\ufffd")) throw new Error("it is not text in UTF-8 or UTF-16");
  return { name: file.name.replace(/\s+/g, " "), text: text.replaceAll("\r\n", "\n") };
}

export class Attachments {
  /** @type {Attachment[]} */
  files = [];

  #readers = 0;
  #on_change;

  /** @param {() => void} on_change */
  constructor(on_change) {
    this.#on_change = on_change;
    const picker = by_id("file-picker", HTMLInputElement);
    by_id("attach").addEventListener("click", () => picker.click());
    picker.addEventListener("change", () => {
      this.#add([...(picker.files ?? [])]);
      picker.value = "";
    });
    /** @type {(event: Event, data: DataTransfer | null) => void} */
    const receive = (event, data) => {
      if (!data?.files.length) return;
      event.preventDefault();
      this.#add([...data.files]);
    };
    const chat = by_id("chat");
    chat.addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
    chat.addEventListener("drop", (event) => receive(event, event.dataTransfer));
    by_id("message").addEventListener("paste", (event) => {
      // An office program puts a picture of the text beside it.
      if (!event.clipboardData?.types.includes("text/plain")) receive(event, event.clipboardData);
    });
  }

  get is_reading() {
    return this.#readers > 0;
  }

  take() {
    const taken = this.files;
    this.#set([]);
    return taken;
  }

  /** @param {Attachment[]} files */
  put_back(files) {
    this.#set([...files, ...this.files]);
  }

  /** @param {File[]} chosen */
  async #add(chosen) {
    const refusals = [];
    ++this.#readers;
    this.#on_change();
    for (const file of chosen) {
      try {
        this.#require_room(file);
        const attachment = await read(file);
        this.#require_room(file); // Others may have been added meanwhile.
        this.#set([...this.files, attachment]);
        announce(`Attached ${attachment.name}`);
      } catch (failure) {
        refusals.push(`${file.name} is not attached: ${/** @type {Error} */ (failure).message}.`);
      }
    }
    --this.#readers;
    this.#on_change();
    warn(refusals.slice(0, 3).join(" ") + (refusals.length > 3 ? ` Nor are ${refusals.length - 3} more.` : ""));
  }

  /** @param {File} file */
  #require_room(file) {
    const bytes = new Blob(this.files.map(({ text }) => text)).size + file.size;
    if (bytes > most_bytes || this.files.length >= most_files) {
      throw new Error(`a question can have ${most_files} files, of 1 MiB together`);
    }
  }

  /** @param {Attachment[]} files */
  #set(files) {
    this.files = files;
    const chips = files.map((file) => {
      const remove = icon_button("close", `Remove ${file.name}`, () => {
        this.#set(this.files.filter((other) => other !== file));
        by_id("attach").focus();
      });
      return element("li", {}, element("span", { dir: "auto", title: file.name }, file.name), remove);
    });
    by_id("attached").replaceChildren(...chips);
    this.#on_change();
  }
}
