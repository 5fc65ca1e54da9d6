import { hasToken, setToken } from "./api.js";
import { renderCard, renderHeading } from "./components.js";
import { createElement } from "./dom.js";

/** Render a form that stores the server's token, and then calls `onTokenStored`. */
export function renderTokenForm(onTokenStored) {
  const input = createElement("input", {
    type: "password",
    autocomplete: "current-password",
    required: "",
    pattern: "\\s*[!-~]+\\s*",
    placeholder: "Token",
    "aria-label": "Token",
    "data-focus": "token",
  });
  const handleSubmit = (event) => {
    event.preventDefault();
    setToken(input.value.trim());
    onTokenStored();
  };
  return createElement(
    "div.stack.narrow",
    {},
    renderHeading("This server needs a token", "Enter its PATHKIN_READ_TOKEN or PATHKIN_TOKEN."),
    renderCard(
      { title: "Sign in", description: "The token stays in this tab, and is never part of a URL." },
      createElement(
        "form.inline",
        { onsubmit: handleSubmit },
        input,
        createElement("button", {}, "Continue"),
      ),
      hasToken() && createElement("p.hint.error", { role: "alert" }, "The token was rejected."),
    ),
  );
}
