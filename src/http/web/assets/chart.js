// A live line chart of the samples that this tab has taken.

import { element, update } from "./dom.js";
import { compact, duration } from "./format.js";

const MIN_SPAN_MILLIS = 30_000;
const MAX_SPAN_MILLIS = 600_000;
/** Samples further apart are not joined: the tab was hidden, or the broker away. */
const GAP_MILLIS = 15_000;

/** @typedef {{ at: number, values: number[] }} Sample */

/** @type {(tag: string, attributes: Record<string, string>) => SVGElement} */
function shape(tag, attributes) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  return made;
}

/** The least round number above `value` whose half is whole. @type {(value: number) => number} */
function ceiling(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(value, 1)));
  return power * ([2, 4, 6, 8].find((step) => step * power > value) ?? 10);
}

export class Chart {
  /** @type {Sample[]} */
  #samples = [];
  /** Where the pointer is, from 0 to 1. @type {number | undefined} */
  #pointer;
  #labels;
  #format;
  #legend = element("div", { class: "legend" });
  #scale = element("div", { class: "scale" });
  #times = element("div", { class: "times" });
  #plot = shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  element = element("div", { class: "chart" }, this.#legend, this.#scale, this.#plot, this.#times);

  /**
   * @param {string[]} labels one for each line
   * @param {(value: number) => string} format
   */
  constructor(labels, format) {
    this.#labels = labels;
    this.#format = format;
    this.#plot.addEventListener("pointermove", (event) => {
      const { left, width } = this.#plot.getBoundingClientRect();
      this.#pointer = (event.clientX - left) / width;
      this.#draw();
    });
    this.#plot.addEventListener("pointerleave", () => {
      this.#pointer = undefined;
      this.#draw();
    });
  }

  /** @param {(number | undefined)[]} values */
  add(values) {
    const at = Date.now();
    this.#samples = this.#samples.filter((sample) => at - sample.at <= MAX_SPAN_MILLIS);
    this.#samples.push({ at, values: values.map((value) => value ?? 0) });
    this.#draw();
  }

  #draw() {
    const [first, last] = [this.#samples[0], this.#samples.at(-1)];
    if (!first || !last) return;
    const span = Math.max(last.at - first.at, MIN_SPAN_MILLIS);
    const top = ceiling(Math.max(...this.#samples.flatMap((sample) => sample.values)));
    /** @type {(sample: Sample) => number} */
    const x = (sample) => 100 - (100 * (last.at - sample.at)) / span;
    /** @type {(sample: Sample, value?: number) => string} */
    const point = (sample, value = 0) => `${x(sample).toFixed(2)} ${(100 - (100 * value) / top).toFixed(2)}`;
    /** @type {(sample: Sample) => number} */
    const distance = (sample) => Math.abs(x(sample) - 100 * (this.#pointer ?? 1));
    const shown = this.#samples.reduce((best, sample) => (distance(sample) < distance(best) ? sample : best));

    const lines = this.#labels.map((_, line) => {
      const steps = this.#samples.map((sample, index) => {
        const joined = sample.at - (this.#samples[index - 1]?.at ?? 0) < GAP_MILLIS;
        return (joined ? "L" : "M") + point(sample, sample.values[line]);
      });
      return shape("path", { class: `line series-${line}`, d: steps.join("") });
    });
    const dots = shown.values.map((value, line) =>
      shape("path", { class: `line dot series-${line}`, d: `M${point(shown, value)}h0` }),
    );
    const cursor = this.#pointer === undefined ? "" : `M${x(shown)} 0V100`;
    const grid = shape("path", { class: "grid", d: `M0 0H100M0 50H100M0 100H100${cursor}` });
    update(this.#plot, grid, lines.reverse(), dots.reverse());

    const keys = this.#labels.map((label, line) => {
      const value = element("b", {}, this.#format(shown.values[line] ?? 0));
      return element("span", {}, element("i", { class: `series-${line}` }), label, value);
    });
    /** @type {(text: string) => HTMLElement} */
    const mark = (text) => element("span", {}, text);
    update(this.#legend, keys);
    update(this.#scale, [top, top / 2, 0].map(compact).map(mark));
    update(this.#times, mark(`${duration(span)} ago`), mark("now"));
  }
}
