// Components shared by the views: cards, asynchronously loaded content and hit lists.
import { createElement, flattenChildren } from "./dom.js";
import { renderItemLink } from "./navigation.js";

export const renderEmptyState = (...children) => createElement("p.status-message", {}, children);

export function renderNotFitted(componentName) {
  return renderEmptyState(
    `This model was fitted without “${componentName}”. Add it to --parts and fit again.`,
  );
}

export function renderError(error, onRetry) {
  const isPermanent = error.status === 404 || error.status === 422;
  return createElement(
    "div.status-message.error",
    { role: "alert" },
    createElement("p", {}, error.message),
    !isPermanent && createElement("button", { onclick: onRetry }, "Try again"),
  );
}

export function renderSkeleton(rowCount) {
  const rows = Array.from({ length: rowCount }, () => createElement("span"));
  return createElement("div.skeleton", { role: "status", "aria-label": "Loading" }, rows);
}

/** Render a skeleton, and replace it with the result or the error of `loadContent`. */
export function renderAsyncContent(context, loadContent, skeletonRowCount = 6) {
  const container = createElement("div");
  async function updateContainer() {
    container.replaceChildren(renderSkeleton(skeletonRowCount));
    try {
      container.replaceChildren(...flattenChildren(await loadContent()));
    } catch (error) {
      const onRetry = error.status === 401 ? context.refreshView : updateContainer;
      container.replaceChildren(renderError(error, onRetry));
    }
  }
  context.pendingLoads.push(updateContainer());
  return container;
}

export function renderCard({ title, description, accent, actions }, ...body) {
  const titleBlock = createElement(
    "div",
    {},
    createElement("h2", {}, title),
    description && createElement("p", {}, description),
  );
  const header = createElement("div.card-header", {}, titleBlock, actions);
  return createElement(
    "section.card",
    { "aria-label": title, "data-accent": accent },
    header,
    body,
  );
}

export function renderHeading(title, description, ...actions) {
  const heading = createElement("h1", { tabindex: -1 }, createElement("bdi", {}, title));
  const titleBlock = createElement("div", {}, heading, createElement("p", {}, description));
  return createElement("div.heading", {}, titleBlock, createElement("div.actions", {}, actions));
}

/** Render a ranked list. `describeHit` may return a row's `subtitle` and `trailingContent`. */
export function renderHitList(hits, describeHit) {
  const renderRow = (hit) => {
    const { subtitle, trailingContent } = describeHit(hit);
    const subtitleElement = subtitle && createElement("small", { title: subtitle }, subtitle);
    const textBlock = createElement("div.hit-text", {}, renderItemLink(hit), subtitleElement);
    return createElement("li", { "data-item": hit.id }, textBlock, trailingContent);
  };
  return createElement("ol.hits", {}, hits.map(renderRow));
}

/** Render a row of chips. Each element of `links` is an [href, text] pair. */
export function renderChips(links) {
  const renderChip = ([href, text]) =>
    createElement("li", {}, createElement("a.chip", { href }, createElement("bdi", {}, text)));
  return createElement("ul.chips", {}, links.map(renderChip));
}
