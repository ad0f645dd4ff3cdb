// The list on the left. What is broken comes first, and a parent shows only its most pressing models.

import { html, update } from "./dom.js";
import { matching, pressingFirst } from "./filter.js";
import { Paging } from "./paging.js";
import { GRAPH, MODEL, SERVICE, STATES, dot, idOf, linkTo, parentOf, reasonOf, sharesOf, stateOf } from "./resources.js";

const MOST_MODELS = 6;
const TROUBLE = ["broken", "warning"];

export class List {
  #container;
  #field;
  #paging;

  constructor(container, field, redraw) {
    [this.#container, this.#field] = [container, field];
    this.#paging = new Paging({ size: 200, container, items: "a", field, redraw });
  }

  draw(entries, selected, withNamespaces) {
    const filter = this.#field.value.trim();
    const families = familiesOf(entries);
    const found = new Set(matching(entries, filter));
    const row = (entry, models = [], isNested = false) => () => rowOf(entry, models, { selected, withNamespaces, isNested });
    const rows = families.flatMap(({ head, models }) => {
      const wanted = models.filter((model, index) => (filter ? found.has(model) : index < MOST_MODELS || idOf(model) === selected));
      const own = wanted.map((model) => row(model, [], found.has(head)));
      if (!filter && models.length > wanted.length) own.push(() => allModels(head, models));
      return [...(found.has(head) ? [row(head, models)] : []), ...own].map((draw) => ({ draw, isGraph: head.kind === GRAPH }));
    });
    const shown = this.#paging.shown(rows);
    const group = (title, members) => members.length && [html("h2", {}, title), members.map(({ draw }) => draw())];
    update(
      this.#container,
      group("Graphs", shown.filter((each) => each.isGraph)),
      group("Services", shown.filter((each) => !each.isGraph)),
      this.#paging.button(rows),
      entries.length && !rows.length && html("p", {}, "Nothing matches."),
    );
  }
}

// Each graph, each service with its models, and each model whose parent is gone.
function familiesOf(entries) {
  const services = new Map(entries.filter((each) => each.kind === SERVICE).map((each) => [idOf(each), []]));
  const families = [];
  for (const entry of entries) {
    const siblings = entry.kind === MODEL && services.get(idOf(parentOf(entry)));
    if (siblings) siblings.push(entry);
    else families.push({ head: entry, models: services.get(idOf(entry)) ?? [] });
  }
  // Only trouble moves a row, so the list stands still while things start and stop.
  const rank = (entry) => (TROUBLE.includes(stateOf(entry)) ? TROUBLE.indexOf(stateOf(entry)) : TROUBLE.length);
  return families
    .map(({ head, models }) => ({ head, models: pressingFirst(models) }))
    .map((family) => ({ ...family, rank: Math.min(...[family.head, ...family.models.slice(0, 1)].map(rank)) }))
    .sort((one, other) => (other.head.kind === GRAPH) - (one.head.kind === GRAPH) || one.rank - other.rank);
}

function rowOf(entry, models, { selected, withNamespaces, isNested }) {
  const broken = models.filter((model) => model.state === "broken").length;
  const [state, note] = broken && entry.state === "ok" ? ["broken", `${broken} of ${models.length} Not Ready`] : [stateOf(entry), noteOf(entry)];
  return html(
    "a",
    { href: linkTo(entry), class: isNested ? "row nested" : "row", "aria-current": idOf(entry) === selected && "page" },
    dot(stateOf(entry)),
    html("span", { class: "name" }, withNamespaces && !isNested && html("small", {}, `${entry.namespace}/`), entry.name),
    html("small", { class: `note ${state}`, title: entry.warning?.message }, note),
  );
}

function allModels(parent, models) {
  return html("a", { href: linkTo(parent), class: "row nested all", "data-key": `all ${idOf(parent)}` }, `All ${models.length} models`);
}

function noteOf(entry) {
  if (stateOf(entry) !== "ok") return reasonOf(entry) || STATES[entry.state];
  if (entry.traffic?.length > 1) return sharesOf(entry).map((share) => share.percent).join(" / ");
  return entry.kind === GRAPH ? entry.nodes.root?.routerType : entry.format;
}
