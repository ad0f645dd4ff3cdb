// Follows the server's overview and the address bar, and keeps the page in step with both.

import { Detail } from "./detail.js";
import { html, replace, update, withCode } from "./dom.js";
import { connectButtons, pressingFirst, stateButtons } from "./filter.js";
import { List } from "./list.js";
import { idOf, stateOf } from "./resources.js";
import { followOverview } from "./updates.js";

const STOPPED =
  "The console has stopped, so what is shown is out of date. " +
  `Run \`salver console --port ${location.port || 80}\`, and this page then follows.`;

const part = (id) => document.getElementById(id);
const list = new List(part("list"), part("filter"), draw);

let overview = null;
let isConnected = false;
let detail = null;
// What the bare address shows. It is chosen once, so that it stays put and Back returns to it.
let opening = null;

function draw() {
  const isCurrent = isConnected && overview.current;
  const [state, label] = isCurrent ? ["ok", "Live"] : isConnected ? ["waiting", "Not current"] : ["broken", "Disconnected"];
  part("connection").className = state;
  update(part("connection"), html("i", { class: "dot" }), label);
  update(part("notices"), (isConnected ? overview.notices : [STOPPED]).map((notice) => html("p", {}, withCode(notice))));
  document.body.classList.toggle("stale", !isCurrent);
  if (!overview) return;

  const { entries, namespace, server } = overview;
  const byId = new Map(entries.map((entry) => [idOf(entry), entry]));
  if (!byId.has(opening)) {
    const first = pressingFirst(entries).find((entry) => ["broken", "warning"].includes(stateOf(entry))) ?? entries[0];
    opening = first && idOf(first);
  }
  const id = location.hash.slice(1) || opening;
  update(part("scope"), html("b", {}, namespace ?? "All namespaces"), html("span", {}, server));
  update(part("totals"), stateButtons(entries, part("filter").value));
  list.draw(entries, id, namespace === null);
  drawDetail(byId, id, isCurrent);
}

function drawDetail(byId, id, isCurrent) {
  const entry = byId.get(id);
  if (detail && (!entry || detail.id !== id)) {
    detail.close();
    detail = null;
  }
  document.title = entry ? `${entry.name} · Salver` : "Salver";
  if (entry) {
    detail ??= new Detail(part("detail"), entry);
    return detail.update(entry, byId, isCurrent);
  }
  const hadFocus = part("detail").contains(document.activeElement);
  const [title, hint] = absence(byId, isCurrent);
  replace(part("detail"), html("div", { class: "empty" }, html("h1", {}, title), html("p", {}, hint)));
  if (hadFocus) part("detail").focus({ preventScroll: true });
}

function absence(byId, isCurrent) {
  if (!isCurrent) return ["There is nothing to show", "The notice above says why."];
  if (byId.size) return ["It is not here", "It may have been deleted. Choose another from the list."];
  return ["Nothing is served here yet", "Apply an InferenceService, and it appears at once."];
}

function goToDetail() {
  part("detail").scrollTop = 0;
  part("detail").focus({ preventScroll: true });
  // On a narrow screen it lies under the list.
  part("detail").scrollIntoView({ block: "start" });
}

followOverview(
  (latest) => {
    [overview, isConnected] = [latest, true];
    draw();
  },
  () => {
    isConnected = false;
    draw();
  },
);
connectButtons(part("totals"), part("filter"));
addEventListener("hashchange", () => {
  if (!overview) return;
  draw();
  goToDetail();
});
part("list").addEventListener("click", ({ target }) => target.closest("a")?.hash === location.hash && goToDetail());
// The address's fragment names the resource, so this link must not change it.
part("skip").addEventListener("click", (event) => {
  event.preventDefault();
  goToDetail();
});
