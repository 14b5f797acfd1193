// The whole broker at a glance.

import { get, hasStatus } from "../api.js";
import { badge, card, element, facts, heading, muted, name, queueLink, tile, update } from "../dom.js";
import { bytes, count, duration } from "../format.js";
import { Table, countCell } from "../table.js";
import { Traffic } from "../traffic.js";

const DEEPEST_QUEUES = {
  page: 1,
  page_size: 6,
  sort: "messages",
  sort_reverse: true,
  columns: "vhost,name,messages,consumers",
};

/** @type {Column<Queue>[]} */
const QUEUE_COLUMNS = [
  { title: "Queue", cell: queueLink },
  { title: "Virtual host", cell: (queue) => muted(name(queue.vhost)) },
  { title: "Messages", numeric: true, cell: (queue) => countCell(queue.messages) },
  { title: "Consumers", numeric: true, cell: (queue) => countCell(queue.consumers) },
];

/** @type {Record<string, "good" | "warning" | "bad">} */
const ROLE_TONES = { leader: "good", candidate: "warning", learner: "warning", unreachable: "bad" };

/** @type {Column<BrokerNode>[]} */
const NODE_COLUMNS = [
  { title: "Node", cell: (node) => name(node.name) },
  { title: "Role", cell: ({ raft }) => raft && badge(raft.role, ROLE_TONES[raft.role]) },
  { title: "Term", numeric: true, cell: ({ raft }) => countCell(raft?.term) },
  { title: "Lag", numeric: true, cell: ({ raft }) => (typeof raft?.lag === "number" ? countCell(raft.lag) : "–") },
];

/** It outlives the page, so that the charts keep their past. */
const traffic = new Traffic();

/** @type {(used: number | undefined, limit: number | undefined, format: (value: number) => string) => Child[]} */
function share(used = 0, limit = 0, format) {
  const fraction = String(limit ? used / limit : 0);
  const meter = element("meter", { value: fraction, low: "0.8", high: "0.95", optimum: "0", "aria-hidden": "true" });
  return [`${format(used)} `, muted(`of ${format(limit)}`), meter];
}

/** @type {(node: BrokerNode) => HTMLElement[]} */
const resources = (node) =>
  facts([
    ["Memory", share(node.mem_used, node.mem_limit, bytes)],
    ["Open files", share(node.fd_used, node.fd_total, count)],
    [
      "Free disk",
      [`${bytes(node.disk_free)} `, muted(`(publishers are blocked below ${bytes(node.disk_free_limit)})`)],
    ],
    ["Uptime", duration(node.uptime ?? 0)],
  ]);

/** Nothing, for a user without the `monitoring` tag. @type {() => Promise<BrokerNode[]>} */
async function visibleNodes() {
  try {
    return await get(["nodes"]);
  } catch (error) {
    if (hasStatus(error, 401)) return [];
    throw error;
  }
}

/** @returns {Page} */
export function overviewPage() {
  const identity = muted();
  const alarm = element("p", { class: "problem", role: "alert" });
  const tiles = element("div", { class: "tiles" });
  const deepest = new Table(QUEUE_COLUMNS, (queue) => [queue.vhost, queue.name]);
  const usage = element("dl", { class: "facts" });
  const usageCard = card("Resources", usage);
  const members = new Table(NODE_COLUMNS, (node) => [node.name, node.raft?.id]);
  const membersCard = card("Nodes", members.element);
  usageCard.hidden = membersCard.hidden = true;

  async function refresh() {
    /** @type {[Overview, Paged<Queue>, BrokerNode[]]} */
    const [overview, queues, nodes] = await Promise.all([
      get(["overview"]),
      get(["queues"], DEEPEST_QUEUES),
      visibleNodes(),
    ]);
    const { queue_totals: depth, object_totals: objects } = overview;
    update(identity, name(overview.cluster_name), ` · version ${overview.product_version}`);
    update(tiles, [
      tile("Ready", count(depth?.messages_ready), "#/queues?sort=messages_ready&descending=true"),
      tile("Unacked", count(depth?.messages_unacknowledged), "#/queues?sort=messages_unacknowledged&descending=true"),
      tile("Queues", count(objects?.queues), "#/queues"),
      tile("Connections", count(objects?.connections), "#/connections"),
      tile("Consumers", count(objects?.consumers), "#/consumers"),
    ]);
    traffic.add(overview.message_stats, depth);
    deepest.show(
      queues.items.filter((queue) => queue.messages),
      "No queue holds a message.",
    );

    const diskIsLow = nodes.some((node) => node.disk_free_alarm);
    update(alarm, diskIsLow && "Free disk space is below the limit, so publishers are blocked.");
    const local = nodes.find((node) => node.mem_used !== undefined);
    usageCard.hidden = !local;
    update(usage, local && resources(local));
    const voters = nodes.filter((node) => node.raft);
    membersCard.hidden = voters.length === 0;
    members.show(voters, "");
  }

  const lower = element("div", { class: "pair" }, card("Deepest queues", deepest.element), usageCard);
  const content = [heading("Overview", identity), alarm, tiles, traffic.element, lower, membersCard];
  return { title: "Overview", content, refresh };
}
