// The text files and pictures that go with a question: chosen, dropped or pasted.
import { by_id, element, icon_button } from "./dom.js";
import { announce, warn } from "./notices.js";
import * as pictures from "./pictures.js";

/** @typedef {{name: string, text: string, picture?: string, bytes?: number}} Attachment A picture has no text. */

/** For one question. The browser's storage holds only a few of this size. */
const most_bytes = 1 << 20;
/** Every question is sent with all earlier ones, and the server takes 32 MiB of base64 by default. */
const most_picture_bytes = 16 << 20;
const most_files = 32;

/**
 * The question as the model gets it: after each text file, which is in a fence that nothing in it can close.
 * @type {(question: string, files?: Attachment[]) => string}
 */
export function with_files(question, files = []) {
  const fenced = files.filter((file) => !file.picture).map(({ name, text }) => {
    const ticks = (text.match(/`{3,}/g) ?? []).reduce((most, run) => Math.max(most, run.length + 1), 3);
    return [`File: ${name}`, "`".repeat(ticks), text.replace(/\n$/, ""), "`".repeat(ticks)].join("\n");
  });
  return [...fenced, question].filter(Boolean).join("\n\n");
}

/**
 * Each has a data URL, unless the browser has lost it.
 * @type {(files?: Attachment[]) => Promise<{name: string, url?: string}[]>}
 */
export const pictures_of = (files = []) =>
  Promise.all(
    files.flatMap(({ name, picture }) => (picture ? [pictures.data_url(picture).then((url) => ({ name, url }))] : [])),
  );

/** @type {(name: string, id: string) => HTMLElement} */
export function picture_view(name, id) {
  const view = element("img", { alt: name, title: name });
  pictures.find(id).then((file) => {
    if (!file) return view.setAttribute("alt", `${name} is no longer stored`);
    return view.setAttribute("src", URL.createObjectURL(file));
  });
  return view;
}

/**
 * Throws with the reason if it is neither text nor a picture.
 * @type {(file: File, picture_type?: string) => Promise<Attachment>}
 */
async function read(file, picture_type) {
  const name = file.name.replace(/\s+/g, " ");
  if (picture_type) return { name, text: "", picture: await pictures.hold(file, picture_type), bytes: file.size };
  // Unlike `file.text()`, this follows a byte order mark.
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsText(file);
  });
  const text = reader.result;
  if (typeof text !== "string") throw new Error("it cannot be read");
  if (text.includes("\0") || text.includes("\ufffd")) {
    throw new Error("it is not text in UTF-8 or UTF-16, nor a PNG, JPEG, WebP or GIF picture");
  }
  return { name, text: text.replaceAll("\r\n", "\n") };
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
        const picture_type = await pictures.type_of(file);
        this.#require_room(file, picture_type);
        const attachment = await read(file, picture_type);
        this.#require_room(file, picture_type); // Others may have been added meanwhile.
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

  /** @type {(file: File, picture_type?: string) => void} */
  #require_room(file, picture_type) {
    const room = picture_type
      ? this.files.reduce((left, { bytes = 0 }) => left - bytes, most_picture_bytes)
      : most_bytes - new Blob(this.files.map(({ text }) => text)).size;
    if (file.size > room || this.files.length >= most_files) {
      throw new Error(`a question can have ${most_files} files, with 1 MiB of text and 16 MiB of pictures`);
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
      const preview = file.picture ? [picture_view("", file.picture)] : [];
      return element("li", {}, ...preview, element("span", { dir: "auto", title: file.name }, file.name), remove);
    });
    by_id("attached").replaceChildren(...chips);
    this.#on_change();
  }
}
