// A page with one long list. The broker searches, sorts and pages it, so its length costs the browser nothing.
// The search, order and page number are in the address, for the back button and for links.

import { get, hasStatus } from "./api.js";
import { attempt } from "./dialog.js";
import { button, element, heading, muted } from "./dom.js";
import { count, counted } from "./format.js";
import { Table } from "./table.js";

const PAGE_SIZE = 50;
const TYPING_MILLIS = 120;

/**
 * @template Row
 * @param {object} list
 * @param {string} list.title
 * @param {string} list.noun
 * @param {string} list.route
 * @param {string[]} list.fields what the columns read
 * @param {Column<Row>[]} list.columns the first is the default order
 * @param {(row: Row) => unknown[]} list.identify
 * @param {string} [list.searchHint] absent if the API cannot search the list
 * @param {URLSearchParams} state
 * @returns {Page}
 */
export function listing({ title, noun, route, fields, columns, identify, searchHint }, state) {
  let name = state.get("search") ?? "";
  let sort = state.get("sort") ?? columns[0]?.sort ?? "";
  let descending = state.get("descending") === "true";
  let page = Math.max(1, Number.parseInt(state.get("page") ?? "") || 1);
  let latestRequest = 0;
  let typing = 0;

  const table = new Table(columns, identify, (column) => {
    descending = column.sort === sort ? !descending : Boolean(column.numeric);
    sort = column.sort ?? sort;
    turnTo(1);
  });
  const summary = muted();
  const previous = button("Previous", () => turnTo(page - 1), { "data-shortcut": "[", disabled: "" });
  const next = button("Next", () => turnTo(page + 1), { "data-shortcut": "]", disabled: "" });
  const hint = searchHint ?? "";
  const search = element("input", { type: "search", placeholder: hint, "aria-label": hint, value: name });
  search.addEventListener("input", () => {
    clearTimeout(typing);
    typing = setTimeout(() => {
      name = search.value.trim();
      turnTo(1);
    }, TYPING_MILLIS);
  });

  /** @param {number} number */
  function turnTo(number) {
    if (!table.element.isConnected) return;
    page = number;
    const kept = new URLSearchParams({ search: name, sort, descending: String(descending), page: String(page) });
    history.replaceState(null, "", `#/${route}?${kept}`);
    attempt(refresh);
  }

  async function refresh() {
    const request = ++latestRequest;
    const query = { page, page_size: PAGE_SIZE, name, sort, sort_reverse: descending, columns: fields.join() };
    /** @type {Paged<Row>} */
    let reply;
    try {
      reply = await get([route], query);
    } catch (error) {
      // The list has shrunk, and no longer has this page.
      if (page > 1 && hasStatus(error, 400)) return turnTo(1);
      throw error;
    }
    if (request !== latestRequest) return;
    if (page > 1 && reply.items.length === 0) return turnTo(1);
    table.markSorted(sort, descending);
    table.show(reply.items, name ? `No ${noun} matches “${name}”.` : `There are no ${noun}s.`);
    const before = (page - 1) * PAGE_SIZE;
    const range = reply.page_count > 1 ? `${count(before + 1)}–${count(before + reply.items.length)} of ` : "";
    summary.textContent = range + counted(reply.filtered_count, noun);
    previous.disabled = page <= 1;
    next.disabled = page >= reply.page_count;
  }

  const top = heading(title, summary, previous, next, searchHint && search);
  return { title, content: [top, element("section", { class: "card" }, table.element)], refresh };
}
