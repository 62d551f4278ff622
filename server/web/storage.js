// Versioned records in the browser's local storage. docs/formats.md has their form.

const version = 1;

/** @typedef {"damaged" | "newer"} Unreadable */

/** A browser that is told to keep no data for sites throws at the mere mention of its storage. */
function store() {
  try {
    return localStorage;
  } catch {
    return null;
  }
}

/** @type {(prefix: string) => string[]} */
export const keys = (prefix) => Object.keys(store() ?? {}).filter((key) => key.startsWith(prefix));

/** @type {(key: string) => string | null} */
export const read = (key) => store()?.getItem(key) ?? null;

/** @type {(key: string) => void} */
export const remove = (key) => store()?.removeItem(key);

/**
 * Gives the stored text, or throws an error for the user and leaves the old record as it was.
 * @type {(key: string, record: object) => string}
 */
export function write(key, record) {
  const text = JSON.stringify({ version, ...record });
  try {
    localStorage.setItem(key, text);
  } catch (cause) {
    const reason = store() ? "is full. Delete a conversation to make room." : "is turned off for this page.";
    throw new Error(`The browser's storage ${reason}`, { cause });
  }
  return text;
}

/**
 * Whether the value has the example's members, with the same types.
 * @type {(value: any, example: object) => boolean}
 */
export const is_like = (value, example) =>
  Object.entries(example).every(([name, member]) => typeof value?.[name] === typeof member);

/**
 * The same for members that older records lack.
 * @type {(value: any, example: object) => boolean}
 */
export const is_like_or_lacks = (value, example) => is_like({ ...example, ...value }, example);

/** @type {(text: string, is_sound: (record: any) => boolean) => Record<string, any> | Unreadable} */
export function decode(text, is_sound) {
  try {
    const { version: its_version, ...record } = JSON.parse(text);
    if (its_version > version) return "newer";
    return its_version === version && is_sound(record) ? record : "damaged";
  } catch {
    return "damaged";
  }
}
