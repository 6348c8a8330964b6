// The token: from the form or from `#token=` in the address, kept for this tab alone.

import { byId } from "./dom.js";
import { update } from "./state.js";

const KEY = "iris-token";
const REFUSED = "The router did not accept this token.";

function use(token, complaint = "") {
  if (token) sessionStorage.setItem(KEY, token);
  else sessionStorage.removeItem(KEY);
  const form = byId("sign-in");
  form.hidden = Boolean(token);
  form.reset();
  byId("refusal").textContent = complaint;
  for (const part of document.querySelectorAll("[data-signed-in]")) part.hidden = !token;
  if (!token) form.elements.token.focus();
  update({ token, outage: null });
}

export const refuseToken = () => use(null, REFUSED);

/** Other characters cannot go into a header. */
const offer = (token) => (/^[!-~]+$/.test(token) ? use(token) : refuseToken());

/** It is taken out of the address, so that a copied link does not carry it. */
function takeFromAddress() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  const token = fragment.get("token");
  if (token === null) return;
  fragment.delete("token");
  history.replaceState(null, "", fragment.size ? `#${fragment}` : location.pathname);
  // A token has no spaces, so these were plus signs.
  offer(token.replaceAll(" ", "+"));
}

export function startSession() {
  byId("sign-in").addEventListener("submit", (event) => {
    event.preventDefault();
    offer(event.target.elements.token.value.trim());
  });
  byId("sign-out").addEventListener("click", () => {
    use(null);
    location.reload();
  });
  addEventListener("hashchange", takeFromAddress);
  use(sessionStorage.getItem(KEY));
  takeFromAddress();
}
