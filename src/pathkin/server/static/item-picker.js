import { getJson } from "./api.js";
import { createElement } from "./dom.js";

const DEBOUNCE_MS = 70;
let pickerCount = 0;

/** Return the title matches for `text`, preceded by the item whose id is `text`, if any. */
async function searchItems(text, signal) {
  const isPossibleId = /^\S*\d\S*$/.test(text);
  const [idMatch, hits] = await Promise.all([
    isPossibleId && getJson("item", { item: text }, signal).catch(() => null),
    getJson("search", { q: text, k: 8 }, signal),
  ]);
  return idMatch ? [idMatch, ...hits.filter((hit) => hit.id !== idMatch.id)] : hits;
}

/** Render a combobox that searches items on input, and calls `onSelect` with the selected hit. */
export function renderItemPicker({ label, placeholder, value = "", onSelect }) {
  const listboxId = `picker-${++pickerCount}`;
  const listbox = createElement("ul", {
    id: listboxId,
    role: "listbox",
    "aria-label": `${label}: matches`,
  });
  const statusElement = createElement("p", { role: "status" });
  const popup = createElement(
    "div.popup",
    { hidden: "", onmousedown: (event) => event.preventDefault() },
    listbox,
    statusElement,
  );
  const input = createElement("input", {
    type: "text",
    role: "combobox",
    value,
    placeholder,
    maxlength: 2048,
    autocomplete: "off",
    spellcheck: "false",
    "data-focus": label,
    "aria-label": label,
    "aria-controls": listboxId,
    "aria-autocomplete": "list",
    "aria-expanded": "false",
    oninput: () => (pendingSearch = runSearch()),
    onfocus: () => input.select(),
    onblur: closePopup,
    onkeydown: handleKeyDown,
  });
  let hits = [];
  let activeIndex = 0;
  let pendingSearch = null;
  let abortController = new AbortController();

  function showResults(results, message = "") {
    // A late response with the same hits must not undo the arrow keys.
    const isUnchanged = `${results.map((hit) => hit.id)}` === `${hits.map((hit) => hit.id)}`;
    hits = results;
    const renderOption = (hit, index) =>
      createElement(
        "li",
        { id: `${listboxId}-${index}`, role: "option", onclick: () => selectHit(hit) },
        createElement("bdi", {}, hit.title),
        hit.title !== hit.id && createElement("small", {}, hit.id),
      );
    listbox.replaceChildren(...hits.map(renderOption));
    statusElement.textContent = message;
    popup.hidden = !hits.length && !message;
    input.setAttribute("aria-expanded", !popup.hidden);
    setActiveIndex(isUnchanged ? activeIndex : 0);
  }

  function setActiveIndex(newIndex) {
    activeIndex = newIndex;
    const options = [...listbox.children];
    options.forEach((option, index) => option.setAttribute("aria-selected", index === activeIndex));
    input.setAttribute("aria-activedescendant", options[activeIndex]?.id ?? "");
    options[activeIndex]?.scrollIntoView({ block: "nearest" });
  }

  function closePopup() {
    abortController.abort();
    showResults([]);
  }

  async function runSearch() {
    const text = input.value.trim();
    if (!text) return closePopup();
    abortController.abort();
    abortController = new AbortController();
    const { signal } = abortController;
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MS));
    try {
      const results = await searchItems(text, signal);
      const message = results.length ? "" : "No title matches. Try fewer words.";
      if (!signal.aborted) showResults(results, message);
    } catch (error) {
      if (!signal.aborted) showResults([], error.message);
    }
  }

  function selectHit(hit) {
    closePopup();
    input.value = value && hit.title;
    onSelect(hit);
  }

  async function handleKeyDown(event) {
    const indexOffset = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing) return;
    if (indexOffset) {
      event.preventDefault();
      if (hits.length) setActiveIndex((activeIndex + indexOffset + hits.length) % hits.length);
      else pendingSearch = runSearch();
    } else if (event.key === "Escape") {
      closePopup();
    } else if (event.key === "Enter") {
      await pendingSearch; // Otherwise `hits` may be the stale results of a prefix of the input.
      if (hits.length) selectHit(hits[activeIndex]);
    }
  }

  return createElement("div.picker", {}, input, popup);
}
