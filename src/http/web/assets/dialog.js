// Questions before an action, and notices after it.

import { explain } from "./api.js";
import { button, element, existing } from "./dom.js";

const NOTICE_MILLIS = 8000;

/**
 * Resolves to the form's values, or to nothing if the user backs out.
 * @param {object} question
 * @param {string} question.title
 * @param {Child[]} question.body
 * @param {string} question.verb
 * @param {boolean} [question.destroys] Enter then cancels, unless the user moves to the other button
 * @returns {Promise<FormData | undefined>}
 */
export function ask({ title, body, verb, destroys }) {
  const cancel = button("Cancel", () => dialog.close());
  const proceed = element("button", { value: "yes", class: destroys ? "danger" : "primary" }, verb);
  const actions = element("div", { class: "actions" }, cancel, proceed);
  const form = element("form", { method: "dialog" }, element("h2", {}, title), body, actions);
  const dialog = element("dialog", { "aria-label": title }, form);
  (destroys ? cancel : proceed).autofocus = true;
  // Inside `main`, so that the question leaves with the page that asked it.
  existing("main", HTMLElement).append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      resolve(dialog.returnValue === "yes" ? new FormData(form) : undefined);
      dialog.remove();
    });
  });
}

/**
 * Good news goes by itself. The rest stays until it is dismissed or removed.
 * @type {(text: string, tone?: "good" | "bad" | "neutral") => HTMLElement}
 */
export function notify(text, tone = "good") {
  const dismiss = button("×", () => notice.remove(), { class: "plain", "aria-label": "Dismiss" });
  const notice = element("div", { class: `notice ${tone}` }, element("span", {}, text), dismiss);
  existing("#notices", HTMLElement).append(notice);
  if (tone === "good") setTimeout(() => notice.remove(), NOTICE_MILLIS);
  return notice;
}

/** Runs what the user asked for, and says why if it fails. @type {(action: () => Promise<unknown>) => Promise<void>} */
export async function attempt(action) {
  try {
    await action();
  } catch (error) {
    notify(explain(error), "bad");
  }
}
