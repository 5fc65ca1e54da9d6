// Elements are created with DOM calls, never parsed from HTML, so titles and ids are always text.

function populateElement(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...flattenChildren(children));
  return element;
}

/** Flatten nested arrays of children, and drop null, undefined and false. */
export function flattenChildren(children) {
  return [children].flat(Infinity).filter((child) => child != null && child !== false);
}

/** Create an element from "tag.class.class". Attributes may include `onevent` and `--property`. */
export function createElement(selector, attributes = {}, ...children) {
  const [tag, ...classNames] = selector.split(".");
  const element = populateElement(document.createElement(tag), attributes, children);
  element.classList.add(...classNames);
  return element;
}

export function createSvgElement(tag, attributes = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  return populateElement(element, attributes, children);
}
