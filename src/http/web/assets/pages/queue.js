// One queue: its traffic, messages, consumers and settings, and what can be done to it.

import { explain, get, peek, queuePath, send } from "../api.js";
import { ask, attempt, notify } from "../dialog.js";
import { address, badge, button, card, element, facts, heading, muted, name, tile, update } from "../dom.js";
import { bytes, count, counted, field } from "../format.js";
import { deaths, messageList } from "../messages.js";
import { Table, countCell } from "../table.js";
import { Traffic } from "../traffic.js";
import { CONSUMER_COLUMNS, identifyConsumer } from "./clients.js";
import { warnings } from "./queues.js";

const FIRST_MESSAGES = 10;
const MAX_MESSAGES = 1000;
/** For consumers, bindings and stored offsets. */
const MAX_ROWS = 100;

/** @type {Column<Binding>[]} */
const BINDING_COLUMNS = [
  { title: "Exchange", cell: (binding) => (binding.source ? name(binding.source) : muted("the default exchange")) },
  { title: "Routing key", cell: (binding) => name(binding.routing_key) },
];

/** @type {Column<NonNullable<Queue["stream_offsets"]>[number]>[]} */
const OFFSET_COLUMNS = [
  { title: "Consumer tag", cell: (stored) => name(stored.consumer_tag) },
  { title: "Offset", numeric: true, cell: (stored) => countCell(stored.offset) },
  { title: "Lag", numeric: true, cell: (stored) => countCell(stored.lag) },
];

/** @type {(rows: unknown[]) => Child} */
const overflow = (rows) => rows.length > MAX_ROWS && `The first ${MAX_ROWS} of ${count(rows.length)}`;

/** @type {(queue: Queue) => HTMLElement[]} */
function settings(queue) {
  const flags = [queue.durable ? "durable" : "transient", queue.exclusive && "exclusive"];
  /** @type {(fields: Fields | undefined, origin?: string) => [string, Child[]][]} */
  const listed = (fields, origin) =>
    Object.entries(fields ?? {}).map(([key, value]) => [key, [name(field(value)), origin && badge(origin)]]);
  return facts([
    ["Virtual host", name(queue.vhost)],
    ["Lifetime", [...flags, queue.auto_delete && "auto-delete"].filter(Boolean).join(", ")],
    ["Policy", queue.policy && name(queue.policy)],
    ...listed(queue.arguments),
    ...listed(queue.effective_policy_definition, "by policy"),
  ]);
}

/** @type {(queue: Queue) => Child[]} */
const figures = (queue) => [
  tile("Ready", count(queue.messages_ready)),
  tile("Unacked", count(queue.messages_unacknowledged)),
  tile("Retrying", count(queue.messages_delayed)),
  tile("Consumers", count(queue.consumers)),
  tile("Size", bytes(queue.message_bytes)),
  Boolean(queue.dead_letters_dropped) && tile("Dead letters dropped", count(queue.dead_letters_dropped)),
  Boolean(queue.duplicates_dropped) && tile("Duplicates dropped", count(queue.duplicates_dropped)),
];

/** Loads only when asked, so that a message stays put while it is read. @param {QueueName} queue */
function messagesCard(queue) {
  let wanted = FIRST_MESSAGES;
  const list = element("div");
  const redrive = element("a", { href: address("dead-letters", queue.vhost, queue.name) }, "Redrive dead letters");
  const more = button("Show more", () => {
    wanted = Math.min(wanted * 10, MAX_MESSAGES);
    load();
  });
  redrive.hidden = more.hidden = true;

  async function load() {
    try {
      const messages = await peek(queue, wanted);
      const none = element("p", { class: "empty" }, "No message is waiting.");
      list.replaceChildren(...(messages.length ? messageList(messages, queue.vhost) : [none]));
      more.hidden = messages.length < wanted || wanted === MAX_MESSAGES;
      redrive.hidden = !messages.some((message) => deaths(message).length);
    } catch (error) {
      list.replaceChildren(element("p", { class: "empty" }, explain(error)));
    }
  }

  const title = ["Messages ", muted("Looking takes nothing from the queue")];
  return { element: card(title, list, redrive, more, button("Reload", load)), load };
}

