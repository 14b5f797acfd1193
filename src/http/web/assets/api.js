// Calls the HTTP API. The credentials stay in this tab, and go only where this file sends them.

const STORED_AS = "dassie-authorization";
const READ_TIMEOUT_MILLIS = 30_000;

/** @typedef {Record<string, string | number | boolean>} Query */

export class ApiError extends Error {
  /**
   * @param {number} status 0 if there was no answer
   * @param {string} reason
   */
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

/** @type {(error: unknown, ...statuses: number[]) => boolean} */
export const hasStatus = (error, ...statuses) => error instanceof ApiError && statuses.includes(error.status);

/** @type {(error: unknown) => string} */
export const explain = (error) => (error instanceof Error ? error.message : String(error));

export const hasCredentials = () => sessionStorage.getItem(STORED_AS) !== null;

export const forgetCredentials = () => sessionStorage.removeItem(STORED_AS);

/** @type {(user: string, password: string) => void} */
export function setCredentials(user, password) {
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  sessionStorage.setItem(STORED_AS, `Basic ${btoa(String.fromCharCode(...utf8))}`);
}

/** @type {(segment: string) => string} */
function escapeSegment(segment) {
  // A browser resolves these however they are escaped, and the request would reach another route.
  if (segment === "." || segment === "..") {
    throw new Error(`A browser cannot put the name "${segment}" in an address. Use the dassie command for it.`);
  }
  return encodeURIComponent(segment);
}

/** @type {(method: string, path: string[], query: Query, body?: Fields) => Promise<string>} */
async function request(method, path, query, body) {
  const search = new URLSearchParams(Object.entries(query).map(([key, value]) => [key, String(value)]));
  const url = `api/${path.map(escapeSegment).join("/")}${search.size ? `?${search}` : ""}`;
  let response, text;
  try {
    response = await fetch(url, {
      method,
      headers: {
        Authorization: sessionStorage.getItem(STORED_AS) ?? "",
        "Content-Type": "application/json",
        "X-Requested-With": "XMLHttpRequest",
      },
      body: body && JSON.stringify(body),
      // Keeps the browser from asking for a password of its own, which it would then send for any site.
      credentials: "omit",
      cache: "no-store",
      // A slow redrive rightly takes hours.
      signal: method === "GET" ? AbortSignal.timeout(READ_TIMEOUT_MILLIS) : null,
    });
    text = await response.text();
  } catch {
    throw new ApiError(0, "The broker does not answer.");
  }
  if (!response.ok) throw new ApiError(response.status, reasonIn(text) ?? `The broker answered ${response.status}.`);
  return text;
}

/** @type {(text: string) => string | undefined} */
function reasonIn(text) {
  try {
    return JSON.parse(text).reason;
  } catch {
    return undefined;
  }
}

/** @type {<Reply>(path: string[], query?: Query) => Promise<Reply>} */
export const get = async (path, query = {}) => JSON.parse(await request("GET", path, query));

/** @type {<Reply>(method: string, path: string[], body?: Fields) => Promise<Reply>} */
export const send = async (method, path, body) => JSON.parse((await request(method, path, {}, body)) || "null");

/** @type {(queue: QueueName, ...rest: string[]) => string[]} */
export const queuePath = (queue, ...rest) => ["queues", queue.vhost, queue.name, ...rest];

/** @type {(queue: QueueName, count: number) => Promise<Message[]>} */
export async function peek(queue, count) {
  const text = await request("GET", queuePath(queue, "peek"), { count });
  return JSON.parse(text, keepLongIntegers);
}

/**
 * A 64-bit id in a header would lose its last digits as a number.
 * @type {(key: string, value: unknown, context?: { source?: string }) => unknown}
 */
const keepLongIntegers = (_key, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) ? (context?.source ?? value) : value;
