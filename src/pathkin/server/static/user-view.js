import {
  renderAsyncContent,
  renderCard,
  renderChips,
  renderEmptyState,
  renderHeading,
  renderHitList,
  renderNotFitted,
} from "./components.js";
import { createElement } from "./dom.js";
import { formatNumber, formatReason } from "./formatting.js";
import { renderHeatmap } from "./heatmap.js";
import { getRecommendMethods } from "./methods.js";
import { buildViewUrl, navigateToView } from "./navigation.js";
import { renderTimeline } from "./timeline.js";

export function renderUserView(context) {
  const userId = context.parameters.get("id");
  if (!userId) {
    const exampleLinks = context.modelInfo.example_users.map((id) => [
      buildViewUrl("user", { id }),
      `User ${id}`,
    ]);
    return createElement(
      "div.stack.narrow",
      {},
      renderHeading(
        "Users",
        "One person's tastes over time, and who shares them.",
        renderUserForm(),
      ),
      exampleLinks.length > 0
        ? renderCard({ title: "Some busy users" }, renderChips(exampleLinks))
        : createElement("p.hint", {}, "Enter a user id. Examples are listed only for PATHKIN_TOKEN."),
    );
  }
  const description =
    "A persona is one side of a user: the periods in which their taste was alike.";
  return [
    renderHeading(`User ${userId}`, description, renderUserForm()),
    renderAsyncContent(context, () => loadUserDetails(context, userId), 8),
  ];
}

function renderUserForm() {
  const input = createElement("input", {
    "aria-label": "User id",
    placeholder: "User id",
    required: "",
  });
  const handleSubmit = (event) => {
    event.preventDefault();
    navigateToView("user", { id: input.value.trim() });
  };
  return createElement(
    "form.inline",
    { onsubmit: handleSubmit },
    input,
    createElement("button", {}, "Show"),
  );
}

async function loadUserDetails(context, userId) {
  const [method] = getRecommendMethods(context.modelInfo);
  const hits = await context.getJson("recommend", { user: userId, method: method.name, k: 9 });
  const describeHit = (hit) => ({ subtitle: formatReason(hit) });
  const recommendationsCard = renderCard(
    { title: "What comes next", description: method.description, accent: method.accent },
    hits.length
      ? createElement("div.multi-column", {}, renderHitList(hits, describeHit))
      : renderEmptyState("This user has seen every item."),
  );
  const renderPersonasCard = (body) => renderCard({ title: "Personas" }, body);
  if (!context.modelInfo.parts.includes("personas")) {
    return createElement(
      "div.stack",
      {},
      renderPersonasCard(renderNotFitted("personas")),
      recommendationsCard,
    );
  }
  const loadTimeline = async () =>
    renderTimeline(await context.getJson("personas", { user: userId }));
  return createElement(
    "div.stack",
    {},
    renderPersonasCard(renderAsyncContent(context, loadTimeline, 3)),
    renderAsyncContent(context, () => loadSimilarUsers(context, userId)),
    recommendationsCard,
  );
}

async function loadSimilarUsers(context, userId) {
  const hits = await context.getJson("kin", { user: userId, k: 10 });
  const renderListCard = (body) =>
    renderCard({ title: "Similar users", description: "Pick one to see why" }, body);
  if (!hits.length)
    return renderListCard(renderEmptyState("No other user has anything in common with this one."));
  const otherUserId = context.parameters.get("other") ?? hits[0].id;
  const renderRow = (hit) =>
    createElement(
      "li",
      {},
      createElement(
        "a",
        {
          href: buildViewUrl("user", { id: userId, other: hit.id }),
          "aria-current": hit.id === otherUserId,
          "data-focus": `similar-user-${hit.id}`,
        },
        createElement("bdi", {}, `User ${hit.id}`),
        createElement("span.meter", { "--fraction": hit.score }),
        createElement("span.score", {}, formatNumber(hit.score)),
      ),
    );
  const loadHeatmap = async () => {
    const explanation = await context.getJson("explain", { user: userId, other: otherUserId });
    return renderHeatmap(explanation, userId, otherUserId);
  };
  const heatmapCardOptions = {
    title: `Beside user ${otherUserId}`,
    description: "The cosine of each pair of personas. Outlined pairs make up the score.",
    actions: createElement(
      "a.button",
      { href: buildViewUrl("user", { id: otherUserId }) },
      "Go to this user",
    ),
  };
  return createElement(
    "div.split",
    {},
    renderListCard(createElement("ol.similar-users", {}, hits.map(renderRow))),
    renderCard(heatmapCardOptions, renderAsyncContent(context, loadHeatmap)),
  );
}
