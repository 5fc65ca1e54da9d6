// The entry point: render the view that the URL fragment selects.
import { getJson, hasToken, postJson } from "./api.js";
import { renderError, renderHeading, renderSkeleton } from "./components.js";
import { createElement, flattenChildren } from "./dom.js";
import { renderHistoryView } from "./history-view.js";
import { renderHomeView } from "./home-view.js";
import { renderItemPicker } from "./item-picker.js";
import { renderItemView } from "./item-view.js";
import { buildViewUrl, navigateToView, parseLocation } from "./navigation.js";
import { renderRouteView } from "./route-view.js";
import { renderTokenForm } from "./token-form.js";
import { renderUserView } from "./user-view.js";

const RENDERER_BY_VIEW = new Map([
  ["item", renderItemView],
  ["route", renderRouteView],
  ["history", renderHistoryView],
  ["user", renderUserView],
]);
const TAB_LABELS = { item: "Items", route: "Route", history: "History", user: "Users" };
// The previous view stays visible for this long, so that a fast response causes no flicker.
const SKELETON_DELAY_MS = 250;
const mainElement = document.querySelector("main");
const lastParametersByView = new Map(); // Each tab links to the last parameters of its view.
let abortController = new AbortController();
let renderedViewKey = null;

function renderTabs(currentViewName) {
  const renderTab = ([viewName, label]) => {
    const lastParameters = lastParametersByView.get(viewName);
    const href =
      viewName === "item" && !lastParameters
        ? buildViewUrl("")
        : buildViewUrl(viewName, lastParameters);
    return createElement(
      "a",
      { href, "aria-current": viewName === currentViewName ? "page" : null },
      label,
    );
  };
  document.querySelector("nav").replaceChildren(...Object.entries(TAB_LABELS).map(renderTab));
}

/** Create the context that is passed to a view. `signal` aborts its requests on navigation. */
function createViewContext(parameters, modelInfo, signal) {
  const fetchItem = (id) =>
    getJson("item", { item: id }, signal).catch((error) => {
      if (error.status !== 404) throw error;
      return { id, title: id, isUnknown: true };
    });
  return {
    parameters,
    modelInfo,
    pendingLoads: [],
    lastHistory: lastParametersByView.get("history")?.item ?? [],
    refreshView: renderCurrentView,
    getJson: (route, query) => getJson(route, query, signal),
    postJson: (route, body) => postJson(route, body, signal),
    fetchItem,
  };
}

async function renderCurrentView() {
  abortController.abort();
  abortController = new AbortController();
  const { signal } = abortController;
  const { viewName, parameters } = parseLocation();
  const viewKey = `${viewName} ${parameters.get("id")}`;
  const focusKey = document.activeElement?.dataset.focus;
  const parameterEntries = [...parameters.keys()].map((name) => [name, parameters.getAll(name)]);
  lastParametersByView.set(viewName, Object.fromEntries(parameterEntries));
  renderTabs(viewName);

  let content = renderSkeleton(8);
  let mountedContent = null;
  const mountContent = () => {
    if (signal.aborted || mountedContent === content) return;
    mountedContent = content;
    mainElement.replaceChildren(...flattenChildren(content));
  };
  let hasDelayElapsed = false;
  const timeoutId = setTimeout(() => {
    hasDelayElapsed = true;
    mountContent();
  }, SKELETON_DELAY_MS);
  try {
    const context = createViewContext(parameters, await getJson("info", {}, signal), signal);
    content = await (RENDERER_BY_VIEW.get(viewName) ?? renderHomeView)(context);
    if (hasDelayElapsed) mountContent();
    // Nested components append to `pendingLoads` during this loop.
    for (const pendingLoad of context.pendingLoads) await pendingLoad;
  } catch (error) {
    const title = error.status === 404 ? "Not found" : "Request failed";
    content =
      error.status === 401 || (error.status === 403 && hasToken())
        ? renderTokenForm(renderCurrentView)
        : [renderHeading(title), renderError(error, renderCurrentView)];
  }
  clearTimeout(timeoutId);
  mountContent();
  if (!signal.aborted) finishNavigation(viewKey, focusKey);
}

/** Set the document title, and focus the element with `focusKey` or else the view's heading. */
function finishNavigation(viewKey, focusKey) {
  const heading = mainElement.querySelector("h1");
  document.title = `${heading.textContent} · Pathkin`;
  const isInitialRender = renderedViewKey === null;
  if (renderedViewKey !== viewKey) scrollTo(0, 0);
  renderedViewKey = viewKey;
  // Keep the focus if the user is already in the new view, or is typing.
  const { activeElement } = document;
  if (
    mainElement.contains(activeElement) ||
    (activeElement.matches("input") && activeElement.value)
  )
    return;
  const matchingElement = [...mainElement.querySelectorAll("[data-focus]")].find(
    (element) => element.dataset.focus === focusKey,
  );
  const focusTarget =
    mainElement.querySelector("[type=password]") ??
    matchingElement ??
    (isInitialRender ? null : heading);
  focusTarget?.focus({ preventScroll: true });
}

const searchPicker = renderItemPicker({
  label: "Search",
  placeholder: "Search titles…",
  onSelect: ({ id }) => navigateToView("item", { id }),
});
searchPicker.append(createElement("kbd", { "aria-hidden": true }, "/"));
document.querySelector("#search").append(searchPicker);
addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  searchPicker.querySelector("input").focus();
});
addEventListener("hashchange", renderCurrentView);
renderCurrentView();
