// Quarantine, release, drain and undrain: the buttons, and the dialog that asks before each.

import { Refusal, post } from "./api.js";
import { byId, h } from "./dom.js";
import { refresh } from "./feeds.js";

const EFFECTS = {
  quarantine: "It is kept to one worker, or to the quarantine pool, without retries.",
  release: "It gets its workers back at once.",
  drain: "Nothing new is sent there. Requests that are under way finish.",
  undrain: "Traffic is sent there again.",
};

const dialog = byId("order");
const form = dialog.querySelector("form");
let pending;

/** `subject` is `{ tenant }` or `{ pool, layer, id }`, where an id of `*` is the whole layer. */
export function orderButton(verb, label, subject) {
  return h("button", { "data-order": JSON.stringify({ verb, label, ...subject }) }, label);
}

function ask(order) {
  const { verb, label, tenant, layer, id } = (pending = order);
  form.reset();
  byId("order-title").textContent = `${label} ${tenant ?? (id === "*" ? layer : id)}?`;
  byId("order-effect").textContent = EFFECTS[verb];
  byId("order-confirm").textContent = label;
  byId("order-error").textContent = "";
  byId("order-term").hidden = verb !== "quarantine";
  byId("order-force").hidden = true;
  dialog.showModal();
}

function send({ verb, tenant, pool, layer, id }) {
  const { term, force } = form.elements;
  if (tenant) return post(["tenants", tenant, verb], { for: verb === "quarantine" && term.value });
  return post(["workers", id, verb], { pool, layer, force: force.checked });
}

async function confirm(event) {
  event.preventDefault();
  if (form.ariaBusy) return;
  const order = pending;
  form.ariaBusy = "true";
  const error = await send(order).then(() => null, (failure) => failure);
  form.ariaBusy = null;
  refresh();
  if (order !== pending) return;
  if (!error) return dialog.close();
  const unsure = "The router did not answer, so this may or may not be in force.";
  byId("order-error").textContent = error instanceof Refusal ? error.message : unsure;
  if (order.verb === "drain" && error.status === 409) byId("order-force").hidden = false;
  if (!dialog.open) dialog.showModal();
}

export function startOrders() {
  addEventListener("click", ({ target }) => {
    const button = target.closest("[data-order]");
    if (button) ask(JSON.parse(button.dataset.order));
  });
  form.addEventListener("submit", confirm);
  byId("order-cancel").addEventListener("click", () => dialog.close());
}
