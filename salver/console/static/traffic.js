// A resource's revisions side by side: their shares and sources, and charts of their rate, errors, latency and pods.

import { chart } from "./chart.js";
import { card, html, muted, scroller, tableRow, withCode } from "./dom.js";
import { sharesOf } from "./resources.js";
import { COLOURS, bar, swatch } from "./shares.js";
import { duration, number, percent } from "./units.js";

const CHARTS = [
  { title: "Requests", key: "a second", measures: { rate: "requests a second" }, format: number, leastTop: 1 },
  { title: "Errors", key: "— 5xx  ┄ 4xx, refused", measures: { failed: "5xx", rejected: "4xx and refused" }, format: percent, leastTop: 0.01 },
  { title: "Latency", key: "— p50  ┄ p99", measures: { p50: "p50", p99: "p99" }, format: duration, leastTop: 0.001 },
  { title: "Replicas", key: "Ready pods", measures: { pods: "Ready pods" }, format: number, leastTop: 2, stepped: true },
];

// `activity` is null until the first sample, and `failure` says why the latest could not be taken.
export function trafficCard(entry, activity, failure) {
  const revisions = revisionsOf(entry, activity);
  const shared = revisions.filter((each) => each.percent != null);
  const notes = failure ? [failure] : (activity?.notes ?? []);
  return card(
    "Traffic",
    shared.length > 1 && bar(shared.map((each) => each.percent), 100),
    revisions.length && revisionTable(revisions, activity, failure),
    activity && charts(revisions, activity),
    notes.map((note) => html("p", { class: "chart-note" }, withCode(note))),
  );
}

// The sources of the predictor's revisions that get requests. Null if they are not known.
export function servingSources(entry, activity) {
  const serving = sharesOf(entry).filter((share) => share.percent);
  const known = serving.flatMap((share) => (activity && own(activity.sources, share.runsAs)) || []);
  return known.length ? [...new Set(known)] : null;
}

// Those that the status names, the stable one first so that it keeps its colour, and then any other that has had pods.
function revisionsOf(entry, activity) {
  const named = entry.url ? sharesOf(entry).map((share) => ({ ...share, role: roleOf(share, entry) })) : [];
  const seen = new Set([...Object.keys(activity?.sources ?? {}), ...(activity?.points ?? []).flatMap((point) => Object.keys(point.revisions))]);
  const others = [...seen].filter((name) => !named.some((share) => share.runsAs === name)).sort();
  const isGone = (name) => !own(activity.sources, name) && !own(activity.points.at(-1)?.revisions ?? {}, name);
  return [...named, ...others.map((name) => ({ runsAs: name, role: isGone(name) ? "gone" : "" }))];
}

function roleOf({ isStable, role, percent }, { traffic, warning }) {
  if (isStable) return traffic.length > 1 ? "stable" : "";
  const trouble = !percent && { Aborted: "aborted", RolledBack: "rolled back", CanaryNotReady: "not ready" }[warning?.reason];
  return role === "latest" && trouble ? `canary, ${trouble}` : "canary";
}

function revisionTable(revisions, activity, failure) {
  const latest = !failure && activity?.points.at(-1)?.revisions;
  const rows = revisions.map(({ runsAs, role, percent: share }, index) => {
    const now = latest ? measuresOf(latest, runsAs) : {};
    const sources = (activity && own(activity.sources, runsAs)) || [];
    const name = [html("div", {}, swatch(index), html("b", {}, runsAs), role && muted(role)), sources.map((source) => html("small", {}, source))];
    const figures = [number(now.pods), number(now.rate), percent(now.failed), duration(now.p50), duration(now.p99)];
    return tableRow("td", [name, share == null ? "–" : `${share}%`, ...figures]);
  });
  const head = tableRow("th", ["Revision", "Share", "Pods", "Req/s", "5xx", "p50", "p99"]);
  return scroller("Revisions", html("table", { class: "revisions" }, head, rows));
}

function charts(revisions, { points, longestStep, keptSeconds, isCounted }) {
  // The console and the browser may be on different machines, so only the samples' own times are used.
  const to = points.at(-1)?.time ?? 0;
  const minutes = Math.max(Math.ceil((to - (points[0]?.time ?? 0)) / 60), 1);
  const from = to - Math.min(60 * minutes, keptSeconds);
  const isIdle = points.some((point) => Object.values(point.revisions).some((each) => each.rate === 0));
  const absence = !isCounted ? "Not counted" : isIdle ? "No requests" : "No data yet";
  const drawn = CHARTS.map(({ measures, ...settings }) => {
    const lines = revisions.flatMap(({ runsAs, role }, index) =>
      Object.entries(measures).map(([measure, meaning], position) => ({
        label: `${runsAs}${role && ` (${role})`}, ${meaning}`,
        colour: index % COLOURS,
        dashed: position > 0,
        values: points.map((point) => [point.time, measuresOf(point.revisions, runsAs)[measure] ?? null]),
      })),
    );
    return chart({ ...settings, lines, from, to, longestStep, absence });
  });
  return html("div", { class: "charts" }, drawn);
}

// A sample lists every revision that has a pod.
const measuresOf = (revisions, name) => own(revisions, name) ?? { pods: 0 };
const own = (object, name) => (Object.hasOwn(object, name) ? object[name] : null);
