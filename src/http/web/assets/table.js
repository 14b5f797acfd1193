// A table whose rows keep their elements from one refresh to the next.

import { button, element, muted, update } from "./dom.js";
import { count, rate } from "./format.js";

/** Zeros are faint, so that the other numbers stand out. @type {(value: number | undefined) => Child} */
export const countCell = (value) => (value ? count(value) : muted("0"));

/** @type {(details: Rate | undefined) => Child} */
export const rateCell = (details) => (details?.rate ? rate(details.rate) : muted("–"));

/** @template Row */
export class Table {
  #columns;
  #identify;
  #headers;
  #body = element("tbody");
  #empty = element("p", { class: "empty" }, "Loading…");
  /** @type {Map<string, HTMLTableRowElement>} */
  #rows = new Map();

  /**
   * @param {Column<Row>[]} columns
   * @param {(row: Row) => unknown[]} identify
   * @param {(column: Column<Row>) => void} [onSort]
   */
  constructor(columns, identify, onSort) {
    this.#columns = columns;
    this.#identify = identify;
    this.#headers = columns.map((column) => {
      const title = onSort && column.sort ? button(column.title, () => onSort(column)) : column.title;
      return element("th", { scope: "col", class: column.numeric ? "numeric" : "" }, title);
    });
    const table = element("table", {}, element("thead", {}, element("tr", {}, this.#headers)), this.#body);
    this.element = element("div", { class: "table" }, table, this.#empty);
  }

  /**
   * @param {string} sort
   * @param {boolean} descending
   */
  markSorted(sort, descending) {
    this.#headers.forEach((header, index) => {
      header.ariaSort = this.#columns[index]?.sort !== sort ? null : descending ? "descending" : "ascending";
    });
  }

  /**
   * @param {Row[]} rows
   * @param {string} whenEmpty
   */
  show(rows, whenEmpty) {
    const focused = document.activeElement;
    this.#rows = new Map(rows.map((row) => this.#fill(row)));
    const wanted = [...this.#rows.values()];
    wanted.forEach((row, index) => {
      const present = this.#body.rows[index] ?? null;
      if (present !== row) this.#body.insertBefore(row, present);
    });
    while (this.#body.rows.length > wanted.length) this.#body.deleteRow(-1);
    // Moving a row takes the focus from it.
    if (focused instanceof HTMLElement && this.#body.contains(focused)) focused.focus({ preventScroll: true });
    this.#empty.textContent = rows.length ? "" : whenEmpty;
  }

  /**
   * @param {Row} row
   * @returns {[string, HTMLTableRowElement]}
   */
  #fill(row) {
    const key = JSON.stringify(this.#identify(row));
    const line = this.#rows.get(key) ?? element("tr", { "data-row": "", tabindex: "-1" });
    this.#columns.forEach((column, index) => {
      const cell = line.cells[index] ?? line.appendChild(element("td", { class: column.numeric ? "numeric" : "" }));
      update(cell, column.cell(row));
    });
    return [key, line];
  }
}
