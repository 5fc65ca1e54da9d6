export const formatInteger = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) =>
  `${formatInteger(count)} ${noun}${count === 1 ? "" : "s"}`;
export const formatPercent = (fraction) => `${Math.round(100 * fraction)}%`;

export function formatNumber(value) {
  const magnitude = Math.abs(value);
  if (magnitude >= 100) return formatInteger(Math.round(value));
  if (magnitude === 0 || magnitude >= 0.01) return value.toFixed(magnitude < 1 ? 3 : 2);
  return value.toPrecision(2);
}

/** Format the reason that `hit` was recommended. */
export function formatReason(hit) {
  if (hit.filler) return `${hit.reason}, to fill the list`;
  return `${hit.reason}${hit.steps.length ? ` · ${formatPath(hit.steps)}` : ""}`;
}

/** Summarize a path by its user count if it has one step, and otherwise by its last source. */
export function formatPath(steps) {
  if (steps.length === 1) return `${formatCount(steps[0].users, "user")} took this step`;
  return `via ${steps.at(-1).source_title}`;
}
