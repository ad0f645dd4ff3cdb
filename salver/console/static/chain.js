// What `salver why` prints: the links as a track, and the culprit with its evidence and fix.

import { html, withCode } from "./dom.js";
import { linkTo } from "./resources.js";

const MARKS = { ok: "✓", broken: "✕", waiting: "…", unseen: "?", "not-reached": "" };

export function chainView(chain, warning) {
  const unseen = chain.unseen.length && html("p", { class: "unseen-note" }, `Could not read: ${chain.unseen.join(", ")}.`);
  const unexplained = !chain.cause && warning?.message;
  return [links(chain), unexplained && html("div", { class: "cause warning" }, html("p", {}, withCode(unexplained))), unseen];
}

function links(chain) {
  const culprit = chain.links.find((link) => link.culprit);
  return [html("ol", { class: "track" }, chain.links.map(stop)), culprit && cause(culprit)];
}

function stop(link) {
  return html(
    "li",
    { class: link.state, title: link.summary || "Not reached", "aria-label": `${link.name}: ${link.state}` },
    html("span", { class: "mark" }, MARKS[link.state]),
    link.name,
  );
}

function cause(link) {
  if (link.behind) {
    const title = html("h3", {}, html("a", { href: linkTo(link.behind) }, link.summary));
    return html("div", { class: "behind" }, title, links(link.behind));
  }
  return html(
    "div",
    { class: `cause ${link.state}` },
    html("h3", {}, link.summary),
    link.evidence.map(({ source, text }) => html("figure", {}, html("figcaption", {}, source), html("pre", {}, text))),
    link.fix && html("p", { class: "fix" }, html("b", {}, "Fix"), html("span", {}, withCode(link.fix))),
  );
}
