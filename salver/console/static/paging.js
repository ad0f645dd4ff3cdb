// A long list is shown a page at a time, with a button for the next.

import { html } from "./dom.js";

export class Paging {
  #most;

  // `items` selects the links of the list in `container`. Typing in `field` goes back to the first page.
  constructor({ size, container, items, field, redraw }) {
    this.#most = size;
    field.addEventListener("input", () => {
      this.#most = size;
      redraw();
    });
    container.addEventListener("click", ({ target }) => {
      if (!target.closest(".more")) return;
      const firstNew = container.querySelectorAll(items).length;
      this.#most *= 2;
      redraw();
      container.querySelectorAll(items)[firstNew]?.focus();
    });
  }

  shown(all) {
    return all.slice(0, this.#most);
  }

  button(all) {
    const rest = all.length - this.#most;
    const text = rest > this.#most ? `Show ${this.#most} more of ${rest}` : `Show the last ${rest}`;
    return rest > 0 && html("button", { type: "button", class: "more", "data-key": "more" }, text);
  }
}
