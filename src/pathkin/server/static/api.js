import { toQueryString } from "./navigation.js";

const TOKEN_STORAGE_KEY = "pathkin-token"; // The token is in sessionStorage, never in a URL.

export const hasToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY) !== null;
export const setToken = (token) => sessionStorage.setItem(TOKEN_STORAGE_KEY, token);

async function fetchJson(url, options) {
  const headers = { ...options.headers };
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN_STORAGE_KEY)}`;
  let response;
  try {
    response = await fetch(`api/${url}`, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Error("The server did not respond. Check that it is running.");
  }
  if (response.ok) return response.json();
  const errorBody = await response.json().catch(() => ({}));
  const message = errorBody.message ?? `The server responded with status ${response.status}.`;
  throw Object.assign(new Error(message), { status: response.status });
}

export function getJson(route, parameters = {}, signal = null) {
  return fetchJson(`${route}?${toQueryString(parameters)}`, { signal });
}

export function postJson(route, body, signal = null) {
  const headers = { "Content-Type": "application/json" };
  return fetchJson(route, { method: "POST", headers, body: JSON.stringify(body), signal });
}
