// The two things that a service divides up: its requests among revisions, and its memory among models.

import { card, html } from "./dom.js";
import { badge, linkTo } from "./resources.js";

const COLOURS = 5;
const MOST_MODELS = 200;

export function trafficCard(shares) {
  const legend = shares.map(({ name, role, percent }, index) =>
    html("li", {}, swatch(index), html("b", {}, `${percent}%`), name, html("span", { class: "muted" }, role)),
  );
  return card("Traffic", bar(shares.map((share) => share.percent), 100), html("ul", { class: "legend" }, legend));
}

export function modelsCard({ used, limit }, models) {
  const shown = models.slice(0, MOST_MODELS);
  const rows = shown.map((model, index) =>
    line("td", [
      [swatch(model.placed ? index : null), html("a", { href: linkTo(model) }, model.name)],
      model.format,
      bytes(model.memory),
      [badge(model.state), model.state !== "ok" && html("span", { class: "muted" }, model.reason)],
    ]),
  );
  const amounts = shown.map((model) => (model.placed ? model.memory : 0));
  const unlisted = used - amounts.reduce((sum, amount) => sum + amount, 0);
  return card(
    "Models",
    html("p", {}, html("b", {}, bytes(used)), limit === null ? " is loaded on demand" : ` of ${bytes(limit)} is claimed`),
    bar([...amounts, unlisted], Math.max(limit, used)),
    rows.length && html("table", {}, line("th", ["Model", "Framework", "Memory", "State"]), rows),
    models.length > shown.length && html("p", { class: "muted" }, `And ${models.length - shown.length} more.`),
  );
}

function bar(amounts, whole) {
  const pieces = amounts.map((amount, index) => {
    const piece = html("span", { class: `colour-${index % COLOURS}` });
    piece.style.width = `${(100 * amount) / whole}%`;
    return amount > 0 && piece;
  });
  return html("div", { class: "bar" }, pieces);
}

const swatch = (index) => html("i", { class: index === null ? "swatch" : `swatch colour-${index % COLOURS}` });
const line = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));

function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))} ${units[power]}`;
}
