// The patterns that take the most slots, and the tenants that wait for one.

import { h, row, table } from "./dom.js";
import { counted, number, quiet, tenantLink } from "./words.js";

const SHOWN = 5;

export function loadView({ load }) {
  if (!load) return quiet("Measuring…");
  const rows = load.costliest.slice(0, SHOWN).map(({ pool, tenant, pattern, slots, mean_seconds }) =>
    row(
      JSON.stringify([pool, tenant, pattern]),
      h("div", { class: "spread" }, tenantLink(tenant)),
      h("div", { class: "spread" }, h("span", { class: "name", title: pattern }, pattern)),
      number(slots, 1),
      `${number(mean_seconds * 1000)} ms`,
    ),
  );
  const queues = load.queues.slice(0, SHOWN).map(({ tenant, queued }) => `${tenant} (${number(queued)})`);
  return [
    rows.length ? table(["Tenant", "Pattern", "Slots", "Each"], rows) : quiet("No request has held a slot lately."),
    quiet(load.queued ? `${counted(load.queued, "request")} queued: ${queues.join(", ")}.` : "No request is queued."),
  ];
}
