// How a resource is named: to people, in the address bar, and to the server.

import { html } from "./dom.js";

export const SERVICE = "InferenceService";
export const MODEL = "TrainedModel";
export const GRAPH = "InferenceGraph";

// From the most pressing to the least. One with a warning is Ready, but does not serve all that was asked for.
export const STATES = { broken: "Not Ready", warning: "Warning", waiting: "Waiting", stopped: "Stopped", ok: "Ready" };

export const stateOf = (entry) => (entry.warning ? "warning" : entry.state);
export const reasonOf = (entry) => entry.warning?.reason ?? entry.reason;
export const sharesOf = (entry) => (entry.traffic ?? []).toSorted((one, other) => other.isStable - one.isStable);
export const idOf = ({ kind, namespace, name }) => [kind, namespace, name].map(encodeURIComponent).join("/");
export const parentOf = (model) => ({ kind: SERVICE, namespace: model.namespace, name: model.parent });
export const linkTo = (resource) => `#${idOf(resource)}`;
export const dot = (state) => html("i", { class: `dot ${state}`, role: "img", "aria-label": STATES[state] });
export const badge = (state, text = STATES[state]) => html("span", { class: `badge ${state}` }, html("i", { class: "dot" }), text);

export async function call(resource, action, options) {
  const response = await fetch(`/api/${idOf(resource)}/${action}`, options).catch(() => {
    throw new Error("The console does not answer. Is `salver console` still running?");
  });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}
