// The files of attached pictures. They are too large for local storage, so a conversation's record has only their ids.
import { warn } from "./notices.js";

const signatures = { png: /^\x89PNG\r\n/, jpeg: /^\xff\xd8\xff/, webp: /^RIFF[^]{4}WEBP/, gif: /^GIF8[79]a/ };

/** @type {Map<string, Promise<Blob | undefined>>} All that this tab has seen, whether or not they are stored. */
const seen = new Map();
/** @type {Promise<IDBDatabase> | undefined} */
let database;

/**
 * Settles once the changes are written, with the result of the request.
 * @type {(mode: IDBTransactionMode, act: (store: IDBObjectStore) => IDBRequest) => Promise<any>}
 */
async function transact(mode, act) {
  database ??= new Promise((resolve, reject) => {
    const opening = indexedDB.open("moraine", 1);
    opening.onupgradeneeded = () => opening.result.createObjectStore("pictures");
    opening.onsuccess = () => resolve(opening.result);
    opening.onerror = () => reject(opening.error);
  });
  const transaction = (await database).transaction("pictures", mode);
  const request = act(transaction.objectStore("pictures"));
  return new Promise((resolve, reject) => {
    transaction.oncomplete = () => resolve(request.result);
    transaction.onabort = () => reject(transaction.error);
  });
}

/**
 * By its first bytes, as on the server. Nothing unless it is a picture.
 * @param {Blob} file
 */
export async function type_of(file) {
  const start = String.fromCharCode(...new Uint8Array(await file.slice(0, 12).arrayBuffer()));
  const [name] = Object.entries(signatures).find(([, signature]) => signature.test(start)) ?? [];
  return name && `image/${name}`;
}

/**
 * Gives the id of a copy, which stays in this tab until `store` is called.
 * @type {(file: Blob, type: string) => Promise<string>}
 */
export async function hold(file, type) {
  const id = Array.from(crypto.getRandomValues(new Uint32Array(4)), (part) => part.toString(36)).join("");
  seen.set(id, Promise.resolve(new Blob([await file.arrayBuffer()], { type })));
  return id;
}

/**
 * Nothing if the browser no longer has it.
 * @type {(id: string) => Promise<Blob | undefined>}
 */
export async function find(id) {
  if (!(await seen.get(id))) seen.set(id, transact("readonly", (all) => all.get(id)).catch(() => undefined));
  return seen.get(id);
}

/** @type {(id: string) => Promise<string | undefined>} */
export async function data_url(id) {
  const file = await find(id);
  if (!file) return undefined;
  const reader = new FileReader();
  await new Promise((resolve) => {
    reader.onloadend = resolve;
    reader.readAsDataURL(file);
  });
  return typeof reader.result === "string" ? reader.result : undefined;
}

/** @param {string} id */
export async function store(id) {
  try {
    const file = await seen.get(id);
    if (!file) return;
    await transact("readwrite", (all) => {
      const count = all.count(id);
      count.onsuccess = () => count.result > 0 || all.put(file, id);
      return count;
    });
  } catch {
    warn("The browser's storage did not take a picture, so reloading the page would lose it. Export the conversation.");
  }
}

/** @type {(id: string) => Promise<void>} */
export const remove = (id) => transact("readwrite", (all) => all.delete(id)).catch(() => undefined);
