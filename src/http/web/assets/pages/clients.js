// Connections and consumers.

import { badge, element, muted, name, queueLink } from "../dom.js";
import { count, duration, field } from "../format.js";
import { listing } from "../listing.js";
import { countCell } from "../table.js";

/** A connection's name is the client's address, an arrow and the broker's. @type {(connection: string) => string} */
const peer = (connection) => connection.split(" -> ")[0] ?? connection;

/** @type {(connection: Connection, ...keys: string[]) => HTMLElement} */
const announced = (connection, ...keys) =>
  name(
    keys
      .map((key) => field(connection.client_properties?.[key]))
      .join(" ")
      .trim(),
  );

/** @type {Column<Connection>[]} */
const CONNECTION_COLUMNS = [
  { title: "Address", sort: "name", cell: (each) => [name(peer(each.name)), each.ssl && badge("TLS")] },
  { title: "Name", sort: "client_properties.connection_name", cell: (each) => announced(each, "connection_name") },
  { title: "Client", sort: "client_properties.product", cell: (each) => muted(announced(each, "product", "version")) },
  { title: "User", sort: "user", cell: (each) => name(each.user) },
  { title: "Virtual host", sort: "vhost", cell: (each) => muted(name(each.vhost)) },
  {
    title: "State",
    sort: "state",
    cell: ({ state }) => state && badge(state, state === "running" ? "good" : "warning"),
  },
  { title: "Channels", numeric: true, sort: "channels", cell: (each) => countCell(each.channels) },
  {
    title: "Connected",
    numeric: true,
    sort: "connected_at",
    cell: (each) => `${duration(Date.now() - each.connected_at)} ago`,
  },
];

/** @type {(consumer: Consumer) => Child} */
function connectionLink({ channel_details }) {
  const connection = channel_details?.connection_name;
  if (!connection) return undefined;
  const href = `#/connections?${new URLSearchParams({ search: connection })}`;
  return element("a", { class: "name", href }, peer(connection));
}

/** @type {Column<Consumer>[]} */
export const CONSUMER_COLUMNS = [
  { title: "Tag", sort: "consumer_tag", cell: (each) => name(each.consumer_tag) },
  { title: "Connection", sort: "channel_details.connection_name", cell: connectionLink },
  { title: "User", sort: "channel_details.user", cell: (each) => name(each.channel_details?.user ?? "") },
  { title: "State", sort: "active", cell: (each) => (each.active ? badge("active", "good") : badge("waiting")) },
  { title: "Acks", sort: "ack_required", cell: (each) => muted(each.ack_required ? "manual" : "automatic") },
  {
    title: "Prefetch",
    numeric: true,
    sort: "prefetch_count",
    cell: (each) => (each.prefetch_count ? count(each.prefetch_count) : muted("no limit")),
  },
];

/** @type {(consumer: Consumer) => unknown[]} */
export const identifyConsumer = (consumer) => [consumer.channel_details?.name, consumer.consumer_tag];

/** @type {(state: URLSearchParams) => Page} */
export const connectionsPage = (state) =>
  listing(
    {
      title: "Connections",
      noun: "connection",
      route: "connections",
      fields: ["ssl", "client_properties.version", ...CONNECTION_COLUMNS.flatMap((column) => column.sort ?? [])],
      columns: CONNECTION_COLUMNS,
      identify: (connection) => [connection.name],
      searchHint: "Search by address",
    },
    state,
  );

/** @type {(state: URLSearchParams) => Page} */
export const consumersPage = (state) =>
  listing(
    {
      title: "Consumers",
      noun: "consumer",
      route: "consumers",
      fields: ["queue", "channel_details", "consumer_tag", "active", "ack_required", "prefetch_count"],
      columns: [
        { title: "Queue", sort: "queue.name", cell: (each) => queueLink(each.queue) },
        { title: "Virtual host", sort: "queue.vhost", cell: (each) => muted(name(each.queue.vhost)) },
        ...CONSUMER_COLUMNS,
      ],
      identify: identifyConsumer,
    },
    state,
  );
