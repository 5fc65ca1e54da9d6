import { createElement } from "./dom.js";
import { formatCount, formatPercent } from "./formatting.js";
import { renderItemLink } from "./navigation.js";

const DAY_MS = 86_400_000;
const PERSONA_COLOR_COUNT = 3;

export function getPersonaStyle(personaIndex) {
  return { "--accent": `var(--persona-${personaIndex % PERSONA_COLOR_COUNT})` };
}

/** Render a paragraph of inline links to `hits`. */
export function renderItemLinks(hits) {
  const links = hits.map((hit, index) => [index > 0 && " · ", renderItemLink(hit)]);
  return createElement("p.item-links", {}, links);
}

/** Render one track per persona. Span bounds are UTC timestamps, or else history positions. */
export function renderTimeline(personas) {
  const spans = personas.flatMap((persona) => persona.spans);
  const hasTimestamps = typeof spans[0].start === "string";
  const getStart = (span) => (hasTimestamps ? Date.parse(`${span.start}Z`) : span.start - 0.5);
  const getEnd = (span) => (hasTimestamps ? Date.parse(`${span.end}Z`) : span.end + 0.5);
  const axisStart = Math.min(...spans.map(getStart));
  const axisLength = Math.max(...spans.map(getEnd)) - axisStart || 1;
  const timeOptions = axisLength < 3 * DAY_MS ? { timeStyle: "short" } : {};
  const dateFormat = new Intl.DateTimeFormat("en", {
    dateStyle: "medium",
    timeZone: "UTC",
    ...timeOptions,
  });
  const formatPosition = (position, roundPosition) =>
    hasTimestamps ? dateFormat.format(position) : `event ${roundPosition(position)}`;
  const formatStart = (position) => formatPosition(position, Math.ceil);
  const formatEnd = (position) => formatPosition(position, Math.floor);
  const formatRange = (firstSpan, lastSpan) =>
    `${formatStart(getStart(firstSpan))} to ${formatEnd(getEnd(lastSpan))}`;

  const renderSpan = (span) =>
    createElement("span", {
      "--start-fraction": (getStart(span) - axisStart) / axisLength,
      "--width-fraction": (getEnd(span) - getStart(span)) / axisLength,
      title: formatRange(span, span),
    });
  const renderTrack = (persona, index) => {
    const rangeLabel = formatRange(persona.spans[0], persona.spans.at(-1));
    const eventCountLabel = formatCount(persona.events, "event");
    const summary = `${eventCountLabel} · weight ${formatPercent(persona.weight)}`;
    return createElement(
      "li",
      getPersonaStyle(index),
      createElement(
        "div",
        {},
        createElement("h3", {}, `Persona ${index + 1}`),
        createElement("small", {}, summary),
      ),
      createElement(
        "div",
        {},
        createElement(
          "div.track",
          { role: "img", "aria-label": rangeLabel },
          persona.spans.map(renderSpan),
        ),
        renderItemLinks(persona.top_items.slice(0, 3)),
      ),
    );
  };
  const tickLabels = [
    formatStart(axisStart),
    formatEnd(axisStart + axisLength / 2),
    formatEnd(axisStart + axisLength),
  ];
  const ticks = tickLabels.map((label) => createElement("small", {}, label));
  return createElement(
    "div.timeline",
    {},
    createElement("div.axis", {}, ticks),
    createElement("ol", {}, personas.map(renderTrack)),
  );
}
