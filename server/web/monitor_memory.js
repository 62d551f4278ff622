// The memory plan, as a bar for each memory.
import { bar } from "./bar.js";
import { by_id, element } from "./dom.js";
import { bytes } from "./format.js";

/** By the plan's names, less `_bytes`. */
const purposes = {
  dense: "Dense weights",
  expert: "Experts",
  sequence: "KV and states",
  prefix: "Prefix cache",
  scratch: "Scratch",
  overhead: "Overhead",
  reserve: "Reserve",
  spare: "Spare",
};

/** @type {(name: string, use: Record<string, number>) => HTMLElement} */
function memory(name, use) {
  const spare_bytes = use.budget_bytes - use.used_bytes - use.reserve_bytes;
  const parts = Object.entries(purposes).map(([purpose, its_name]) => {
    const size = use[`${purpose}_bytes`] ?? spare_bytes;
    return { kind: `for-${purpose}`, name: its_name, size, text: bytes(size) };
  });
  const total = element("span", {}, `${bytes(use.used_bytes)} of ${bytes(use.budget_bytes)}`);
  return element("div", { class: "memory" }, element("h3", {}, name, " ", total), ...bar(parts));
}

let shown = "";

/** @param {any} plan As `moraine plan --json` prints it. */
export function show_memory(plan) {
  if (shown === JSON.stringify(plan)) return;
  shown = JSON.stringify(plan);
  const cards = plan.devices.map((/** @type {any} */ card) => memory(`VRAM · ${card.name}`, card));
  by_id("memories").replaceChildren(...cards, memory("RAM", plan.ram));
  const lines = [...plan.reasons, ...plan.given_up.map((/** @type {string} */ line) => `Gave up: ${line}`)];
  by_id("reasons").replaceChildren(...lines.map((line) => element("li", {}, line)));
}
