import {
  renderAsyncContent,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderHitList,
  renderNotFitted,
} from "./components.js";
import { createElement } from "./dom.js";
import { formatCount, formatNumber, formatPath } from "./formatting.js";
import { getMethods } from "./methods.js";
import { buildViewUrl } from "./navigation.js";
import { renderTree } from "./tree.js";

const LIST_HIT_COUNT = 8;
const TREE_HIT_COUNT = 18;

export async function renderItemView(context) {
  const item = await context.getJson("item", { item: context.parameters.get("id") ?? "" });
  const { id } = item;
  const methods = getMethods(context.modelInfo)
    .filter((method) => method.column !== null)
    .toSorted((a, b) => a.column - b.column);
  const pathMethod = methods.find((method) => method.has_paths);
  const fetchHits = (method) => {
    const k = method.has_paths ? TREE_HIT_COUNT : LIST_HIT_COUNT;
    const parameters = { method: method.name, k };
    return method.queries.includes("similar_items")
      ? context.getJson("similar", { item: id, ...parameters })
      : context.getJson("recommend", { history: id, ...parameters });
  };
  const renderResults = (method, renderHits) => {
    if (!method.available) return renderNotFitted(method.component);
    return renderAsyncContent(context, async () => {
      const hits = await fetchHits(method);
      if (hits.length) return renderHits(hits);
      return renderEmptyState(`No item ${method.relation} this one.`);
    });
  };
  const renderColumn = (method) =>
    renderCard(
      method,
      renderResults(method, (hits) => renderHitList(hits.slice(0, LIST_HIT_COUNT), describeHit)),
    );
  const treeCardOptions = {
    title: "Shortest-path tree",
    description:
      "Farther right is farther away. A line is as thick as the number of users who took it.",
    accent: pathMethod.accent,
  };
  const view = createElement(
    "div.stack",
    {},
    renderHeading(
      item.title,
      `Item ${id} · ${formatCount(item.score, "event")}`,
      createElement("a.button", { href: buildViewUrl("route", { from: id }) }, "Route from here"),
      createElement(
        "a.button",
        { href: buildViewUrl("history", { item: [...context.lastHistory, id] }) },
        "Add to history",
      ),
    ),
    createElement("div.columns", {}, methods.map(renderColumn)),
    renderCard(
      treeCardOptions,
      renderResults(pathMethod, (hits) => renderTree(item, hits)),
    ),
  );
  for (const eventType of ["pointerover", "focusin"])
    view.addEventListener(eventType, highlightItem);
  return view;
}

function describeHit(hit) {
  const title = "distance" in hit ? "Distance: lower is nearer" : "Score: higher is better";
  const scoreText = hit.filler ? "filler" : formatNumber(hit.distance ?? hit.score);
  const trailingContent = createElement("span.score", { title }, scoreText);
  if (!hit.steps) return { trailingContent };
  const subtitle = hit.filler ? "popular" : hit.steps.length > 0 && formatPath(hit.steps);
  return { subtitle, trailingContent };
}

/** Highlight every row of the event's target item, and the tree edges on the path to it. */
function highlightItem({ target, currentTarget: view }) {
  const id = target.closest("[data-item]")?.dataset.item;
  let path = [];
  for (const element of view.querySelectorAll("[data-item]")) {
    const isHighlighted = element.classList.toggle("highlighted", element.dataset.item === id);
    if (isHighlighted && element.dataset.path) path = JSON.parse(element.dataset.path);
  }
  for (const edge of view.querySelectorAll("[data-target]")) {
    edge.classList.toggle("highlighted", path.includes(edge.dataset.target));
  }
}
