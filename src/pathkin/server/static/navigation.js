// The URL fragment holds all the state of a view, so URLs are shareable and the Back button works.
import { createElement } from "./dom.js";

export function toQueryString(parameters) {
  const entries = Object.entries(parameters).flatMap(([name, values]) =>
    [values ?? []].flat().map((value) => [name, value]),
  );
  return new URLSearchParams(entries).toString();
}

export function buildViewUrl(viewName, parameters = {}) {
  const queryString = toQueryString(parameters);
  return `#/${viewName}${queryString && "?"}${queryString}`;
}

export function navigateToView(viewName, parameters) {
  location.hash = buildViewUrl(viewName, parameters);
}

export function parseLocation() {
  const [, viewName = "", queryString = ""] = location.hash.match(/^#\/([^?]*)\??(.*)$/) ?? [];
  return { viewName, parameters: new URLSearchParams(queryString) };
}

export function renderItemLink({ id, title }) {
  return createElement(
    "a.title",
    { href: buildViewUrl("item", { id }), title },
    createElement("bdi", {}, title),
  );
}
