// What the page reads from the HTTP API, and the shape of its own pages. Only the type checker sees this file.

type Fields = Record<string, unknown>;
type Child = Node | string | null | undefined | false;

interface Rate {
  rate: number;
}

interface MessageStats {
  publish_details?: Rate;
  deliver_get_details?: Rate;
  ack_details?: Rate;
  redeliver_details?: Rate;
}

interface Depth {
  messages?: number;
  messages_ready?: number;
  messages_unacknowledged?: number;
  messages_delayed?: number;
}

interface Overview {
  cluster_name: string;
  product_version: string;
  message_stats?: MessageStats;
  queue_totals?: Depth;
  object_totals?: { queues?: number; connections?: number; consumers?: number };
}

interface BrokerNode {
  name: string;
  uptime?: number;
  mem_used?: number;
  mem_limit?: number;
  disk_free?: number;
  disk_free_limit?: number;
  disk_free_alarm?: boolean;
  fd_used?: number;
  fd_total?: number;
  raft?: { id: number | string; role: string; term: number; lag: number | null };
}

interface QueueName {
  vhost: string;
  name: string;
}

interface Queue extends QueueName, Depth {
  type?: string;
  durable?: boolean;
  exclusive?: boolean;
  auto_delete?: boolean;
  paused?: boolean;
  consumers?: number;
  messages_held?: number;
  message_bytes?: number;
  dead_letters_dropped?: number;
  duplicates_dropped?: number;
  message_stats?: MessageStats;
  arguments?: Fields;
  policy?: string | null;
  effective_policy_definition?: Fields;
  consumer_details?: Consumer[];
  stream_offsets?: { consumer_tag: string; offset: number; lag: number }[];
}

interface Binding {
  source: string;
  destination: string;
  destination_type: "queue" | "exchange";
  routing_key: string;
  properties_key: string;
}

interface Connection {
  name: string;
  user: string;
  vhost: string;
  state?: string;
  ssl?: boolean;
  channels?: number;
  connected_at: number;
  client_properties?: Fields;
}

interface Consumer {
  consumer_tag: string;
  queue: QueueName;
  active: boolean;
  ack_required: boolean;
  prefetch_count: number;
  channel_details?: { name?: string; connection_name?: string; user?: string };
}

interface Message {
  exchange: string;
  routing_key: string;
  redelivered: boolean;
  payload: string;
  payload_bytes: number;
  payload_encoding: "string" | "base64";
  properties: Fields & { headers?: Fields };
}

/** One entry of `x-death`. */
interface Death {
  queue: string;
  reason: string;
  count: number;
  seconds: number | undefined;
  exchange: string;
  routingKeys: string[];
  redriven: boolean;
}

interface Paged<Item> {
  items: Item[];
  page: number;
  page_count: number;
  filtered_count: number;
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child | Child[];
  numeric?: boolean;
  /** The API's name for the field that it sorts by. */
  sort?: string;
}

interface Page {
  title: string;
  content: Child[];
  /** Called when the page opens, and then every few seconds. */
  refresh: () => Promise<void>;
}
