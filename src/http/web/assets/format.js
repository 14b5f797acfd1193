// Numbers, sizes and times for people.

const whole = new Intl.NumberFormat("en");
const tenths = new Intl.NumberFormat("en", { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const moments = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "long" });

/** @type {(value: number | undefined) => string} */
export const count = (value = 0) => whole.format(value);

/** @type {(value: number) => string} */
export const compact = (value) => short.format(value);

/** @type {(value: number, noun: string) => string} */
export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

/** @type {(perSecond: number | undefined) => string} */
export const rate = (perSecond = 0) => `${tenths.format(perSecond < 100 ? perSecond : Math.round(perSecond))}/s`;

/** @type {(value: number | undefined) => string} */
export function bytes(value = 0) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(value, 1)) / 10), units.length - 1);
  return `${tenths.format(value / 1024 ** power)} ${units[power]}`;
}

/** @type {(millis: number) => string} */
export function duration(millis) {
  const seconds = Math.max(0, millis / 1000);
  if (seconds < 120) return `${Math.floor(seconds)} s`;
  if (seconds < 2 * 3600) return `${Math.floor(seconds / 60)} min`;
  if (seconds < 2 * 86400) return `${Math.floor(seconds / 3600)} h`;
  return `${count(Math.floor(seconds / 86400))} days`;
}

/** A client can send a time that no calendar has. @type {(unixSeconds: number) => string} */
export function moment(unixSeconds) {
  const date = new Date(unixSeconds * 1000);
  return Number.isNaN(date.getTime()) ? String(unixSeconds) : moments.format(date);
}

/** Any value of a header or an argument. @type {(value: unknown) => string} */
export const field = (value) => (typeof value === "string" && value !== "" ? value : (JSON.stringify(value) ?? ""));
