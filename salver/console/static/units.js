// Figures as people read them. One that is not known is a dash.

const known = (format) => (value) => (value == null ? "–" : format(value));
const short = (value) => String(value >= 100 ? Math.round(value) : Number(value.toPrecision(value >= 10 ? 3 : 2)));

export const number = known(short);
export const percent = known((fraction) => `${short(100 * fraction)}%`);
export const duration = known((seconds) => (seconds > 0 && seconds < 1 ? `${short(1000 * seconds)} ms` : `${short(seconds)} s`));

export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${Number((count / 1024 ** power).toFixed(1))} ${units[power]}`;
}
