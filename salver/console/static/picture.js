// A graph as a railway diagram: a request runs from left to right, and each node is a frame around its steps.
//
// A piece of the picture is {width, above, below, draw(x, y)}. Its track enters at (x, y) and leaves at (x + width, y).

import { html, svg } from "./dom.js";
import { STATES, linkTo, reasonOf, stateOf } from "./resources.js";

const GAP = 26;
const BEND = 26;
const PADDING = 10;
const CAPTION = 22;
const DEEPEST = 32;
const SANS = "600 13px Inter, system-ui, sans-serif";
const MONO = "11px ui-monospace, Menlo, Consolas, monospace";

const ruler = document.createElement("canvas").getContext("2d");

export function graphPicture(nodes, findTarget) {
  const drawn = new Set();

  // A node is spelt out once and only named after that, which also ends a cycle.
  function nodePiece(name, depth) {
    if (!Object.hasOwn(nodes, name)) return box(name, "no such node", "broken");
    if (drawn.has(name) || depth > DEEPEST) return box(name, `${nodes[name].routerType} node`, "reference");
    drawn.add(name);
    const { routerType, steps } = nodes[name];
    const pieces = steps.map((step) => {
      const target = step.nodeName ? nodePiece(step.nodeName, depth + 1) : callPiece(step, findTarget);
      return [labelOf(step, routerType), target];
    });
    const inner = routerType === "Sequence" ? inRow(pieces.map((each) => labelled(...each))) : inBranches(pieces);
    return frame(routerType, name, inner);
  }

  const whole = inRow([terminal("request"), nodePiece("root", 1), terminal("response")]);
  const [width, height] = [whole.width + 4, whole.above + whole.below + 4];
  const picture = svg("svg", { viewBox: `0 0 ${width} ${height}`, width, "aria-label": "Graph" }, whole.draw(2, whole.above + 2));
  picture.style.minWidth = `${Math.round(0.7 * width)}px`;
  return html("div", { class: "picture" }, picture);
}

function labelOf(step, routerType) {
  if (routerType === "Splitter") return `${step.weight ?? 0}%`;
  if (routerType === "Ensemble") return "";
  if (routerType === "Switch") return step.condition === "@this" ? "otherwise" : step.condition;
  return [step.condition && `if ${step.condition}`, step.data?.startsWith("$response") && step.data].filter(Boolean).join(", ");
}

function callPiece(step, findTarget) {
  const target = step.serviceName || step.serviceUrl.replace(/^https?:\/\//, "");
  const found = step.serviceName && findTarget(step.serviceName);
  const kind = step.serviceName ? (found?.format ?? "not found") : "URL";
  const trouble = found && stateOf(found) !== "ok" && (found.warning ? reasonOf(found) : STATES[found.state]);
  const notes = [trouble, step.name !== target && step.name, kind, found?.parent && `in ${found.parent}`, step.dependency === "Hard" && "hard"];
  const state = step.serviceName ? (found ? stateOf(found) : "broken") : "external";
  return box(target, notes.filter(Boolean).join(" · "), state, found && linkTo(found));
}

function box(title, note, state, href) {
  const [name, detail] = [shorten(title, 28), shorten(note, 30)];
  const width = Math.max(measure(name, SANS), measure(detail, MONO)) + 42;
  const draw = (x, y) =>
    svg(
      href ? "a" : "g",
      { class: `step ${state}`, href: href || null },
      svg("title", {}, `${title}\n${note}`),
      svg("rect", { x, y: y - 22, width, height: 44, rx: 8 }),
      svg("circle", { cx: x + 15, cy: y, r: 4 }),
      svg("text", { x: x + 28, y: y - 3 }, name),
      svg("text", { x: x + 28, y: y + 12, class: "note" }, detail),
    );
  return { width, above: 22, below: 22, draw };
}

function terminal(name) {
  const width = measure(name, MONO) + 20;
  const draw = (x, y) =>
    svg("g", { class: "terminal" }, svg("rect", { x, y: y - 12, width, height: 24, rx: 12 }), svg("text", { x: x + 10, y: y + 4 }, name));
  return { width, above: 12, below: 12, draw };
}

function labelled(label, piece, room = labelRoom(label)) {
  const draw = (x, y) => [
    track(x, y, x + room, y),
    label && svg("text", { x: x + 4, y: y - 6, class: "label" }, svg("title", {}, label), shorten(label, 36)),
    piece.draw(x + room, y),
  ];
  return { ...piece, width: room + piece.width, draw };
}

function inRow(pieces) {
  const draw = (x, y) =>
    pieces.map((piece, index) => {
      const parts = [index && [track(x - GAP, y, x, y), arrow(x - GAP / 2, y)], piece.draw(x, y)];
      x += piece.width + GAP;
      return parts;
    });
  const width = Math.max(sum(pieces.map((piece) => piece.width + GAP)) - GAP, 0);
  return { width, above: most(pieces.map((each) => each.above)), below: most(pieces.map((each) => each.below)), draw };
}

function inBranches(branches) {
  const room = most(branches.map(([label]) => labelRoom(label)));
  const pieces = branches.map(([label, piece]) => labelled(label, piece, room));
  const width = most(pieces.map((piece) => piece.width)) + 2 * BEND;
  const height = Math.max(sum(pieces.map((piece) => piece.above + piece.below + PADDING)) - PADDING, 0);
  const draw = (x, y) => {
    let top = y - height / 2;
    return pieces.map((piece) => {
      const level = top + piece.above;
      top = level + piece.below + PADDING;
      return [
        track(x, y, x + BEND, level),
        track(x + BEND + piece.width, level, x + width - BEND, level),
        track(x + width - BEND, level, x + width, y),
        piece.draw(x + BEND, level),
      ];
    });
  };
  return { width, above: height / 2, below: height / 2, draw };
}

function frame(routerType, name, inner) {
  const shown = shorten(name, 28);
  const width = Math.max(inner.width, measure(`${routerType} ${shown}`, SANS)) + 2 * PADDING;
  const [above, below] = [inner.above + PADDING + CAPTION, inner.below + PADDING];
  const draw = (x, y) => [
    svg(
      "g",
      { class: `frame ${routerType.toLowerCase()}` },
      svg("rect", { x, y: y - above, width, height: above + below, rx: 12 }),
      svg("text", { x: x + PADDING + 2, y: y - above + 19 }, svg("tspan", {}, routerType), ` ${shown}`),
    ),
    track(x, y, x + PADDING, y),
    track(x + PADDING + inner.width, y, x + width, y),
    inner.draw(x + PADDING, y),
  ];
  return { width, above, below, draw };
}

function track(x1, y1, x2, y2) {
  const middle = (x1 + x2) / 2;
  return svg("path", { class: "rail", d: `M${x1} ${y1}C${middle} ${y1} ${middle} ${y2} ${x2} ${y2}` });
}

function measure(text, font) {
  ruler.font = font;
  return Math.ceil(ruler.measureText(text).width);
}

const arrow = (x, y) => svg("path", { class: "rail", d: `M${x - 2} ${y - 4}l4 4l-4 4` });
const labelRoom = (label) => (label ? measure(shorten(label, 36), MONO) + 12 : 0);
const shorten = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const most = (numbers) => numbers.reduce((largest, number) => Math.max(largest, number), 0);
