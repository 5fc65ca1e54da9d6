import {
  renderAsyncContent,
  renderCard,
  renderEmptyState,
  renderHeading,
  renderHitList,
} from "./components.js";
import { createElement } from "./dom.js";
import { formatReason } from "./formatting.js";
import { renderItemPicker } from "./item-picker.js";
import { getRecommendMethods } from "./methods.js";
import { buildViewUrl, navigateToView } from "./navigation.js";

let lastRankById = new Map(); // The ranks in the last rendered list, for the rank change badges.

export function renderHistoryView(context) {
  const itemIds = context.parameters.getAll("item");
  const methods = getRecommendMethods(context.modelInfo);
  const requestedName = context.parameters.get("method");
  const method = methods.find(({ name }) => name === requestedName) ?? methods[0];
  const requestedMethod = method.name === requestedName ? requestedName : undefined;
  const buildHistoryUrl = (newItemIds) =>
    buildViewUrl("history", { item: newItemIds, method: requestedMethod });
  const renderEditButton = (symbol, label, focusKey, newItemIds) =>
    createElement(
      "a.button.round",
      { href: buildHistoryUrl(newItemIds), "aria-label": label, "data-focus": focusKey },
      symbol,
    );

  async function loadHistory() {
    if (!itemIds.length)
      return renderEmptyState("Nothing yet. Search above, or press + on a recommendation.");
    const hits = await Promise.all(
      itemIds.map(async (id, index) => ({ ...(await context.fetchItem(id)), index })),
    );
    return renderHitList(hits, ({ title, isUnknown, index }) => ({
      subtitle: isUnknown && "not in this model, so it is skipped",
      trailingContent: renderEditButton(
        "×",
        `Remove ${title}`,
        `remove-${index}`,
        itemIds.toSpliced(index, 1),
      ),
    }));
  }

  async function loadRecommendations() {
    const body = { history: itemIds, method: method.name, k: 10 };
    const hits = await context.postJson("recommend", body);
    const previousRankById = itemIds.length ? lastRankById : new Map();
    lastRankById = new Map(hits.map((hit, rank) => [hit.id, rank]));
    if (!hits.length) return renderEmptyState("This history holds every item, so none is left.");
    return renderHitList(hits, (hit) => {
      const previousRank = previousRankById.get(hit.id);
      const rank = lastRankById.get(hit.id);
      const rankChange =
        previousRankById.size > 0 &&
        (previousRank === undefined ? "new" : previousRank > rank && `↑ ${previousRank - rank}`);
      const addButton = renderEditButton("+", `Add ${hit.title}`, `add-${rank}`, [
        ...itemIds,
        hit.id,
      ]);
      return {
        subtitle: formatReason(hit),
        trailingContent: [rankChange && createElement("span.badge", {}, rankChange), addButton],
      };
    });
  }

  const renderMethodTab = ({ name, title }) =>
    createElement(
      "a",
      {
        href: buildViewUrl("history", { item: itemIds, method: name }),
        "aria-current": name === method.name,
        "data-focus": name,
      },
      title,
    );
  const itemPicker = renderItemPicker({
    label: "Add an item",
    placeholder: "Add an item…",
    onSelect: ({ id }) =>
      navigateToView("history", { item: [...itemIds, id], method: requestedMethod }),
  });
  const clearButton =
    itemIds.length > 0 && createElement("a.button", { href: buildHistoryUrl([]) }, "Clear");
  const methodTabs = createElement(
    "div.segmented-control",
    { role: "group", "aria-label": "Method" },
    methods.map(renderMethodTab),
  );
  return [
    renderHeading(
      "Build a history",
      "Be a visitor. Each item you add changes what comes next, and why.",
    ),
    createElement(
      "div.split",
      {},
      renderCard(
        { title: "History", description: "Oldest first", actions: clearButton },
        itemPicker,
        renderAsyncContent(context, loadHistory, 2),
      ),
      renderCard(
        {
          title: "What comes next",
          description: method.description,
          accent: method.accent,
          actions: methodTabs,
        },
        renderAsyncContent(context, loadRecommendations, 10),
      ),
    ),
  ];
}
