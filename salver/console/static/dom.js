// The only way in which the page makes elements. A string always becomes a text node, never markup.

export function html(tag, attributes = {}, ...children) {
  return fill(document.createElement(tag), attributes, children);
}

export function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// For children that have listeners, or hold what the user has typed.
export function replace(element, ...children) {
  element.replaceChildren();
  fill(element, {}, children);
}

// Changes only what differs, so that scrolling, selections and focus survive a live update.
export function update(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement;
  const key = focused && keyOf(focused);
  patchChildren(element, fill(document.createDocumentFragment(), {}, children));
  if (!focused || (focused.isConnected && keyOf(focused) === key)) return;
  const same = [...element.querySelectorAll("[href], [data-key]")].find((each) => keyOf(each) === key);
  (same ?? element.closest("[tabindex]"))?.focus({ preventScroll: true });
}

export function card(title, ...children) {
  return html("section", { class: "card" }, html("h2", {}, title), children);
}

// For what may be wider than a narrow screen.
export function scroller(label, ...children) {
  return html("div", { class: "scroller", role: "group", "aria-label": label }, children);
}

// Salver's messages put commands between backticks.
export const withCode = (text) => text.split("`").map((piece, index) => (index % 2 ? html("code", {}, piece) : piece));
export const muted = (...text) => html("span", { class: "muted" }, text);
export const tableRow = (tag, cells) => html("tr", {}, cells.map((cell) => html(tag, {}, cell)));

const keyOf = (element) => element.getAttribute("data-key") ?? element.getAttribute("href");

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value != null && value !== false) setAttribute(element, name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child) element.append(child);
  }
  return element;
}

function setAttribute(element, name, value) {
  // The Content-Security-Policy allows a style that is set as a property, and not as an attribute.
  if (name === "style") element.style.cssText = value;
  else element.setAttribute(name, value);
}

function patchChildren(live, wanted) {
  const [have, want] = [[...live.childNodes], [...wanted.childNodes]];
  want.forEach((node, index) => (have[index] ? patch(have[index], node) : live.append(node)));
  have.slice(want.length).forEach((node) => node.remove());
}

function patch(live, wanted) {
  if (live.nodeName !== wanted.nodeName) return live.replaceWith(wanted);
  if (live.nodeType === Node.TEXT_NODE) {
    if (live.data !== wanted.data) live.data = wanted.data;
    return;
  }
  for (const name of live.getAttributeNames()) {
    if (!wanted.hasAttribute(name)) live.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (live.getAttribute(name) !== value) setAttribute(live, name, value);
  }
  patchChildren(live, wanted);
}
