import { renderAsyncContent, renderCard, renderChips } from "./components.js";
import { createElement } from "./dom.js";
import { formatInteger } from "./formatting.js";
import { buildViewUrl } from "./navigation.js";

const VIEW_LINKS = [
  {
    viewName: "route",
    title: "Follow a route",
    description: "The shortest way between two items, and how many people took each step.",
  },
  {
    viewName: "history",
    title: "Build a history",
    description: "Add items one by one, and watch recommendations and reasons change.",
  },
  {
    viewName: "user",
    title: "Meet a user",
    description: "Their tastes over time, the people most like them, and what they share.",
  },
];
const COUNT_LABELS = { events: "events", users: "users", items: "items", edges: "distinct steps" };

export function renderHomeView(context) {
  const { modelInfo } = context;
  const counts = Object.entries(COUNT_LABELS)
    .filter(([key]) => key in modelInfo)
    .map(([key, label]) =>
      createElement(
        "div",
        {},
        createElement("dt", {}, label),
        createElement("dd", {}, formatInteger(modelInfo[key])),
      ),
    );
  const loadPopularItems = async () => {
    const hits = await context.getJson("popular", { k: 14 });
    return renderChips(hits.map(({ id, title }) => [buildViewUrl("item", { id }), title]));
  };
  const renderViewLink = ({ viewName, title, description }) =>
    createElement(
      "a.card",
      { href: buildViewUrl(viewName) },
      createElement("h2", {}, title),
      createElement("p", {}, description),
    );
  return [
    createElement(
      "div.hero",
      {},
      createElement("h1", { tabindex: -1 }, "What comes next, and who is alike"),
      createElement(
        "p",
        {},
        "Search for an item, or pick one below, to see what follows it and why.",
      ),
      createElement("dl", {}, counts),
    ),
    renderCard(
      { title: "Start with a popular item" },
      renderAsyncContent(context, loadPopularItems, 2),
    ),
    createElement("div.columns.view-links", {}, VIEW_LINKS.map(renderViewLink)),
  ];
}
