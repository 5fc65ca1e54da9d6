import {
  renderAsyncContent,
  renderCard,
  renderChips,
  renderEmptyState,
  renderHeading,
  renderNotFitted,
} from "./components.js";
import { createElement } from "./dom.js";
import { formatCount, formatNumber } from "./formatting.js";
import { renderItemPicker } from "./item-picker.js";
import { buildViewUrl, navigateToView, renderItemLink } from "./navigation.js";
import { computeEdgeWidth } from "./tree.js";

export async function renderRouteView(context) {
  const endpointIds = { from: context.parameters.get("from"), to: context.parameters.get("to") };
  const [source, target] = await Promise.all(
    Object.values(endpointIds).map((id) => id && context.fetchItem(id)),
  );
  const renderEndpointPicker = (parameterName, label, item) =>
    renderItemPicker({
      label,
      placeholder: `${label}…`,
      value: item?.title,
      onSelect: ({ id }) => navigateToView("route", { ...endpointIds, [parameterName]: id }),
    });
  const reversedUrl = buildViewUrl("route", { from: endpointIds.to, to: endpointIds.from });
  const swapButton = createElement(
    "a.button",
    { href: reversedUrl, "aria-label": "Swap the ends", "data-focus": "swap" },
    "⇄",
  );

  async function loadSuggestions() {
    const missingParameter = source ? "to" : "from";
    const hits = await context.getJson("popular", { k: 12 });
    const links = hits
      .filter(({ id }) => id !== endpointIds.from && id !== endpointIds.to)
      .map(({ id, title }) => [
        buildViewUrl("route", { ...endpointIds, [missingParameter]: id }),
        title,
      ]);
    const hint = `Search above for where to ${source ? "arrive" : "start"}, or take one of these.`;
    return [createElement("p.hint", {}, hint), renderChips(links)];
  }

  async function loadRoute() {
    if (!context.modelInfo.parts.includes("paths")) return renderNotFitted("paths");
    if (!source || !target) return loadSuggestions();
    if (source.id === target.id)
      return renderEmptyState("From and To are the same item. Change one of them.");
    const steps = await context.getJson("route", endpointIds);
    return steps.length
      ? renderSteps(steps)
      : renderEmptyState("There is no path in this direction. Try swapping From and To.");
  }

  return createElement(
    "div.stack.narrow",
    {},
    renderHeading(
      "Route",
      "The shortest way from one item to another, along steps that people took.",
    ),
    createElement(
      "div.endpoints",
      {},
      renderEndpointPicker("from", "From", source),
      swapButton,
      renderEndpointPicker("to", "To", target),
    ),
    renderCard(
      { title: "Step by step" },
      renderAsyncContent(context, loadRoute, 4),
    ),
  );
}

function renderSteps(steps) {
  const maxUserCount = Math.max(...steps.map((step) => step.users));
  const distance = steps.reduce((sum, step) => sum + step.length, 0);
  const renderNode = (id, title) =>
    createElement("div.route-node", {}, renderItemLink({ id, title }));
  const renderStep = ({ users: userCount, length, target, target_title: targetTitle }) =>
    createElement(
      "li",
      {},
      createElement(
        "div.route-edge",
        { "--width": `${computeEdgeWidth(userCount, maxUserCount)}px` },
        `${formatCount(userCount, "user")} · length ${formatNumber(length)}`,
        userCount === 1 && createElement("span.badge", {}, "rests on one user"),
      ),
      renderNode(target, targetTitle),
    );
  const sourceRow = createElement("li", {}, renderNode(steps[0].source, steps[0].source_title));
  return [
    createElement("ol.route", {}, sourceRow, steps.map(renderStep)),
    createElement(
      "p.hint",
      {},
      `${formatCount(steps.length, "step")}, at a distance of ${formatNumber(distance)}.`,
    ),
  ];
}
