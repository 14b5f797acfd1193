// Dead letters, grouped by where and why they last died, and the way back.

import { explain, get, peek, queuePath, send } from "../api.js";
import { ask, attempt, notify } from "../dialog.js";
import { button, card, element, heading, muted, name, queueLink } from "../dom.js";
import { count, counted, moment } from "../format.js";
import { deaths, messageList, reasonBadge } from "../messages.js";
import { deadLetterQueues } from "../targets.js";

/** How many messages at the head of each queue are read and grouped. */
const SAMPLE = 1000;
const QUEUES_AT_A_TIME = 10;
const MESSAGES_AT_A_TIME = 20;

/** @typedef {{ from: string, reason: string, messages: Message[], firstSeconds: number }} Group */

/** Largest first. @type {(messages: Message[]) => Group[]} */
function group(messages) {
  /** @type {Map<string, Group>} */
  const groups = new Map();
  for (const message of messages) {
    const [death] = deaths(message);
    if (!death) continue;
    const key = JSON.stringify([death.queue, death.reason]);
    const found = groups.get(key) ?? { from: death.queue, reason: death.reason, messages: [], firstSeconds: Infinity };
    found.messages.push(message);
    found.firstSeconds = Math.min(found.firstSeconds, death.seconds ?? Infinity);
    groups.set(key, found);
  }
  return [...groups.values()].sort((a, b) => b.messages.length - a.messages.length);
}

/** Returns whether it ran. @type {(queue: QueueName, only?: Group) => Promise<boolean>} */
async function redrive(queue, only) {
  /** @type {(label: string, attributes: Record<string, string>) => HTMLElement} */
  const input = (label, attributes) => element("label", {}, label, element("input", attributes));
  const which = only && [" that last died as ", reasonBadge(only.reason), " in ", name(only.from)];
  const answers = await ask({
    title: "Redrive dead letters?",
    verb: "Redrive",
    body: [
      element("p", {}, "This moves the messages in ", name(queue.name), which, ". Their retries start afresh."),
      input("To queue", { name: "to", placeholder: only?.from ?? "The one each last died in" }),
      input("How many", { name: "count", type: "number", min: "1", placeholder: "All" }),
      input("Messages a second", { name: "rate", type: "number", min: "0.001", step: "any", placeholder: "No limit" }),
    ],
  });
  if (!answers) return false;
  const [limit, rate] = ["count", "rate"].map((key) => Number(answers.get(key)) || undefined);
  const order = { from: only?.from, reason: only?.reason, to: answers.get("to") || undefined, count: limit, rate };
  const progress = notify(`Redriving from ${queue.name}…`, "neutral");
  try {
    /** @type {{ moved: number }} */
    const { moved } = await send("POST", queuePath(queue, "redrive"), order);
    if (moved) notify(`Moved ${counted(moved, "message")}.`);
    else notify("Nothing moved: the messages are gone, or the queue they died in no longer exists.", "bad");
  } finally {
    progress.remove();
  }
  return true;
}

/**
 * Shows items a batch at a time.
 * @template Item
 * @param {Item[]} items
 * @param {number} batch
 * @param {(items: Item[], before: number) => HTMLElement[] | Promise<HTMLElement[]>} render
 */
async function inBatches(items, batch, render) {
  let shown = 0;
  const more = button("", () => attempt(showMore), { class: "more" });
  async function showMore() {
    const before = shown;
    shown += batch;
    more.textContent = `Show more (${count(items.length - shown)} left)`;
    more.hidden = shown >= items.length;
    more.before(...(await render(items.slice(before, shown), before)));
  }
  const list = element("div", {}, more);
  await showMore();
  return list;
}

/** @type {(vhost: string, group: Group, isPartial: boolean, onRedrive: () => void) => HTMLElement} */
function groupRow(vhost, { from, reason, messages, firstSeconds }, isPartial, onRedrive) {
  const summary = element(
    "summary",
    { "data-row": "" },
    element("b", {}, count(messages.length), isPartial && "+"),
    reasonBadge(reason),
    element("span", { class: "source" }, muted("in "), name(from)),
    Number.isFinite(firstSeconds) && element("span", { class: "muted optional" }, `since ${moment(firstSeconds)}`),
  );
  const details = element("details", {}, summary);
  const fill = async () => {
    details.append(await inBatches(messages, MESSAGES_AT_A_TIME, (some, before) => messageList(some, vhost, before)));
  };
  details.addEventListener("toggle", fill, { once: true });
  return element("div", { class: "group" }, details, button("Redrive", onRedrive));
}

/** Nothing, if the queue's head has no dead letters. @type {(queue: Queue, reload: () => Promise<void>) => Promise<HTMLElement[]>} */
async function queueCard(queue, reload) {
  const title = [queueLink(queue), " ", muted("in virtual host ", name(queue.vhost))];
  let messages;
  try {
    messages = await peek(queue, SAMPLE);
  } catch (error) {
    return [card(title, element("p", { class: "problem" }, explain(error)))];
  }
  const groups = group(messages);
  if (!groups.length) return [];
  const total = queue.messages_ready ?? 0;
  const isPartial = messages.length < total;
  const size = (isPartial ? `Grouped from the first ${count(messages.length)} of ` : "") + counted(total, "message");
  /** @type {(only?: Group) => () => void} */
  const start = (only) => () => attempt(async () => (await redrive(queue, only)) && reload());
  const rows = groups.map((each) => groupRow(queue.vhost, each, isPartial, start(each)));
  return [card(title, rows, muted(size), queue.type !== "stream" && button("Redrive all", start()))];
}

/** @type {(only?: QueueName) => Page} */
export function deadLettersPage(only) {
  const results = element("div", { class: "dead-letters" }, element("p", { class: "card empty" }, "Loading…"));
  let isLoaded = false;

  async function load() {
    /** @type {Queue[]} */
    const queues = only ? [await get(queuePath(only))] : await deadLetterQueues();
    const list = await inBatches(queues, QUEUES_AT_A_TIME, async (some) => {
      return (await Promise.all(some.map((queue) => queueCard(queue, load)))).flat();
    });
    const isEmpty = queues.length <= QUEUES_AT_A_TIME && !list.querySelector(".card");
    results.replaceChildren(isEmpty ? element("p", { class: "card empty" }, "There are no dead letters.") : list);
    isLoaded = true;
  }

  const everywhere = only && element("a", { href: "#/dead-letters" }, "Show every queue");
  const reload = button("Reload", () => attempt(load));
  // It loads once, so that a message stays put while it is read.
  const refresh = async () => (isLoaded ? undefined : load());
  return { title: "Dead letters", content: [heading("Dead letters", everywhere, reload), results], refresh };
}
