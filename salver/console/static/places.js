// Which pod holds which TrainedModel.

import { card, html, muted } from "./dom.js";
import { MODEL, dot, linkTo } from "./resources.js";
import { bar } from "./shares.js";
import { bytes } from "./units.js";

const MOST_NAMED = 12;
const PLACES = { memory: "In memory", loading: "Loading", disk: "On disk" };

// For each pod, the place of each model that it has. Pods that load on demand say so themselves.
export function holdings(pods, models, isOnDemand) {
  const everywhere = new Map(models.filter((model) => isOnReadyPods(model, pods)).map((model) => [model.name, "memory"]));
  return pods.map((pod) => ({ ...pod, held: isOnDemand || !pod.ready ? new Map(pod.cache?.models) : everywhere }));
}

// A pod that is starting may lack the model, or not answer yet, which takes nothing from those that serve.
function isOnReadyPods({ loaded }, pods) {
  return loaded.isTrue && (loaded.allAnswered || loaded.copies >= pods.filter((pod) => pod.ready).length);
}

// A Deployment's pods differ in their last five characters.
export function whereLoaded(model, pods, isOnDemand) {
  if (!pods) return muted("–");
  const holders = pods.filter((pod) => pod.held.has(model.name));
  const name = ({ name, held }) => html("code", { title: name }, name.slice(-5), held.get(model.name) === "loading" && " (loading)");
  if (holders.length > 3) return `${holders.length} pods`;
  if (holders.length) return holders.map(name);
  if (!isOnDemand) return muted(model.loaded.message.split(";")[0] || "none");
  return muted(pods.some((pod) => pod.unread) ? "unknown" : "none");
}

export function podsCard(parent, models, pods) {
  const link = (name) => html("a", { href: linkTo({ kind: MODEL, namespace: parent.namespace, name }) }, name);
  const partial = !parent.onDemand && models.filter((model) => model.loaded.copies !== 0 && !isOnReadyPods(model, pods)).length;
  const tile = (pod) => {
    const names = [...pod.held].filter(([, place]) => place === "memory").map(([name]) => name).sort();
    const rest = names.length - MOST_NAMED;
    const held = [html("p", {}, partial && "At least ", html("b", {}, String(names.length)), " in memory", memory(pod.cache)), memoryBar(pod.cache)];
    const named = html("p", { class: "held" }, names.slice(0, MOST_NAMED).map(link), rest > 0 && muted(`and ${rest} more`));
    return podTile(pod, pod.ready || pod.cache ? [held, named] : html("p", { class: "muted" }, "Not Ready yet"));
  };
  const note = partial && html("p", { class: "chart-note" }, `Left out, as not known to be on every Ready pod: ${partial} of ${models.length}.`);
  return card("Where models are loaded", tiles(pods, tile), note);
}

export function placeCard(model, pods, isOnDemand) {
  const tile = (pod) => {
    const home = pod.cache?.isHome && muted(" · its home, where a request loads it");
    return podTile(pod, html("p", {}, PLACES[pod.held.get(model.name)] ?? muted(isOnDemand ? "Not loaded" : "Not Ready yet"), home));
  };
  const isKnown = isOnDemand || isOnReadyPods(model, pods);
  return card("Where it is loaded", isKnown ? tiles(pods, tile) : html("p", {}, model.loaded.message || "It has not been given to any pod."));
}

const tiles = (pods, tile) => (pods.length ? html("ul", { class: "pods" }, pods.map(tile)) : html("p", { class: "muted" }, "There is no pod."));

function podTile(pod, contents) {
  const title = html("h3", {}, dot(pod.ready ? "ok" : "waiting"), pod.name);
  return html("li", {}, title, pod.unread ? html("p", { class: "muted" }, `It cannot be read: ${pod.unread}`) : contents);
}

const memory = (cache) => cache && muted(` · ${bytes(cache.memoryUsed)}${cache.memoryLimit ? ` of ${bytes(cache.memoryLimit)}` : ""}`);
const memoryBar = (cache) => cache?.memoryLimit && bar([cache.memoryUsed], cache.memoryLimit);
