// The row of figures at the top.

import { countProblems } from "./config.js";
import { h } from "./dom.js";
import { counted, inService, number, percent } from "./words.js";

/** Below this share of failed requests, the figure is not marked. */
const NOTABLE_FAILURES = 0.01;

function figure(name, value, isAmiss) {
  const sign = isAmiss && h("span", { class: "sign", role: "img", "aria-label": "needs attention" }, "▲");
  return h("div", { class: "panel" }, h("dt", {}, name), h("dd", {}, value ?? "…", sign));
}

export function summaryView({ workers, traffic, accused, config }) {
  const live = workers?.filter(inService).length;
  const { requests_per_second: requests, errors_per_second: errors } = traffic ?? {};
  const count = accused && accused.tenants.length + accused.parts.length;
  const problems = config && countProblems(config);
  return [
    figure("Workers in service", workers && `${number(live)} / ${number(workers.length)}`, live < workers?.length),
    figure("Requests a second", traffic && number(requests)),
    figure("Failed or refused", traffic && percent(errors, requests), errors > requests * NOTABLE_FAILURES),
    figure("Accused", accused && `${count}${accused.hasMore ? "+" : ""}`, count > 0),
    figure("Config", config && (problems ? counted(problems, "problem") : "In force"), problems > 0),
  ];
}
