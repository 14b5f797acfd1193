// Builds elements. A string always becomes a text node, so no name or body is ever read as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string>} attributes
 * @param {...(Child | Child[])} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function element(tag, attributes = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  for (const child of children.flat()) if (child) made.append(child);
  return made;
}

/**
 * An element of `index.html`.
 * @template {Element} Kind
 * @param {string} selector
 * @param {new () => Kind} kind
 * @returns {Kind}
 */
export function existing(selector, kind) {
  const found = document.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`The page has no ${selector}.`);
  return found;
}

/**
 * Replaces only the children that differ, so a refresh keeps the focus and the selected text.
 * @param {Element} parent
 * @param {...(Child | Child[])} children
 */
export function update(parent, ...children) {
  const wanted = [...element("div", {}, ...children).childNodes];
  wanted.forEach((node, index) => {
    const present = parent.childNodes[index];
    if (!present) parent.append(node);
    else if (!present.isEqualNode(node)) present.replaceWith(node);
  });
  while (parent.childNodes.length > wanted.length) parent.lastChild?.remove();
}

/** @type {(label: string, onClick: () => unknown, attributes?: Record<string, string>) => HTMLButtonElement} */
export function button(label, onClick, attributes = {}) {
  const made = element("button", { type: "button", ...attributes }, label);
  made.addEventListener("click", onClick);
  return made;
}

/** The address of one of our pages. @type {(...segments: string[]) => string} */
export const address = (...segments) => `#/${segments.map(encodeURIComponent).join("/")}`;

/** Text that a user chose. @type {(text: string) => HTMLElement} */
export const name = (text) => element("span", { class: "name" }, text);

/** @type {(queue: QueueName) => HTMLElement} */
export const queueLink = (queue) =>
  element("a", { class: "name", href: address("queues", queue.vhost, queue.name) }, queue.name);

/** @type {(...children: Child[]) => HTMLElement} */
export const muted = (...children) => element("span", { class: "muted" }, ...children);

/** @type {(text: string, tone?: "good" | "warning" | "bad" | "neutral") => HTMLElement} */
export const badge = (text, tone = "neutral") => element("span", { class: `badge ${tone}` }, text);

/** @type {(title: Child | Child[], ...actions: Child[]) => HTMLElement} */
export const heading = (title, ...actions) =>
  element("div", { class: "heading" }, element("h1", {}, title), element("div", { class: "actions" }, ...actions));

/** @type {(title: Child | Child[], body: Child | Child[], ...actions: Child[]) => HTMLElement} */
export function card(title, body, ...actions) {
  const top = [element("h2", {}, title), element("div", { class: "actions" }, ...actions)];
  return element("section", { class: "card" }, element("div", { class: "heading" }, top), body);
}

/** @type {(label: string, value: string, href?: string) => HTMLElement} */
export const tile = (label, value, href) =>
  element(href ? "a" : "div", { class: "card tile", ...(href && { href }) }, muted(label), element("b", {}, value));

/** The children of a `dl`. @type {(pairs: [string, Child | Child[]][]) => HTMLElement[]} */
export const facts = (pairs) =>
  pairs.filter(([, value]) => value).flatMap(([term, value]) => [element("dt", {}, term), element("dd", {}, value)]);
