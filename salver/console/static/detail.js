// Everything about the chosen resource. Parts are redrawn only when they change, so selections and scrolling survive.

import { chainView } from "./chain.js";
import { card, html, replace } from "./dom.js";
import { graphPicture } from "./picture.js";
import { GRAPH, MODEL, SERVICE, badge, call, idOf, linkTo } from "./resources.js";
import { modelsCard, trafficCard } from "./shares.js";
import { Trial } from "./trial.js";

// Logs and Events are not watched, so a chain that has a culprit is asked for again.
const RETRY_MILLISECONDS = 3000;

export class Detail {
  #slots = Object.fromEntries(["heading", "why", "graph", "traffic", "models"].map((name) => [name, html("div")]));
  #trial = new Trial();
  #versions = null;
  #asked = 0;
  #timer = null;

  constructor(container, entry) {
    this.id = idOf(entry);
    replace(container, Object.values(this.#slots), this.#trial.card);
    this.#show("why", card("Readiness", html("p", { class: "muted" }, "Looking…")));
  }

  update(entry, byId) {
    const named = (kind, name) => byId.get(idOf({ kind, namespace: entry.namespace, name }));
    const service = (name) => named(SERVICE, name);
    const target = (name) => service(name) ?? named(MODEL, name);
    const models = [...byId.values()].filter(
      (each) => entry.kind === SERVICE && each.namespace === entry.namespace && each.parent === entry.name,
    );
    this.#show("heading", heading(entry));
    this.#show("graph", entry.kind === GRAPH && card("Graph", graphPicture(entry.nodes, target)));
    this.#show("traffic", entry.kind === SERVICE && entry.url && trafficCard(entry.traffic));
    this.#show("models", entry.kind === SERVICE && entry.memory && modelsCard(entry.memory, models));
    // A parent answers only for its models.
    this.#trial.aimAt(models.find((model) => model.state === "ok") ?? entry);
    this.#trial.askForKey(Boolean((entry.kind === MODEL ? service(entry.parent) : entry)?.needsKey));

    const steps = Object.values(entry.nodes ?? {}).flatMap((node) => node.steps.map((step) => step.serviceName));
    const versions = [entry, service(entry.parent), ...steps.map(target)].map((each) => each?.version).join();
    if (versions !== this.#versions) {
      this.#versions = versions;
      this.#explain(entry);
    }
  }

  close() {
    this.#asked += 1;
    clearTimeout(this.#timer);
  }

  async #explain(entry) {
    clearTimeout(this.#timer);
    const turn = ++this.#asked;
    const { chain, error } = await call(entry, "why").then((chain) => ({ chain }), (error) => ({ error }));
    if (turn !== this.#asked) return;
    this.#show("why", card("Readiness", chain ? chainView(chain) : html("p", { class: "failure" }, error.message)));
    if (error || chain.cause) this.#timer = setTimeout(() => this.#explain(entry), RETRY_MILLISECONDS);
  }

  #show(slot, element) {
    if (!element || !element.isEqualNode(this.#slots[slot].firstChild)) replace(this.#slots[slot], element);
  }
}

function heading(entry) {
  const parent = { kind: SERVICE, namespace: entry.namespace, name: entry.parent };
  const facts = {
    URL: entry.url,
    Parent: entry.kind === MODEL && html("a", { href: linkTo(parent) }, entry.parent),
    Format: entry.format,
    Components: entry.components?.length > 1 && entry.components.join(", "),
    Mode: entry.mode,
    Source: entry.source,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  return html(
    "header",
    { class: "heading" },
    html("p", { class: "muted" }, `${entry.kind} in ${entry.namespace}`),
    html("div", { class: "title" }, html("h1", {}, entry.name), badge(entry.state)),
    html("dl", {}, known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  );
}
