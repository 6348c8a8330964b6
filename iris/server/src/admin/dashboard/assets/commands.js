// Quarantine, release, drain and undrain: the buttons, and the dialog that asks before each.

import { ApiError, post } from "./api.js";
import { byId, h } from "./dom.js";
import { refresh } from "./feeds.js";

const EFFECTS = {
  quarantine: "It is kept to one worker, or to the quarantine pool, without retries.",
  release: "Its requests are served as usual at once.",
  drain: "Nothing new is sent there. Requests that are under way finish.",
  undrain: "Traffic is sent there again.",
};

const dialog = byId("command");
const form = dialog.querySelector("form");
let pending;

/** `subject` is `{ tenant }`, `{ quarantine, name }` or `{ pool, layer, id }`, where an id of `*` is the whole layer. */
export function commandButton(verb, label, subject) {
  return h("button", { "data-command": JSON.stringify({ verb, label, ...subject }) }, label);
}

function ask(command) {
  const { verb, label, tenant, name, layer, id } = (pending = command);
  form.reset();
  byId("command-title").textContent = `${label} ${tenant ?? name ?? (id === "*" ? layer : id)}?`;
  byId("command-effect").textContent = EFFECTS[verb];
  byId("command-confirm").textContent = label;
  byId("command-error").textContent = "";
  byId("command-term").hidden = verb !== "quarantine";
  byId("command-force").hidden = true;
  dialog.showModal();
}

function send({ verb, tenant, quarantine, pool, layer, id }) {
  const { term, force } = form.elements;
  if (quarantine) return post(["quarantines", quarantine, verb]);
  if (tenant) return post(["tenants", tenant, verb], { for: verb === "quarantine" && term.value });
  return post(["workers", id, verb], { pool, layer, force: force.checked });
}

async function confirm(event) {
  event.preventDefault();
  if (form.ariaBusy) return;
  const command = pending;
  form.ariaBusy = "true";
  const error = await send(command).then(() => null, (failure) => failure);
  form.ariaBusy = null;
  refresh();
  if (command !== pending) return;
  if (!error) return dialog.close();
  const unsure = "The router did not answer, so this may or may not be in force.";
  byId("command-error").textContent = error instanceof ApiError ? error.message : unsure;
  if (command.verb === "drain" && error.status === 409) byId("command-force").hidden = false;
  if (!dialog.open) dialog.showModal();
}

export function startCommands() {
  addEventListener("click", ({ target }) => {
    const button = target.closest("[data-command]");
    if (button) ask(JSON.parse(button.dataset.command));
  });
  form.addEventListener("submit", confirm);
  byId("command-cancel").addEventListener("click", () => dialog.close());
}
