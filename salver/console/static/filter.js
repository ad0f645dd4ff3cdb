// Finding resources among hundreds: by words, by state, and the pressing ones first.

import { html } from "./dom.js";
import { STATES, reasonOf, stateOf } from "./resources.js";

const STATE_WORDS = new Map([
  ["notready", ["broken"]],
  ["broken", ["broken"]],
  ["warning", ["warning"]],
  ["waiting", ["waiting"]],
  ["stopped", ["stopped"]],
  ["ready", ["ok", "warning"]],
]);
const ORDER = Object.keys(STATES);

// A word that names a state matches only that state. Any other may be part of a name, a format or a reason.
export function matching(entries, filter) {
  const words = filter.toLowerCase().replace(/\bnot[\s-]*ready\b/g, "notready").split(/\s+/);
  const textOf = (entry) => [entry.namespace, entry.name, entry.format, entry.parent, reasonOf(entry)].join(" ").toLowerCase();
  const matches = (entry, word) => STATE_WORDS.get(word)?.includes(stateOf(entry)) ?? textOf(entry).includes(word);
  return entries.filter((entry) => words.every((word) => !word || matches(entry, word)));
}

export const urgency = (entry) => ORDER.indexOf(stateOf(entry));
export const pressingFirst = (entries) => entries.toSorted((one, other) => urgency(one) - urgency(other));

// How many are in each state, as buttons that filter by it.
export function stateButtons(entries, filter) {
  return Object.entries(STATES).map(([state, label]) => {
    const count = matching(entries, label).length;
    const attributes = { type: "button", class: "count", "data-key": label, "aria-pressed": String(isFilter(filter, label)) };
    return count && html("button", attributes, html("i", { class: `dot ${state}` }), `${count} ${label}`);
  });
}

// Pressing one of those buttons fills the field, and pressing it again clears it.
export function connectButtons(container, field) {
  container.addEventListener("click", ({ target }) => {
    const label = target.closest(".count")?.dataset.key;
    if (!label) return;
    field.value = isFilter(field.value, label) ? "" : label.toLowerCase();
    field.dispatchEvent(new Event("input"));
  });
}

const isFilter = (filter, label) => filter.trim().toLowerCase() === label.toLowerCase();
