// Calling /v1. Addresses are relative, so the page also works under a proxy's prefix.

import { state } from "./state.js";
import { sentence } from "./words.js";

const READ_TIMEOUT_MS = 15_000;

/** The router's own answer, as opposed to a failure to get one. */
export class ApiError extends Error {
  constructor(status, { error, help }) {
    super(`${sentence(error)}. ${sentence(help)}.`);
    this.status = status;
  }
}

export const get = (path, query) => call("GET", path, query, AbortSignal.timeout(READ_TIMEOUT_MS));
export const post = (path, query) => call("POST", path, query);

async function call(method, path, query = {}, signal) {
  // A browser resolves these even when they are encoded, and would call another route.
  if (path.some((part) => part === "." || part === "..")) {
    throw new ApiError(400, { error: "a browser cannot ask for this name", help: "use the iris command" });
  }
  const given = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const url = `v1/${path.map(encodeURIComponent).join("/")}?${given}`;
  const response = await fetch(url, { method, signal, headers: { Authorization: `Bearer ${state.token}` } });
  const body = await response.json();
  if (!response.ok) throw new ApiError(response.status, body);
  return body;
}