/** @type {(id: QueueName) => Page} */
export function queuePage(id) {
  /** @type {Queue | undefined} */
  let queue;
  const marks = element("span");
  const tiles = element("div", { class: "tiles" });
  const traffic = new Traffic();
  const messages = messagesCard(id);
  const [consumersNote, offsetsNote, bindingsNote] = [muted(), muted(), muted()];
  const consumers = new Table(CONSUMER_COLUMNS, identifyConsumer);
  const offsets = new Table(OFFSET_COLUMNS, (stored) => [stored.consumer_tag]);
  const offsetsCard = card("Stored offsets", offsets.element, offsetsNote);
  const bindings = new Table(BINDING_COLUMNS, (each) => [each.source, each.routing_key, each.properties_key]);
  const settingsList = element("dl", { class: "facts" });
  const pauseButton = button("Pause", () => attempt(togglePause), { hidden: "" });
  const purgeButton = button("Purge", () => attempt(purge), { hidden: "" });
  const details = element(
    "div",
    { class: "stack", hidden: "" },
    [tiles, traffic.element, messages.element, card("Consumers", consumers.element, consumersNote), offsetsCard],
    element("div", { class: "pair" }, card("Settings", settingsList), card("Bindings", bindings.element, bindingsNote)),
  );

  async function togglePause() {
    const [verb, outcome, effect] = queue?.paused
      ? ["Resume", "Resumed", " will deliver to its consumers again."]
      : ["Pause", "Paused", " will deliver nothing until it is resumed. It still takes publishes."];
    if (!(await ask({ title: `${verb} this queue?`, body: [element("p", {}, name(id.name), effect)], verb }))) return;
    await send("PUT", queuePath(id, verb.toLowerCase()));
    notify(`${outcome} ${id.name}.`);
    await refresh();
  }

  async function purge() {
    const waiting = counted((queue?.messages_ready ?? 0) + (queue?.messages_delayed ?? 0), "message");
    const effect = ` has ${waiting} waiting. Purging deletes all that wait, for good. Unacked messages stay.`;
    const body = [element("p", {}, name(id.name), effect)];
    if (!(await ask({ title: "Purge this queue?", body, verb: "Purge", destroys: true }))) return;
    await send("DELETE", queuePath(id, "contents"));
    notify(`Purged ${id.name}.`);
    await Promise.all([refresh(), messages.load()]);
  }

  async function loadBindings() {
    /** @type {Binding[]} */
    const all = await get(queuePath(id, "bindings"));
    bindings.show(all.slice(0, MAX_ROWS), "None.");
    update(bindingsNote, overflow(all));
  }

  async function refresh() {
    const isFirst = !queue;
    queue = /** @type {Queue} */ (await get(queuePath(id)));
    const { consumer_details = [], stream_offsets = [] } = queue;
    details.hidden = pauseButton.hidden = false;
    purgeButton.hidden = queue.type === "stream";
    offsetsCard.hidden = queue.type !== "stream";
    update(pauseButton, queue.paused ? "Resume" : "Pause");
    update(marks, queue.type && badge(queue.type), warnings(queue));
    update(tiles, figures(queue));
    update(settingsList, settings(queue));
    traffic.add(queue.message_stats, queue);
    consumers.show(consumer_details.slice(0, MAX_ROWS), "Nothing consumes from this queue.");
    update(consumersNote, overflow(consumer_details));
    offsets.show(stream_offsets.slice(0, MAX_ROWS), "No consumer has stored an offset.");
    update(offsetsNote, overflow(stream_offsets));
    if (isFirst) await Promise.all([messages.load(), attempt(loadBindings)]);
  }

  return { title: id.name, content: [heading([name(id.name), marks], pauseButton, purgeButton), details], refresh };
}
