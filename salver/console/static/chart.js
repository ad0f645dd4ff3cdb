// A small line chart over time. A line breaks wherever its value is not known, so a gap never looks like zero.
//
// A line is {label, colour, dashed, values: [[time, value or null]]}. The plot is stretched to its box, so its text is HTML.

import { html, svg } from "./dom.js";

const SIZE = 100;

export function chart({ title, key, lines, format, leastTop, from, to, longestStep, stepped, absence }) {
  const values = lines.flatMap((line) => line.values.map(([, value]) => value)).filter((value) => value != null);
  const top = roundUp(values.reduce((most, value) => Math.max(most, value), leastTop), stepped);
  const x = (time) => ((SIZE * (time - from)) / (to - from)).toFixed(2);
  const y = (value) => (SIZE * (1 - value / top)).toFixed(2);

  const draw = (line) => {
    const d = runs(line.values, longestStep).map((run) => {
      const steps = run.slice(1).map(([time, value]) => (stepped ? `H${x(time)}V${y(value)}` : `L${x(time)} ${y(value)}`));
      return `M${x(run[0][0])} ${y(run[0][1])}${steps.join("") || "h0"}`;
    });
    // Whole numbers are often equal, and one line would hide the other.
    const transform = stepped && `translate(0 ${-2 * line.colour})`;
    const classes = `line colour-${line.colour}${line.dashed ? " dashed" : ""}`;
    return d.length && svg("path", { class: classes, d: d.join(""), transform }, svg("title", {}, describe(line, format)));
  };
  const label = `${title}. ${values.length ? lines.map((line) => describe(line, format)).join(" ") : absence}`;
  const plot = { viewBox: `0 0 ${SIZE} ${SIZE}`, preserveAspectRatio: "none", role: "img", "aria-label": label };
  const grid = svg("path", { class: "grid", d: [0, 0.5, 1].map((level) => `M0 ${level * SIZE}H${SIZE}`).join("") });
  return html(
    "figure",
    { class: "chart" },
    html("figcaption", {}, html("b", {}, title), html("small", {}, key)),
    html("div", { class: "levels", "aria-hidden": "true" }, values.length && [format(top), format(top / 2), "0"].map((text) => html("span", {}, text))),
    html("div", { class: "plot" }, svg("svg", plot, grid, lines.map(draw)), !values.length && html("p", { "aria-hidden": "true" }, absence)),
    html("div", { class: "times", "aria-hidden": "true" }, html("span", {}, `${Math.round((to - from) / 60)} min ago`), html("span", {}, "now")),
  );
}

// The stretches that have no gap in them.
function runs(values, longestStep) {
  const found = [];
  values.forEach(([time, value], index) => {
    if (value == null) return;
    const [timeBefore, valueBefore] = values[index - 1] ?? [];
    if (valueBefore == null || time - timeBefore > longestStep) found.push([]);
    found.at(-1).push([time, value]);
  });
  return found;
}

function describe({ label, values }, format) {
  const known = values.map(([, value]) => value).filter((value) => value != null);
  if (!known.length) return `${label}: no data.`;
  const now = values.at(-1)[1];
  return `${label}: ${now == null ? "unknown" : format(now)} now, from ${format(Math.min(...known))} to ${format(Math.max(...known))}.`;
}

// To a figure whose half is round too.
function roundUp(value, isWhole) {
  if (isWhole) return 2 * Math.ceil(value / 2);
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 3, 4, 6, 8, 10].find((multiple) => unit * multiple >= value * (1 - 1e-9));
}
