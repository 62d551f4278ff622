// Numbers in words.

/** @type {(value: number, decimals?: number) => string} */
export const number = (value, decimals = 0) =>
  value.toLocaleString("en-US", { minimumFractionDigits: decimals, maximumFractionDigits: decimals });

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${number(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(value: number) => string} */
export const speed = (value) => number(value, value < 100 ? 1 : 0);

/** @type {(part: number, whole: number) => string} */
export function percent(part, whole) {
  const share = whole > 0 ? (100 * part) / whole : 0;
  return `${number(share, (share > 0 && share < 1) || (share > 99 && share < 100) ? 1 : 0)}%`;
}

/** @type {(value: number) => string} */
export function bytes(value) {
  const power = value >= 2 ** 30 ? 3 : value >= 2 ** 20 ? 2 : 1;
  const scaled = value / 1024 ** power;
  return `${number(scaled, scaled < 100 ? 1 : 0)} ${["KiB", "MiB", "GiB"][power - 1]}`;
}

/** @type {(seconds: number) => string} */
export function duration(seconds) {
  const whole = Math.max(1, Math.round(seconds));
  return whole < 60 ? `${whole} s` : `${Math.floor(whole / 60)} min ${whole % 60} s`;
}
