// A parent's TrainedModels: counted by state, the pressing ones first, with a filter.

import { card, html, muted, scroller, tableRow, update } from "./dom.js";
import { connectButtons, matching, pressingFirst, stateButtons } from "./filter.js";
import { Paging } from "./paging.js";
import { whereLoaded } from "./places.js";
import { badge, linkTo } from "./resources.js";
import { bar } from "./shares.js";
import { bytes } from "./units.js";

export class Models {
  #summary = html("div");
  #counts = html("div", { class: "counts" });
  #filter = html("input", { type: "search", placeholder: "Name, state or reason", "aria-label": "Find models" });
  #table = html("div");
  #paging = new Paging({ size: 12, container: this.#table, items: "td a", field: this.#filter, redraw: () => this.#draw() });
  #shown = null;

  constructor() {
    connectButtons(this.#counts, this.#filter);
    this.card = card("Models", this.#summary, html("div", { class: "finder" }, this.#counts, this.#filter), this.#table);
    this.card.hidden = true;
  }

  // `pods` are the parent's holdings, or null until they are known.
  update(parent, models, pods) {
    this.card.hidden = !parent.memory;
    this.#shown = { parent, models, pods };
    if (parent.memory) this.#draw();
  }

  #draw() {
    const { parent, models, pods } = this.#shown;
    const { used, limit } = parent.memory;
    const claim = limit === null ? " of models, which are loaded on demand" : ` of ${bytes(limit)} is claimed`;
    update(this.#summary, html("p", {}, html("b", {}, bytes(used)), claim), limit !== null && bar([used], Math.max(limit, used)));
    update(this.#counts, stateButtons(models, this.#filter.value));

    const found = pressingFirst(matching(models, this.#filter.value));
    const rows = this.#paging.shown(found).map((model) =>
      tableRow("td", [
        html("a", { href: linkTo(model) }, model.name),
        [badge(model.state), model.state !== "ok" && muted(model.reason)],
        model.format,
        bytes(model.memory),
        whereLoaded(model, pods, parent.onDemand),
      ]),
    );
    const table = html("table", { class: "models" }, tableRow("th", ["Model", "State", "Framework", "Memory", "On pods"]), rows);
    const none = html("p", { class: "muted" }, models.length ? "Nothing matches." : "It has no TrainedModel yet.");
    update(this.#table, rows.length ? scroller("Models", table) : none, this.#paging.button(found));
  }
}
