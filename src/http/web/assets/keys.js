// Keyboard shortcuts. None of them changes anything in the broker.

import { existing } from "./dom.js";

/** Whether the key before this one was `g`. */
let going = false;

/** @type {(selector: string) => HTMLElement | null} */
const find = (selector) => document.querySelector(selector);

/** @type {(step: number) => void} */
function moveToRow(step) {
  const all = /** @type {NodeListOf<HTMLElement>} */ (document.querySelectorAll("main [data-row]"));
  const rows = [...all].filter((row) => row.checkVisibility());
  const row = rows[Math.max(0, rows.findIndex((row) => row.contains(document.activeElement)) + step)];
  (row?.querySelector("a") ?? row?.querySelector("button") ?? row)?.focus();
}

/** Returns whether the key had a meaning. @type {(key: string, inField: boolean, inRow: boolean) => boolean} */
function press(key, inField, inRow) {
  const wasGoing = going;
  going = key === "g" && !inField;
  if (inField && key !== "ArrowDown") return false;
  if (wasGoing) find(`nav [data-key="${CSS.escape(key)}"]`)?.click();
  else if (key === "j" || (key === "ArrowDown" && (inField || inRow))) moveToRow(1);
  else if (key === "k" || (key === "ArrowUp" && inRow)) moveToRow(-1);
  else if (key === "[" || key === "]") find(`[data-shortcut="${key}"]`)?.click();
  else if (key === "/") search();
  else if (key === "?") showKeys();
  else return false;
  return true;
}

function search() {
  const field = find("input[type=search]");
  if (field) field.focus();
  else location.hash = "#/queues?search=";
}

export const showKeys = () => existing("#keys", HTMLDialogElement).showModal();

/** @param {KeyboardEvent} event */
export function onKey(event) {
  // Many layouts type brackets with AltGr, which Windows reports as Ctrl and Alt.
  const modified = (event.ctrlKey || event.metaKey || event.altKey) && !event.getModifierState("AltGraph");
  if (modified || !(event.target instanceof Element) || find("dialog[open]")) return;
  const inRow = event.target.closest("[data-row]") !== null;
  if (press(event.key, event.target.matches("input"), inRow)) event.preventDefault();
}
