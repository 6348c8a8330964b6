// The tenants, patterns and clients that are not normal.

import { h } from "./dom.js";
import { summarize, score } from "./evidence.js";
import { quarantineEntry } from "./quarantine.js";
import { badge, quiet, tenantLink } from "./words.js";

function entry({ name, state, manual, evidence }) {
  return h(
    "li",
    { "data-key": name },
    h("div", { class: "spread" }, tenantLink(name), badge(state)),
    manual && quiet("By an operator's order."),
    evidence?.present_at.length > 0 && [quiet(summarize(evidence)), score(evidence)],
  );
}

export function accusedView({ accused }) {
  if (!accused?.tenants.length && !accused?.parts.length) return quiet(accused ? "Every tenant is normal." : "Loading…");
  return [
    h("ul", { class: "entries" }, accused.parts.map((part) => quarantineEntry(part, false)), accused.tenants.map(entry)),
    accused.hasMore && quiet("There are more, which ", h("code", {}, "iris status"), " lists."),
  ];
}
