// Choosing a tenant. The choice is `#tenant=` in the address, so links and the back button work.

import { get } from "./api.js";
import { byId, h, render } from "./dom.js";
import { update } from "./state.js";
import { tenantFragment } from "./words.js";

const SUGGESTIONS = 8;
const TYPING_PAUSE_MS = 250;

const input = byId("search").elements.tenant;
let timer;

export function selectTenant(name) {
  location.hash = name ? tenantFragment(name) : "";
}

function follow() {
  const searched = new URLSearchParams(location.hash.slice(1)).get("tenant");
  input.value = searched ?? "";
  update({ searched, tenant: null });
  // Whoever followed a link goes on from the tenant. Whoever typed may want to type again.
  if (searched && document.activeElement !== input) byId("tenant").focus();
}

async function suggest() {
  const text = input.value;
  const query = { prefix: text.trim().toLowerCase(), limit: SUGGESTIONS };
  const { tenants } = await get(["tenants"], query).catch(() => ({ tenants: [] }));
  if (text === input.value) render(byId("suggestions"), tenants.map(({ name }) => h("option", { value: name })));
}

export function startSearch() {
  byId("search").addEventListener("submit", (event) => {
    event.preventDefault();
    selectTenant(input.value.trim());
  });
  input.addEventListener("input", (event) => {
    clearTimeout(timer);
    const isPicked = !event.inputType || event.inputType === "insertReplacementText";
    if (isPicked || !input.value) selectTenant(input.value);
    else timer = setTimeout(suggest, TYPING_PAUSE_MS);
  });
  addEventListener("hashchange", follow);
  follow();
}
