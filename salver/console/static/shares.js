// Parts of a whole, each in its own colour.

import { html } from "./dom.js";

export const COLOURS = 5;

export function bar(amounts, whole) {
  const piece = (amount, index) => html("span", { class: `colour-${index % COLOURS}`, style: `width: ${(100 * amount) / whole}%` });
  return html("div", { class: "bar" }, amounts.map((amount, index) => amount > 0 && piece(amount, index)));
}

export const swatch = (index) => html("i", { class: `swatch colour-${index % COLOURS}` });
