// The tenants with the most requests.

import { h, row, table } from "./dom.js";
import { counted, number, percent, quiet, smallBadge, tenantLink, time } from "./words.js";

const SHOWN = 10;

export function busiestView({ traffic, accused }) {
  if (!traffic?.busiest.length) return quiet(traffic ? "No tenant has traffic." : "Measuring…");
  const max = traffic.busiest[0].requests_per_second;
  const rows = traffic.busiest.slice(0, SHOWN).map((tenant) => {
    const { name, requests_per_second: value, errors_per_second: errors } = tenant;
    // The list of the accused is fresher, but may be cut short.
    const listed = accused?.tenants.find((one) => one.name === name)?.state;
    const state = listed ?? (accused?.hasMore ? tenant.state : "normal");
    return row(
      name,
      h("div", { class: "spread" }, tenantLink(name), state !== "normal" && smallBadge(state)),
      [h("progress", { value, max, "aria-hidden": "true" }), h("span", {}, number(value, value < 1 ? 1 : 0))],
      h("span", { class: errors ? "bad" : "quiet" }, percent(errors, value)),
      number(tenant.in_flight),
    );
  });
  return [
    table(["Tenant", "Requests/s", "Failed", "In flight"], rows),
    quiet(`Of ${counted(traffic.active_tenants, "active tenant")}, at `, time(traffic.time), "."),
  ];
}
