// Everything about the chosen resource.

import { chainView } from "./chain.js";
import { card, html, replace, update } from "./dom.js";
import { Models } from "./models.js";
import { graphPicture } from "./picture.js";
import { holdings, placeCard, podsCard } from "./places.js";
import { Poll } from "./poll.js";
import { GRAPH, MODEL, SERVICE, badge, call, idOf, linkTo, parentOf } from "./resources.js";
import { servingSources, trafficCard } from "./traffic.js";
import { Trial } from "./trial.js";

const SAMPLE_MILLISECONDS = 2000;
// Logs and Events are not watched, so a chain that has a culprit is asked for again.
const RETRY_MILLISECONDS = 3000;

export class Detail {
  #slots = Object.fromEntries(["heading", "why", "graph", "traffic", "places"].map((name) => [name, html("div")]));
  #models = new Models();
  #trial = new Trial();
  #shown = null;
  #versions = null;
  #activity = null;
  #failure = "";
  #isExplained = false;
  #why;
  #sampling;

  constructor(container, entry) {
    this.id = idOf(entry);
    const { heading, why, graph, traffic, places } = this.#slots;
    replace(container, heading, why, graph, this.#models.card, places, traffic, this.#trial.card);
    this.#why = new Poll(() => call(entry, "why"), (chain, error) => {
      this.#isExplained = true;
      update(why, card("Readiness", chain ? chainView(chain, this.#shown.entry.warning) : html("p", { class: "failure" }, error.message)));
      return (error || chain.cause || this.#shown.entry.warning) && RETRY_MILLISECONDS;
    });
    this.#sampling = new Poll(() => call(entry, "activity"), (activity, error) => {
      [this.#activity, this.#failure] = [activity ?? this.#activity, error?.message ?? ""];
      this.#draw();
      return SAMPLE_MILLISECONDS;
    });
  }

  update(entry, byId, isCurrent) {
    const named = (kind, name) => byId.get(idOf({ kind, namespace: entry.namespace, name }));
    const target = (name) => named(SERVICE, name) ?? named(MODEL, name);
    const parent = entry.kind === MODEL ? byId.get(idOf(parentOf(entry))) : null;
    const models = [...byId.values()].filter(
      (each) => entry.kind === SERVICE && each.namespace === entry.namespace && each.parent === entry.name,
    );
    this.#shown = { entry, parent, models };
    update(this.#slots.graph, entry.kind === GRAPH && card("Graph", graphPicture(entry.nodes, target)));
    const pending = isCurrent ? "Looking…" : "Not known until the page is Live again.";
    if (!this.#isExplained) update(this.#slots.why, card("Readiness", html("p", { class: "muted" }, pending)));
    this.#draw();
    if (!isCurrent) return this.close();

    // A parent answers only for its models.
    this.#trial.aimAt(models.find((model) => model.state === "ok") ?? entry);
    this.#trial.askForKey(Boolean((parent ?? entry).needsKey));
    const steps = Object.values(entry.nodes ?? {}).flatMap((node) => node.steps.map((step) => step.serviceName));
    const versions = [entry, parent, ...steps.map(target)].map((each) => each?.version).join();
    if (this.#versions === null) this.#sampling.start();
    if (versions !== this.#versions) this.#why.start();
    this.#versions = versions;
  }

  // Asks for nothing more until the next update.
  close() {
    this.#versions = null;
    this.#why.stop();
    this.#sampling.stop();
  }

  #draw() {
    const { entry, parent, models } = this.#shown;
    const fresh = this.#failure ? null : this.#activity;
    const isOnDemand = (parent ?? entry).onDemand;
    const pods = fresh && holdings(fresh.pods, entry.kind === MODEL ? [entry] : models, isOnDemand);
    update(this.#slots.heading, heading(entry, servingSources(entry, fresh)));
    update(this.#slots.traffic, trafficCard(entry, this.#activity, this.#failure));
    if (entry.kind === MODEL) update(this.#slots.places, pods && placeCard(entry, pods, isOnDemand));
    if (entry.kind === SERVICE) {
      update(this.#slots.places, pods && entry.memory && podsCard(entry, models, pods));
      this.#models.update(entry, models, pods);
    }
  }
}

function heading(entry, running) {
  const serving = running ?? (entry.runsItsSpec === false ? [] : [entry.source]);
  const facts = {
    URL: entry.url,
    Parent: entry.kind === MODEL && html("a", { href: linkTo(parentOf(entry)) }, entry.parent),
    Format: entry.format,
    Components: entry.components?.length > 1 && entry.components.join(", "),
    Mode: entry.mode,
    Source: serving.join(", "),
    "In the spec": !serving.includes(entry.source) && entry.source,
  };
  const known = Object.entries(facts).filter(([, value]) => value);
  const { warning } = entry;
  return html(
    "header",
    { class: "heading" },
    html("p", { class: "muted" }, `${entry.kind} in ${entry.namespace}`),
    html("div", { class: "title" }, html("h1", {}, entry.name), badge(entry.state), warning && badge("warning", warning.reason)),
    html("dl", {}, known.map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value)))),
  );
}
