// Which tier each expert is in, as a map and in words, and how often each tier had the expert that was wanted.
import { bar, legend } from "./bar.js";
import { by_id, element } from "./dom.js";
import { counted, number, percent } from "./format.js";

/** @typedef {NonNullable<import("./server.js").Report["experts"]>} Experts */

const tiers = [
  { letter: "v", kind: "in-vram", name: "VRAM", picks: "experts_in_vram" },
  { letter: "r", kind: "in-ram", name: "RAM", picks: "experts_in_ram" },
  { letter: "d", kind: "on-disk", name: "Disk", picks: "experts_on_disk" },
];

/** @type {(letters: string) => number[]} */
const count_by_tier = (letters) => tiers.map(({ letter }) => letters.split(letter).length - 1);

/** @param {Record<string, number>} status */
export function show_picks(status) {
  const total = tiers.reduce((sum, { picks }) => sum + status[picks], 0);
  const parts = tiers.map((tier) => ({ ...tier, size: status[tier.picks], text: percent(status[tier.picks], total) }));
  by_id("picks").replaceChildren(...(total > 0 ? bar(parts) : [element("p", { class: "note" }, "No answers yet")]));
}

/**
 * A row for each layer. Its colours are those of the legend, so they follow the theme.
 * @param {Experts} experts
 */
function draw_map({ layers, per_layer, tiers: rows }) {
  const canvas = by_id("map", HTMLCanvasElement);
  const row_height = Math.min(10, Math.max(4, Math.floor(260 / layers)));
  canvas.style.height = `${layers * row_height}px`;
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  const line = Math.round(devicePixelRatio);
  const gap = canvas.width / per_layer >= 5 * line ? line : 0;
  const left = (/** @type {number} */ expert) => Math.round((expert * canvas.width) / per_layer);
  const top = (/** @type {number} */ layer) => Math.round((layer * canvas.height) / layers);

  tiers.forEach(({ letter }, tier) => {
    context.fillStyle = getComputedStyle(by_id("map-legend").querySelectorAll(".swatch")[tier]).backgroundColor;
    rows.forEach((row, layer) => {
      for (let at = row.indexOf(letter); at >= 0; at = row.indexOf(letter, at + 1)) {
        context.fillRect(left(at), top(layer), left(at + 1) - left(at) - gap, top(layer + 1) - top(layer) - gap);
      }
    });
  });
}

let tabulated = "";

/** @param {string[]} rows */
function tabulate(rows) {
  const counts = rows.map(count_by_tier);
  if (tabulated === String(counts)) return;
  tabulated = String(counts);
  const lines = counts.map((row, layer) => {
    const cells = row.map((count) => element("td", {}, number(count)));
    return element("tr", {}, element("th", { scope: "row" }, String(layer)), ...cells);
  });
  by_id("layers").replaceChildren(...lines);
}

/** @param {Experts} experts */
export function show_experts(experts) {
  const { layers, per_layer, tiers: rows } = experts;
  const counts = count_by_tier(rows.join(""));
  const parts = tiers.map((tier, at) => ({ ...tier, size: counts[at], text: number(counts[at]) }));
  by_id("map-legend").replaceChildren(legend(parts));
  const shape = `${counted(layers, "layer")} of ${counted(per_layer, "expert")}`;
  by_id("map-shape").textContent = `${shape}, the first layer on top`;
  by_id("map").ariaLabel = `${shape}: ${parts.map(({ name, text }) => `${name} ${text}`).join(", ")}`;
  draw_map(experts);
  tabulate(rows);
}
