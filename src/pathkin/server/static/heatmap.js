import { createElement } from "./dom.js";
import { formatNumber } from "./formatting.js";
import { getPersonaStyle, renderItemLinks } from "./timeline.js";

const MAX_LABELLED_PERSONAS = 5; // Above this count, the headers show only persona numbers.
const MAX_EXPLAINED_MATCHES = 3;

/** Render the persona cosine matrix of two users, and the shared items of the matched pairs. */
export function renderHeatmap(explanation, userId, otherUserId) {
  const { personas_a: rowPersonas, personas_b: columnPersonas, cosines } = explanation;
  const matches = explanation.matches.filter((match) => match.gave > 0);
  const isDense = Math.max(rowPersonas.length, columnPersonas.length) > MAX_LABELLED_PERSONAS;
  const renderHeader = (scope, prefix, persona, index) => {
    const topItemTitle = persona.top_items[0]?.title;
    return createElement(
      "th",
      { scope, title: topItemTitle, ...(scope === "row" && getPersonaStyle(index)) },
      createElement("h3", {}, isDense ? index + 1 : `${prefix} ${index + 1}`),
      !isDense && createElement("small", {}, topItemTitle),
    );
  };
  const renderCell = (cosine, row, column) => {
    const isMatched = matches.some((match) => match.a === row && match.b === column);
    const title = `Persona ${row + 1} and their ${column + 1}${isMatched ? ", matched" : ""}`;
    const attributes = { "--intensity": cosine, class: isMatched ? "matched" : null, title };
    return createElement("td", attributes, cosine.toFixed(2));
  };
  const renderRow = (persona, row) => {
    const cells = cosines[row].map((cosine, column) => renderCell(cosine, row, column));
    return createElement("tr", {}, renderHeader("row", "Persona", persona, row), cells);
  };
  const columnHeaders = columnPersonas.map((persona, column) =>
    renderHeader("col", "Their", persona, column),
  );
  const table = createElement(
    "table.heatmap",
    {
      class: isDense ? "dense" : null,
      "aria-label": `Personas of ${userId} by those of ${otherUserId}`,
    },
    createElement("thead", {}, createElement("tr", {}, createElement("td"), columnHeaders)),
    createElement("tbody", {}, rowPersonas.map(renderRow)),
  );
  const renderMatch = ({ a: row, b: column, gave: contribution, shared_items: sharedItems }) =>
    createElement(
      "li",
      getPersonaStyle(row),
      createElement(
        "h3",
        {},
        `Persona ${row + 1} and their ${column + 1}`,
        createElement("small", {}, ` gave ${formatNumber(contribution)}`),
      ),
      sharedItems.length
        ? renderItemLinks(sharedItems.slice(0, 3))
        : createElement("p.item-links", {}, "Alike in taste, with no item that both liked."),
    );
  const { score, total, decay } = explanation;
  const breakdown =
    decay < 1 ? `: ${formatNumber(total)} times ${formatNumber(decay)} for unmatched personas` : "";
  return [
    createElement("div.scrollable", { tabindex: isDense ? 0 : null }, table),
    createElement("ul.matches", {}, matches.slice(0, MAX_EXPLAINED_MATCHES).map(renderMatch)),
    createElement("p.hint", {}, `Score ${formatNumber(score)}${breakdown}.`),
  ];
}
