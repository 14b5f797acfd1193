// Finds the queues that dead letters can reach, from the queues' arguments and policies and from the bindings.

import { get, hasStatus } from "./api.js";

const PARKING_QUEUE = "dassie.parked";
const ROUTE_SETTINGS = ["dead-letter-exchange", "dead-letter-routing-key"];
const FIELDS = [
  ...["vhost", "name", "type", "messages_ready", "consumers"],
  ...ROUTE_SETTINGS.flatMap((setting) => [`arguments.x-${setting}`, `effective_policy_definition.${setting}`]),
];

/** @type {(queue: Queue, setting: string) => unknown} */
const settingOf = (queue, setting) => queue.arguments?.[`x-${setting}`] ?? queue.effective_policy_definition?.[setting];

/** @type {(vhost: string, name: unknown) => string} */
const identity = (vhost, name) => JSON.stringify([vhost, name]);

/** @type {(vhost: string) => Promise<Binding[]>} */
async function bindingsIn(vhost) {
  try {
    return await get(["bindings", vhost], { columns: "source,destination,destination_type" });
  } catch (error) {
    // An administrator sees the queues of virtual hosts that it has no permissions in.
    if (hasStatus(error, 401, 404)) return [];
    throw error;
  }
}

/** The names of the queues behind these exchanges. @type {(vhost: string, exchanges: Set<string>) => Promise<string[]>} */
async function queuesBehind(vhost, exchanges) {
  const bySource = Map.groupBy(await bindingsIn(vhost), (binding) => binding.source);
  const names = [];
  // The loop also visits what it adds, and each exchange once.
  for (const exchange of exchanges) {
    for (const { destination, destination_type } of bySource.get(exchange) ?? []) {
      if (destination_type === "queue") names.push(destination);
      else exchanges.add(destination);
    }
  }
  return names;
}

/** Those that hold messages: first the ones that nobody consumes, then the fullest. @type {() => Promise<Queue[]>} */
export async function deadLetterQueues() {
  /** @type {Queue[]} */
  const queues = await get(["queues"], { columns: FIELDS.join() });
  /** @type {Set<string>} */
  const targets = new Set();
  for (const [vhost, members] of Map.groupBy(queues, (queue) => queue.vhost)) {
    /** @type {Set<string>} */
    const exchanges = new Set();
    for (const queue of members) {
      const [exchange, routingKey] = ROUTE_SETTINGS.map((setting) => settingOf(queue, setting));
      if (exchange === "") targets.add(identity(vhost, routingKey));
      else if (typeof exchange === "string") exchanges.add(exchange);
    }
    const bound = exchanges.size ? await queuesBehind(vhost, exchanges) : [];
    for (const name of [PARKING_QUEUE, ...bound]) targets.add(identity(vhost, name));
  }
  return queues
    .filter((queue) => queue.messages_ready && targets.has(identity(queue.vhost, queue.name)))
    .sort((a, b) => Number(!b.consumers) - Number(!a.consumers) || Number(b.messages_ready) - Number(a.messages_ready));
}
