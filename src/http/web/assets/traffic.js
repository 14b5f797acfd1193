// The two charts that the broker and each queue have: rates and depth.

import { Chart } from "./chart.js";
import { card, element } from "./dom.js";
import { count, rate } from "./format.js";

export class Traffic {
  #rates = new Chart(["Published", "Delivered", "Acked", "Redelivered"], rate);
  #depth = new Chart(["Ready", "Unacked"], count);
  element = element("div", { class: "pair" }, card("Rates", this.#rates.element), card("Depth", this.#depth.element));

  /**
   * @param {MessageStats} stats
   * @param {Depth} depth
   */
  add(stats = {}, depth = {}) {
    const rates = [stats.publish_details, stats.deliver_get_details, stats.ack_details, stats.redeliver_details];
    this.#rates.add(rates.map((details) => details?.rate));
    this.#depth.add([depth.messages_ready, depth.messages_unacknowledged]);
  }
}
